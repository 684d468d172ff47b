package finalizer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// One pass sends a batch and then gives up its worker, and the next reads the
// parent again, whose deletion can turn to orphaning at any time.
const (
	batchSize  = 25
	batchTime  = 2 * time.Second
	batchPause = time.Millisecond
)

// A denial usually has one cause, such as a missing verb. So one denied child at a
// time is tried again, and all of them only now and then. Both delays double.
const (
	firstRetry, lastRetry         = 10 * time.Millisecond, pollInterval
	firstFullRetry, lastFullRetry = 2 * time.Minute, 16 * time.Minute
)

// A deleteQueue has the children that one terminating parent has yet to send a
// request for, and what the parent says about its wait. Only that parent's reconcile uses it.
type deleteQueue struct {
	parent ref
	// pending come first. A child whose request is denied goes to the back of denied.
	pending, denied []child
	// handled has the version of each child that needs no further request, which
	// spares a second one while the informer catches up.
	handled map[ref]string
	filled  time.Time
	listed  bool // The children came from a list, and not from the informer.

	denial                            error // The latest.
	firstDenial, retryAt, fullRetryAt time.Time

	first  []child
	count  int
	reason Reason
	remedy string
}

const leftToOthers = "delete the children to go on"

// whyLeft says why a parent leaves a child that is not terminating alone, or
// returns "". It goes by what the child says now; a record can only make a parent wait.
func (r *Relation[P, C]) whyLeft(c child, parent ref) (Reason, string) {
	isOwned := slices.Contains(c.owners, parent.uid)
	switch {
	case !anyPointsAt(c.named, parent):
		return ChildrenRemain, fmt.Sprintf("%s no longer names this parent and so is not deleted: "+
			"delete it, restore its reference, or remove its annotation %s", c.ref, r.link.Annotation)
	case c.recorded.key == parent.key && c.recorded != parent && r.link.ParentName != nil && !r.link.Reparent:
		return ParentReplaced, fmt.Sprintf("%s belongs to an earlier parent of this name, which was replaced: "+
			"delete it, or remove its annotation %s", c.ref, r.link.Annotation)
	case c.paused:
		return ChildrenRemain, fmt.Sprintf("%s is paused", c.ref)
	case r.link.Policy == DeleteAll, r.link.Policy == DeleteOwned && isOwned, r.mayHandOver(c, parent):
		return "", ""
	}
	return ChildrenRemain, leftToOthers
}

// mayHandOver reports whether the parent leaves the child to another owner, if that one is staying.
func (r *Relation[P, C]) mayHandOver(c child, parent ref) bool {
	byOwner := r.link.ParentName == nil
	return len(c.owners) > 1 && slices.Contains(c.owners, parent.uid) &&
		(r.link.Policy == DeleteOwned || byOwner && (r.link.Policy == DeleteAll || r.link.Reparent))
}

// fill gives children to a queue with none pending. Those that were denied keep their places.
func (r *Relation[P, C]) fill(q *deleteQueue, children []child) {
	q.first, q.count, q.filled = children[:min(len(children), maxBlockers)], len(children), r.children.Now()
	q.reason, q.remedy = ChildrenRemain, ""
	due := map[ref]bool{}
	for _, c := range children {
		reason, remedy := r.whyLeft(c, q.parent)
		switch version, isHandled := q.handled[c.ref]; {
		case c.terminating:
		case remedy == "" && (!isHandled || version != c.resourceVersion):
			q.pending, due[c.ref] = append(q.pending, c), true
		case remedy != "" && (q.remedy == "" || q.remedy == leftToOthers):
			q.reason, q.remedy = reason, remedy
		}
	}
	switch {
	case q.remedy != "":
	case r.link.Policy == Block && slices.ContainsFunc(children, func(c child) bool { return !c.terminating }):
		q.remedy = leftToOthers
	default:
		q.remedy = "deletion is under way"
	}
	q.denied = slices.DeleteFunc(q.denied, func(c child) bool {
		defer delete(due, c.ref)
		return !due[c.ref]
	})
	q.pending = slices.DeleteFunc(q.pending, func(c child) bool { return !due[c.ref] })
}

// next returns the part of the queue whose first child is due, or nil.
func (q *deleteQueue) next(now time.Time) *[]child {
	if len(q.denied) > 0 && !now.Before(q.fullRetryAt) {
		q.pending, q.denied = append(q.pending, q.denied...), nil
	}
	switch {
	case len(q.pending) > 0:
		return &q.pending
	case len(q.denied) > 0 && !now.Before(q.retryAt):
		return &q.denied
	}
	return nil
}

func (q *deleteQueue) deny(c child, err error, now time.Time) {
	if q.denial == nil {
		q.firstDenial = now
	}
	q.denied, q.denial = append(q.denied, c), err
	since := now.Sub(q.firstDenial)
	q.retryAt = now.Add(min(firstRetry+since, lastRetry))
	if !now.Before(q.fullRetryAt) {
		q.fullRetryAt = now.Add(min(firstFullRetry+since, lastFullRetry))
	}
}

// deleteBatch applies the policy to some children. One child that a webhook protects
// must not shield its siblings, so a denial is returned only when nothing else is left
// to do. Any other error ends the batch, since a server in trouble should be left alone.
func (r *Relation[P, C]) deleteBatch(ctx context.Context, p *pass[P], q *deleteQueue) (requeueAfter time.Duration, err error) {
	began := r.children.Now()
	requeueAfter = pollInterval
	if q.next(began) != nil {
		p.isLive = false // A list may have taken long since the last read.
		if err := p.ensureLive(ctx); err != nil {
			return 0, err
		}
		if slices.Contains(p.obj.GetFinalizers(), metav1.FinalizerOrphanDependents) {
			q.pending = nil
			return recheckInterval, nil
		}
	}
	staying := map[ref]bool{}
	for sent := 0; ; {
		part := q.next(began)
		if part == nil {
			break
		}
		if sent == batchSize || r.children.Now().Sub(began) > batchTime {
			return batchPause, nil
		}
		c := (*part)[0]
		*part = (*part)[1:]
		if !q.listed {
			c = r.seenChildren.Get(c.key) // It is zero, and so is left alone, if it has gone.
		}
		switch _, remedy := r.whyLeft(c, q.parent); {
		case c.terminating || remedy != "":
			continue
		case len(c.owners) > 1 && slices.Contains(c.owners, q.parent.uid) && slices.Contains(p.obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
			requeueAfter = recheckInterval // In the foreground, whether it stays is up to the garbage collector.
			continue
		}
		sent++
		switch err := r.deleteChild(ctx, p.obj, c, staying); {
		case err == nil:
			q.handled[c.ref] = c.resourceVersion
		case err == errStale:
			// The rest of the queue is likely to be out of date too, as after an orphaning.
			q.handled[c.ref], q.pending = c.resourceVersion, nil
			return recheckInterval, nil
		case isDenial(err):
			q.deny(c, err, r.children.Now())
		default:
			return 0, err
		}
	}
	if len(q.denied) > 0 {
		return 0, q.denial
	}
	return requeueAfter, nil
}

// deleteChild acts only on the exact version that was judged, since a cached child may
// still show an ownerReference that orphaning has stripped. If that version is out of
// date it judges the live child, once, and returns errStale if that settles nothing.
func (r *Relation[P, C]) deleteChild(ctx context.Context, parent P, c child, staying map[ref]bool) error {
	id := refTo(parent)
	for range 2 {
		stays, err := r.hasAnotherOwner(ctx, c, id, staying)
		switch {
		case err != nil:
			return err
		case stays:
			// The test of the version keeps two owners from each leaving the child to the other.
			_, err = r.children.Patch(ctx, c.key, patch.RemoveOwner(c.uid, c.resourceVersion, slices.Index(c.owners, id.uid)))
		case r.link.Policy != Block:
			err = r.children.Delete(ctx, c.key, metav1.DeleteOptions{
				Preconditions:     &metav1.Preconditions{UID: &c.uid, ResourceVersion: &c.resourceVersion},
				PropagationPolicy: ptr.To(r.propagation(parent, c)),
			})
		}
		switch {
		case err == nil || isObjectGone(err, c.key.Name):
			return nil
		case stays:
			err = fmt.Errorf("leaving child %s to its other owners: %w", c.ref, err)
		default:
			if err = fmt.Errorf("deleting child %s: %w", c.ref, err); !apierrors.IsConflict(err) {
				return err
			}
		}
		// A webhook's denial can look just like a failed precondition.
		live, readErr := reread(ctx, r.children, c.ref)
		switch {
		case isFinished(readErr):
			return nil
		case readErr != nil:
			return readErr
		case live.GetResourceVersion() == c.resourceVersion:
			return err
		case isTerminating(live):
			return nil
		}
		c = r.childOf(live)
		if _, remedy := r.whyLeft(c, id); remedy != "" {
			break
		}
	}
	return errStale
}

// propagation is what the garbage collector would use. A delete always names one,
// since some kinds, such as Jobs, orphan their dependents by default.
func (r *Relation[P, C]) propagation(parent P, c child) metav1.DeletionPropagation {
	switch {
	case slices.Contains(parent.GetFinalizers(), metav1.FinalizerDeleteDependents) && slices.Contains(c.owners, parent.GetUID()):
		return metav1.DeletePropagationForeground
	case slices.Contains(c.finalizers, metav1.FinalizerOrphanDependents):
		return metav1.DeletePropagationOrphan
	case r.link.Foreground || slices.Contains(c.finalizers, metav1.FinalizerDeleteDependents):
		return metav1.DeletePropagationForeground
	}
	return metav1.DeletePropagationBackground
}

// hasAnotherOwner reports whether the child is left to an owner that is staying. An owner
// of another kind cannot be read, and is left for the garbage collector to judge.
// staying has the answer for each owner that the batch has read.
func (r *Relation[P, C]) hasAnotherOwner(ctx context.Context, c child, parent ref, staying map[ref]bool) (bool, error) {
	if !r.mayHandOver(c, parent) {
		return false, nil
	}
	stays := len(c.owners) > len(c.named)
	for _, owner := range c.named {
		if _, read := staying[owner]; !read && !stays && owner != parent {
			live, state, err := r.readParent(ctx, owner.key)
			if err != nil {
				return false, err
			}
			staying[owner] = state.is(owner) && (!state.terminating || slices.Contains(live.GetFinalizers(), metav1.FinalizerOrphanDependents))
		}
		stays = stays || staying[owner]
	}
	return stays, nil
}

// isDenial tells a refusal of this request from a server that is in trouble.
func isDenial(err error) bool {
	var failure apierrors.APIStatus
	if !errors.As(err, &failure) {
		return false
	}
	status := failure.Status()
	trouble := []int32{http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusTooManyRequests}
	// A webhook may choose any code.
	return status.Code/100 == 4 && !slices.Contains(trouble, status.Code) || strings.Contains(status.Message, "denied the request")
}

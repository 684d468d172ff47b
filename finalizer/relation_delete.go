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

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// A reconcile sends one batch of deletes and then frees its worker. The next reconcile
// reads the parent again, since its deletion can change to orphaning at any time.
const (
	batchSize  = 25
	batchTime  = 2 * time.Second
	batchPause = time.Millisecond
)

// A denial usually has one cause, such as a missing verb. So denied children are
// retried one at a time, and all together only rarely. Both delays double.
const (
	firstRetry, lastRetry         = 10 * time.Millisecond, pollInterval
	firstFullRetry, lastFullRetry = 2 * time.Minute, 16 * time.Minute
)

// A deleteQueue is the state of one terminating parent that waits for children. Only
// that parent's reconcile uses it.
type deleteQueue struct {
	// pending are the children for which a request is yet to be sent. A child whose
	// request is denied goes to the back of denied.
	pending, denied []child
	// handled has the version of each child that needs no further request. It prevents
	// a second request while the informer catches up.
	handled map[ref]string
	filled  time.Time
	listed  bool // The children came from a list, and not from the informer.

	denial                            error // The latest denial.
	firstDenial, retryAt, fullRetryAt time.Time

	// These are for the parent's Result. children has at least the first few of count.
	children []child
	count    int
	reason   Reason
	remedy   string
}

// These remedies are shown only if no child has a more specific one.
const (
	leftToOthers = "delete the children to go on"
	underWay     = "deletion is under way"
)

// whyLeft says why the parent sends no request for a child. It returns "" if the child
// is to be deleted, or handed over to another owner. The child's present references
// decide that. Its record can only make the parent wait.
func (r *Relation[P, C]) whyLeft(c child, parent ref) (Reason, string) {
	switch {
	case c.terminating && c.hold != "":
		return ChildrenRemain, fmt.Sprintf("%s is kept by the hold %s: delete its users or, if one of them waits for this object, "+
			"break that cycle by removing the hold's finalizer", c.ref, c.hold)
	case c.terminating:
		return ChildrenRemain, underWay
	case !anyPointsAt(c.named, parent):
		return ChildrenRemain, fmt.Sprintf("%s no longer names this parent and so is not deleted: "+
			"delete it, restore its reference, or remove its annotation %s", c.ref, r.link.Annotation)
	case c.recorded.key == parent.key && c.recorded != parent && r.link.ParentName != nil && !r.link.Reparent:
		return ParentReplaced, fmt.Sprintf("%s belongs to an earlier parent of this name, which was replaced: "+
			"delete it, or remove its annotation %s", c.ref, r.link.Annotation)
	case c.paused:
		return ChildrenRemain, fmt.Sprintf("%s is paused", c.ref)
	case r.link.Policy == DeleteAll, r.link.Policy == DeleteOwned && slices.Contains(c.owners, parent.uid), r.mayHandOver(c, parent):
		return "", ""
	}
	return ChildrenRemain, leftToOthers
}

func (c child) isSharedBy(owner ref) bool {
	return len(c.owners) > 1 && slices.Contains(c.owners, owner.uid)
}

// mayHandOver reports whether the parent leaves the child to another owner, if that owner is not being deleted.
func (r *Relation[P, C]) mayHandOver(c child, parent ref) bool {
	byOwner := r.link.ParentName == nil
	return c.isSharedBy(parent) && (r.link.Policy == DeleteOwned || byOwner && (r.link.Policy == DeleteAll || r.link.Reparent))
}

// fill gives children to a queue that has none pending. Those that were denied keep their places.
func (r *Relation[P, C]) fill(q *deleteQueue, parent ref, children []child) {
	q.children, q.count, q.filled = children, len(children), r.children.Now()
	q.reason, q.remedy = ChildrenRemain, underWay
	due := map[ref]bool{}
	for _, c := range children {
		reason, remedy := r.whyLeft(c, parent)
		if version, isHandled := q.handled[c.ref]; remedy == "" && (!isHandled || version != c.resourceVersion) {
			q.pending, due[c.ref] = append(q.pending, c), true
		}
		if remedy == "" && r.link.Policy == Block {
			reason, remedy = ChildrenRemain, leftToOthers // It is never deleted, and may have no owner left to take it.
		}
		if remedy != "" && remedy != underWay && (q.remedy == underWay || q.remedy == leftToOthers) {
			q.reason, q.remedy = reason, remedy
		}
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

// deleteBatch applies the policy to some children. A child that a webhook protects must
// not delay the others, so a denial is returned only when nothing else is left to do.
// Any other error ends the batch, since a failing server should not get more requests.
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
			c = r.seenChildren.Get(c.key) // If it no longer exists, it is zero and is skipped.
		}
		switch _, remedy := r.whyLeft(c, p.id); {
		case remedy != "":
			continue
		case c.isSharedBy(p.id) && slices.Contains(p.obj.GetFinalizers(), metav1.FinalizerDeleteDependents):
			requeueAfter = recheckInterval // In a foreground deletion, the garbage collector decides whether it is kept.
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

// deleteChild acts only on the version of the child that was examined, since a cached
// child may still show an ownerReference that orphaning has removed. If that version is
// outdated, it tries once more with the live child. It returns errStale if the live child
// is not to be deleted, or changes again.
func (r *Relation[P, C]) deleteChild(ctx context.Context, parent P, c child, staying map[ref]bool) error {
	id := refTo(parent)
	for range 2 {
		stays, err := r.hasAnotherOwner(ctx, c, id, staying)
		switch {
		case err != nil:
			return err
		case stays:
			// The patch tests the child's version, so two owners cannot each leave it to the other.
			_, err = r.children.Patch(ctx, c.key, patch.RemoveOwner(c.uid, c.resourceVersion, slices.Index(c.owners, id.uid)))
		case r.link.Policy != Block:
			err = r.children.Delete(ctx, c.key, metav1.DeleteOptions{
				Preconditions:     &metav1.Preconditions{UID: &c.uid, ResourceVersion: &c.resourceVersion},
				PropagationPolicy: ptr.To(r.propagation(parent, c)),
			})
		}
		switch {
		case err == nil || backend.IsGone(err, c.key.Name):
			return nil
		case stays:
			err = fmt.Errorf("leaving child %s to its other owners: %w", c.ref, err)
		default:
			if err = fmt.Errorf("deleting child %s: %w", c.ref, err); !apierrors.IsConflict(err) {
				return err
			}
		}
		// A webhook's denial can be a 409 too. It is a denial if the child has not changed.
		live, found, readErr := r.children.Read(ctx, c.key)
		switch {
		case !found || live.GetUID() != c.uid:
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

// propagation returns what the garbage collector would use. Every delete sets it,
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

// hasAnotherOwner reports whether the child is handed over to an owner that will keep it.
// An owner of another kind cannot be read, so it counts, and the garbage collector checks
// it afterwards. staying has the answer for each owner that the batch has read.
func (r *Relation[P, C]) hasAnotherOwner(ctx context.Context, c child, parent ref, staying map[ref]bool) (bool, error) {
	if !r.mayHandOver(c, parent) {
		return false, nil
	}
	stays := len(c.owners) > len(c.named)
	for _, owner := range c.named {
		if _, read := staying[owner]; !read && !stays && owner != parent {
			_, state, err := r.readParent(ctx, owner.key)
			if err != nil {
				return false, err
			}
			staying[owner] = state.is(owner) && state.keepsChildren
		}
		stays = stays || staying[owner]
	}
	return stays, nil
}

// isDenial reports whether the server refused this request, and is not failing in general.
func isDenial(err error) bool {
	var failure apierrors.APIStatus
	if !errors.As(err, &failure) {
		return false
	}
	status := failure.Status()
	general := []int32{http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusTooManyRequests}
	// A webhook may choose any code.
	return status.Code/100 == 4 && !slices.Contains(general, status.Code) || strings.Contains(status.Message, "denied the request")
}

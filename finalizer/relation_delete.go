package finalizer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// One pass sends a batch and then gives up its worker, and the next reads the
// parent again, whose deletion can turn to orphaning at any time.
const (
	batchSize  = 25
	batchTime  = 2 * time.Second
	batchPause = time.Millisecond
)

// judge goes by what the child says now. Its record can only make a parent wait.
func (r *Relation[P, C]) judge(child member, parent ref) fate {
	shared := child.sharedBy(parent)
	deletable := r.link.Policy == DeleteAll || r.link.Policy == DeleteOwned && child.ownedBy(parent)
	switch {
	case child.terminating:
		return fateGoing
	case !child.names(parent):
		return fateMoved
	case child.recorded.key == parent.key && child.recorded.uid != parent.uid && r.link.ParentName != nil && !r.link.Reparent:
		return fateStranded
	case !deletable && (!shared || !r.link.handsOver() || child.lastOwners):
		return fateKept
	case child.outdated:
		return fateOutdated
	case slices.Contains(child.deniedTo, parent):
		return fateDenied
	case shared:
		return fateShared
	}
	return fateDelete
}

// A batch applies the policy to some children of one terminating parent.
type batch[P, C Object] struct {
	*Relation[P, C]
	known      *index
	parent     ref
	foreground bool         // The garbage collector is deleting the parent's dependents too.
	staying    map[ref]bool // Whether each other owner that was read will keep its children.
	// overtaken is set once a child turns out to be no longer ours to delete. The
	// rest of known is then likely to be out of date too, as after an orphaning.
	overtaken bool
}

// deleteBatch reports whether it stopped with more to do.
func (r *Relation[P, C]) deleteBatch(ctx context.Context, p *pass[P], known *index) (more bool, err error) {
	// Read even if this pass has: a list may have taken long since.
	p.isLive = false
	if err := p.ensureLive(ctx); err != nil {
		return false, err
	}
	if hasFinalizer(p.obj, metav1.FinalizerOrphanDependents) {
		return false, nil
	}
	b := &batch[P, C]{
		Relation: r, known: known, parent: p.id, staying: map[ref]bool{},
		foreground: hasFinalizer(p.obj, metav1.FinalizerDeleteDependents),
	}
	began := r.clock.Now()
	for sent := 0; ; sent++ {
		var child member
		var found bool
		known.withRoll(p.id, r.judge, func(roll *roll) { child, found = roll.next(began, !b.foreground) })
		if !found || sent == batchSize || r.clock.Since(began) > batchTime {
			return found, nil
		}
		if err := b.settle(ctx, child); err != nil || b.overtaken {
			return false, err
		}
	}
}

// settle sends the request for a child, and notes the outcome. One child that a
// webhook protects must not shield its siblings, so a denial is no error here. Any
// other is, since a server in trouble should not be asked again for each of them.
func (b *batch[P, C]) settle(ctx context.Context, child member) error {
	note, err := b.attempt(ctx, child)
	if err == nil {
		b.known.mark(child, note)
		return nil
	}
	if !isDenial(err) {
		return err
	}
	now := b.clock.Now()
	b.known.withRoll(b.parent, b.judge, func(roll *roll) { roll.noteDenial(now, err) })
	b.known.mark(child, func(m *member) {
		if !slices.Contains(m.deniedTo, b.parent) {
			m.deniedTo = append(slices.Clip(m.deniedTo), b.parent)
		}
	})
	return nil
}

// attempt acts only on the exact version that was judged, since a cached child may
// still show an ownerReference that orphaning has stripped. If that version is out
// of date it judges the live child, once.
func (b *batch[P, C]) attempt(ctx context.Context, cached member) (note func(*member), err error) {
	outdated := func(m *member) { m.outdated = m.resourceVersion == cached.resourceVersion }
	going := func(m *member) { m.terminating = true }
	child := cached
	for range 2 {
		if !b.judge(child, b.parent).needsRequest() {
			break
		}
		if b.foreground && child.sharedBy(b.parent) {
			break // Whether it stays is up to the garbage collector.
		}
		stays, err := b.hasAnotherOwner(ctx, child)
		switch {
		case err != nil:
			return nil, err
		case stays:
			if err = b.disown(ctx, child); err == nil {
				return outdated, nil
			}
		case b.link.Policy == Block:
			return func(m *member) { m.lastOwners = true }, nil
		default:
			if err = b.delete(ctx, child); err == nil {
				return going, nil
			}
		}
		if !stays && !apierrors.IsConflict(err) {
			return nil, err
		}
		// A webhook's denial can look just like a failed precondition.
		live, readErr := reread(ctx, b.children, child.ref)
		switch {
		case isFinished(readErr):
			return going, nil
		case readErr != nil:
			return nil, readErr
		case live.GetResourceVersion() == child.resourceVersion:
			return nil, err
		}
		if child, err = b.memberOf(ctx, live); err != nil {
			return nil, err
		}
		b.overtaken = !child.terminating && !b.judge(child, b.parent).needsRequest()
	}
	if child.terminating {
		return going, nil
	}
	return outdated, nil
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

// delete propagates as the garbage collector would. It always names a policy,
// since some kinds, such as Jobs, orphan their dependents by default.
func (b *batch[P, C]) delete(ctx context.Context, child member) error {
	policy := child.propagation
	if b.foreground && child.ownedBy(b.parent) || b.link.Foreground && policy != metav1.DeletePropagationOrphan {
		policy = metav1.DeletePropagationForeground
	}
	err := b.children.Delete(ctx, child.key, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &child.uid, ResourceVersion: &child.resourceVersion},
		PropagationPolicy: &policy,
	})
	if err != nil && !isObjectGone(err, child.key.Name) {
		return fmt.Errorf("deleting child %s: %w", child.ref, err)
	}
	return nil
}

// hasAnotherOwner reports whether Link.Reparent spares the child. An owner of
// another kind cannot be read, and is left for the garbage collector to judge.
func (b *batch[P, C]) hasAnotherOwner(ctx context.Context, child member) (bool, error) {
	if !b.link.handsOver() {
		return false, nil
	}
	if len(child.owners) > len(child.named) {
		return true, nil
	}
	for _, owner := range child.named {
		if _, read := b.staying[owner]; !read && owner != b.parent {
			live, found, err := readParent(ctx, b.parents, owner.key)
			if err != nil {
				return false, err
			}
			b.staying[owner] = found && owner.pointsAt(refTo(live)) && (!isTerminating(live) || hasFinalizer(live, metav1.FinalizerOrphanDependents))
		}
		if b.staying[owner] {
			return true, nil
		}
	}
	return false, nil
}

// disown removes the parent's ownerReference. The test of the version keeps two
// owners from each leaving the child to the other.
func (b *batch[P, C]) disown(ctx context.Context, child member) error {
	patch, err := json.Marshal([]operation{
		testEqual(uidPath, child.uid),
		testEqual(versionPath, child.resourceVersion),
		{Op: "remove", Path: fmt.Sprint(ownersPath, "/", slices.Index(child.owners, b.parent.uid))},
	})
	if err == nil {
		_, err = b.children.Patch(ctx, child.key, patch)
	}
	if err != nil {
		return fmt.Errorf("leaving child %s to its other owners: %w", child.ref, err)
	}
	return nil
}

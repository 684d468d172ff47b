package finalizer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
)

//lint:ignore U1000 Called through parentSide; the linter cannot follow a generic interface.
func (r *Relation[P, C]) unsettled(child C) (bool, error) {
	named := r.link.named(child)
	parent, admitted := r.link.recorded(child)
	switch {
	case admitted && anyPointsAt(named, parent):
		return r.seemsReplaced(parent), nil
	case admitted && r.link.ParentName != nil:
		// Only an edit can mend this, and an edit is an event.
		return false, &wait{Result{Reason: ParentChanged, Message: changedMessage(parent)}}
	}
	return len(named) > 0, nil
}

func changedMessage(parent ref) string {
	return fmt.Sprintf("the parent reference no longer points at %s: restore it, or delete and re-create this object", parent)
}

//lint:ignore U1000 Called through parentSide; the linter cannot follow a generic interface.
func (r *Relation[P, C]) vet(ctx context.Context, child C) (string, error) {
	named := r.link.named(child)
	former, admitted := r.link.recorded(child)
	var v visit[P, C]
	var err error
	if admitted {
		if v, err = r.visit(ctx, child, former); err != nil {
			return "", err
		}
		switch stillNamed := anyPointsAt(named, former); {
		case stillNamed && (v.found || !v.saw.exists):
			r.lobby.leave(refTo(child))
			return "", nil // It only seemed to be replaced.
		case stillNamed && (!r.link.Reparent || r.link.ParentName == nil):
			return "", v.refuse(ParentReplaced, fmt.Sprintf("parent %s was replaced by another object of that name: "+
				"to go on under the new one, remove this object's annotation %s", former, r.link.Annotation))
		case v.found && !v.saw.terminating:
			return "", v.refuse(ParentChanged, changedMessage(former))
		}
	}

	target := named[0]
	if v, err = r.visit(ctx, child, target); err != nil {
		return "", err
	}
	switch {
	case !v.found:
		return "", v.refuse(ParentMissing, fmt.Sprintf("parent %s does not exist: create it", target))
	case v.saw.terminating:
		return "", v.refuse(ParentTerminating, fmt.Sprintf("parent %s is being deleted and takes no new children", target))
	case !v.saw.ready:
		return "", v.refuse(ParentNotReady, fmt.Sprintf(
			"parent %s does not carry the finalizer %s yet: if this lasts, check its controller", target, r.link.ParentFinalizer))
	}
	r.lobby.leave(refTo(child))
	if want := r.link.selectorFor(v.parent).labels; !want.AsSelector().Matches(labels.Set(child.GetLabels())) {
		return "", refusal(child, LabelsMissing, fmt.Sprintf("parent %s finds its children by the labels %s: add them to this object", target, want))
	}
	return record.Admission{
		UID: child.GetUID(), ParentUID: v.saw.uid,
		ParentNamespace: target.key.Namespace, ParentName: target.key.Name,
	}.Encode(), nil
}

// stillRefused spares the read of a child that cannot have been admitted since its
// last refusal, and of its parent too while ParentHandler shows no change.
//
//lint:ignore U1000 Called through parentSide; the linter cannot follow a generic interface.
func (r *Relation[P, C]) stillRefused(ctx context.Context, child C) error {
	last := r.lobby.find(refTo(child))
	if last == nil || !last.asked.equal(r.questionOf(child)) {
		return nil
	}
	seen, wired := r.lobby.seenAs(last.parent)
	if left := wiredPollInterval - r.clock.Since(last.at); wired && seen == last.saw && left > 0 {
		return &wait{Result{Reason: last.reason, Message: last.message, RequeueAfter: left}}
	}
	if seen != last.saw && seen.ready && !seen.terminating {
		return nil // It is likely to be admitted now, for which both are read anyway.
	}
	_, err := r.vet(ctx, child)
	return err
}

// A question is all in a child that its admission depends on, but for labels.
type question struct {
	recorded ref
	named    []ref
}

func (r *Relation[P, C]) questionOf(child C) question {
	recorded, _ := r.link.recorded(child)
	return question{recorded, r.link.named(child)}
}

func (q question) equal(other question) bool {
	return q.recorded == other.recorded && slices.Equal(q.named, other.named)
}

// A visit is one read of a parent on behalf of a child.
type visit[P, C Object] struct {
	*Relation[P, C]
	child  C
	target ref
	before sighting // What ParentHandler had seen when the read began.
	saw    sighting // What the read showed under the name.
	parent P
	found  bool // That is the target, and not just an object of its name.
}

func (r *Relation[P, C]) visit(ctx context.Context, child C, target ref) (v visit[P, C], err error) {
	v = visit[P, C]{Relation: r, child: child, target: target}
	v.before, _ = r.lobby.seenAs(target.key)
	if v.parent, v.found, err = readParent(ctx, r.parents, target.key); v.found {
		v.saw, v.found = r.sight(v.parent), target.pointsAt(refTo(v.parent))
	}
	return v, err
}

// refuse relies on ParentHandler only if that agrees with the read, and so is
// known to cover this parent. Any change from then on wakes the child.
func (v visit[P, C]) refuse(reason Reason, message string) error {
	id := refTo(v.child)
	seen, wired := v.lobby.enter(id, &turnedAway{
		asked: v.questionOf(v.child), parent: v.target.key, saw: v.saw, at: v.clock.Now(), reason: reason, message: oneLine(message),
	})
	if wired && seen == v.saw {
		return &wait{Result{Reason: reason, Message: oneLine(message), RequeueAfter: wiredPollInterval}}
	}
	if seen != v.before {
		v.lobby.wake(id.key) // The event came before the child was in the lobby.
	}
	return refusal(v.child, reason, message)
}

// refusal backs off with the child's age, which needs no state: a child applied
// together with its parent retries at once, and one left waiting costs little.
func refusal(child Object, reason Reason, message string) error {
	const soonest = 100 * time.Millisecond
	delay := min(max(time.Since(child.GetCreationTimestamp().Time)/4, soonest), pollInterval)
	return &wait{Result{Reason: reason, Message: oneLine(message), RequeueAfter: delay}}
}

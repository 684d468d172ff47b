package finalizer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
)

// parentSide is a relation as its children's Finalizer sees it.
type parentSide[C Object] interface {
	ancestry
	annotation() string
	watchParents() (seam.Watch, seam.Relation)
	// needsAdmission sends nothing. It refuses a changed reference.
	needsAdmission(child C) (bool, error)
	// vet reads the parent and returns the record to store, or a refusal.
	vet(ctx context.Context, child C) (record.Admission, error)
}

// Admit makes the children's Finalizer hold back Proceed until the child is
// admitted: its own finalizer is stored, then its parent was read live, had
// the parent finalizer and was not terminating, and then the child recorded
// that parent. From then on the parent is certain to wait for it.
//
// Until then the Result says why not, and asks to come back within ten seconds.
// An admitted child proceeds with no request, also under a terminating parent.
// It cannot move to another parent: see [ParentChanged].
//
// [Relation.Release] includes Admit.
func (r *Relation[P, C]) Admit() Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.check(); err != nil {
			return err
		}
		at := slices.IndexFunc(f.parents, func(other parentSide[C]) bool { return other.annotation() == r.annotation() })
		switch {
		case at < 0:
			f.parents = append(f.parents, r)
		case f.parents[at] != parentSide[C](r):
			return fmt.Errorf("two relations have the Link.Annotation %q", r.annotation())
		}
		return nil
	}}
}

// Release admits children, as [Relation.Admit] does, and adds a step in which
// a child gives back to its parent. release gets copies of both live objects and
// follows the rules of [Step]. It also runs for a child that was never admitted.
//
// If the parent is gone, or a namesake has replaced it, release is not called,
// observers get [ParentGone] and the step succeeds. So cleanup that is owed even
// then belongs in a Step. A failed read is an error.
func (r *Relation[P, C]) Release(release func(ctx context.Context, parent P, child C) error) Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.Admit().apply(f); err != nil {
			return err
		}
		name := r.stepName("release", f.hasStep)
		if release == nil {
			return fmt.Errorf("step %q has a nil function", name)
		}
		return f.addStep(step[C]{name: name, begin: func(ctx context.Context, p *pass[C]) (userFunc[C], error) {
			if err := p.ensureLive(ctx); err != nil {
				return nil, err
			}
			target, ok := r.link.parentOf(p.obj)
			if !ok {
				return nil, nil
			}
			parent, found, err := r.readParent(ctx, p.obj, target)
			if err != nil {
				return nil, err
			}
			if !found {
				p.report(ctx, ParentGone)
				return nil, nil
			}
			return func(ctx context.Context, child C) error { return release(ctx, parent, child) }, nil
		}})
	}}
}

func (r *Relation[P, C]) annotation() string { return r.link.Annotation }

//lint:ignore U1000 Called through parentSide; the linter cannot follow a generic interface.
func (r *Relation[P, C]) needsAdmission(child C) (bool, error) {
	parent, admitted := r.link.recorded(child)
	if !admitted {
		return len(r.link.named(child)) > 0, nil
	}
	if r.link.changed(child, parent) {
		// Only an edit can mend this, and an edit is an event.
		return false, &wait{Result{Reason: ParentChanged, Message: fmt.Sprintf(
			"the parent reference no longer points at %s: restore it, or delete and re-create this object", parent)}}
	}
	return false, nil
}

//lint:ignore U1000 Called through parentSide; the linter cannot follow a generic interface.
func (r *Relation[P, C]) vet(ctx context.Context, child C) (record.Admission, error) {
	target, _ := r.link.parentOf(child)
	parent, found, err := r.readParent(ctx, child, target)
	switch {
	case err != nil:
	case !found:
		err = refusal(child, ParentMissing, fmt.Sprintf("parent %s does not exist: create it", target))
	case isTerminating(parent):
		err = refusal(child, ParentTerminating, fmt.Sprintf("parent %s is being deleted and takes no new children", target))
	case !slices.Contains(parent.GetFinalizers(), r.link.ParentFinalizer):
		err = refusal(child, ParentNotReady, fmt.Sprintf(
			"parent %s does not carry the finalizer %s yet: if this lasts, check its controller", target, r.link.ParentFinalizer))
	default:
		return record.Admission{
			UID: child.GetUID(), ParentUID: parent.GetUID(),
			ParentNamespace: target.key.Namespace, ParentName: target.key.Name,
		}, nil
	}
	return record.Admission{}, err
}

// refusal backs off with the child's age, which needs no state: a child applied
// together with its parent retries at once, and one left waiting costs little.
func refusal(child Object, reason Reason, message string) error {
	const soonest = 100 * time.Millisecond
	delay := min(max(time.Since(child.GetCreationTimestamp().Time)/4, soonest), pollInterval)
	return &wait{Result{Reason: reason, Message: oneLine(message), RequeueAfter: delay}}
}

// admit has the object, whose finalizer is stored, admitted by all its parents.
func (p *pass[T]) admit(ctx context.Context) error {
	pending, err := p.unadmitted(p.obj)
	if err != nil || len(pending) == 0 {
		return err
	}
	if !p.isLive {
		// The cache may only lag behind an admission that is already stored.
		live, err := reread(ctx, p.calls, p.id)
		if err != nil {
			return err
		}
		p.obj = live
	}
	admission := change[T]{
		plan: func(obj T) ([]operation, error) { return p.planAdmission(ctx, obj) },
		shows: func(obj T) bool {
			pending, _ := p.unadmitted(obj)
			return len(pending) == 0
		},
	}
	if err := p.apply(ctx, admission, Admitted); err != nil {
		return err
	}
	// The patch cannot test a field that it does not know, so look at the reply.
	_, err = p.unadmitted(p.obj)
	return err
}

func (p *pass[T]) unadmitted(obj T) ([]parentSide[T], error) {
	if isTerminating(obj) || !p.names.carriedBy(obj) {
		return nil, errFinished
	}
	var pending []parentSide[T]
	for _, relation := range p.parents {
		needed, err := relation.needsAdmission(obj)
		if err != nil {
			return nil, err
		}
		if needed {
			pending = append(pending, relation)
		}
	}
	return pending, nil
}

// planAdmission records every parent in one patch, or none.
func (p *pass[T]) planAdmission(ctx context.Context, obj T) ([]operation, error) {
	pending, err := p.unadmitted(obj)
	if err != nil || len(pending) == 0 {
		return nil, err
	}
	records := map[string]string{}
	for _, relation := range pending {
		admission, err := relation.vet(ctx, obj)
		if err != nil {
			return nil, err
		}
		records[relation.annotation()] = admission.Encode()
	}

	ops := []operation{testAbsent(deletionPath)}
	if generation := obj.GetGeneration(); generation != 0 {
		// While the spec stood still, a parent's list cannot have missed the child.
		ops = append(ops, testEqual(generationPath, generation))
	}
	if have := obj.GetAnnotations(); len(have) == 0 && !encodesEmpty(obj, have != nil) {
		return append(ops, testAbsent(annotationsPath), set(annotationsPath, records)), nil
	}
	for _, key := range slices.Sorted(maps.Keys(records)) {
		ops = append(ops, set(annotationsPath+"/"+pointerEscaper.Replace(key), records[key]))
	}
	return ops, nil
}

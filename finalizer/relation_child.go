package finalizer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// This file has what the children's controller does with a Relation.

// parentRelation is a relation as its children's Finalizer sees it.
type parentRelation[C Object] interface {
	ancestry
	annotation() string
	readParents(ctx context.Context, a *admission[C]) error
	forgetWaiting(child types.NamespacedName)
}

// Admit keeps a child from being provisioned until its parent is certain to wait
// for it. Give it to the children's Finalizer; [Relation.Release] includes it.
//
// The child gets its own finalizer first. Then its parent is read from the API
// server, and must exist, carry Link.ParentFinalizer and not be terminating. The
// child records that parent in Link.Annotation, and is then called admitted.
// Until then the Result does not say Proceed, and gives the reason.
//
// An admitted child proceeds with no request, also under a terminating parent.
// It cannot move to another parent: see [ParentChanged] and [ParentReplaced].
func (r *Relation[P, C]) Admit() Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.check(); err != nil || slices.Contains(f.parents, parentRelation[C](r)) {
			return err
		}
		if slices.ContainsFunc(f.parents, func(other parentRelation[C]) bool { return other.annotation() == r.annotation() }) {
			return fmt.Errorf("two relations have the Link.Annotation %q", r.annotation())
		}
		f.parents, f.wiring.Parents = append(f.parents, r), append(f.wiring.Parents, r.describe())
		f.wiring.Watches = append(f.wiring.Watches,
			// The kind is optional, since a child says for itself that it is missing. A
			// tree of one kind shares its controller's informer.
			wiring.Watch{Origin: r.parents.Origin, Optional: true, MetadataOnly: !r.sameKind, Handler: r.ParentHandler},
			wiring.Watch{Origin: r.children.Origin, Handler: r.indexChildren})
		return checkNewName("Link.Annotation", r.link.Annotation)
	}}
}

func (r *Relation[P, C]) annotation() string { return r.link.Annotation }

// Release adds a step in which a child gives back what it took from its parent,
// and includes [Relation.Admit]. release gets copies of both objects, read from the
// API server, and follows the rules of [Step]. It also runs for a child that was
// never admitted. The parent has its Kind if its client sets one, as the stores of
// package ctrlruntime do, or if it is of the child's own store.
//
// If the parent is gone, or another object has taken its name, release is not
// called, observers get [ParentGone] and the step succeeds. So cleanup that is owed
// even then belongs in a Step. A failed read is an error.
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
			parent, found, err := r.findParent(ctx, p.obj)
			switch _, admitted := r.link.recorded(p.obj); {
			case found:
				return func(ctx context.Context, child C) error { return release(ctx, parent, child) }, nil
			case err == nil && (admitted || r.link.named(p.obj) != nil):
				p.report(ctx, ParentGone)
			}
			return nil, err
		}})
	}}
}

// Parent reads child's parent from the API server. It is the very object that
// accepted the child, never a later one with the same name. found is false if that
// object is gone or the child has no parent in this relation.
func (r *Relation[P, C]) Parent(ctx context.Context, child C) (parent P, found bool, err error) {
	if err := cmp.Or(r.check(), checkObject(child)); err != nil {
		return parent, false, misuse(err)
	}
	err = contain(ctx, refTo(child), func(ctx context.Context) (err error) {
		parent, found, err = r.findParent(ctx, child)
		return err
	})
	if err != nil {
		err = &failure{finalizer: cmp.Or(r.link.Annotation, "a relation"), kind: r.childKind, object: refTo(child), cause: err}
	}
	return parent, found, err
}

// findParent returns the parent that has what child may have taken.
func (r *Relation[P, C]) findParent(ctx context.Context, child C) (none P, found bool, err error) {
	named := r.link.named(child)
	target, admitted := r.link.recorded(child)
	switch {
	case !admitted && named == nil:
		return none, false, nil
	case !admitted:
		target = named[0]
	case r.link.Reparent && isTerminating(child) && slices.Contains(named, ref{key: target.key}):
		target.uid = "" // It is too late to be admitted under a new parent, which waits for it all the same.
	}
	parent, state, err := r.readParent(ctx, target.key)
	if !state.is(target) || target.uid == "" && createdAfterDeletion(parent, child) {
		return none, false, err
	}
	// A record may be forged, so only the child's reference can lead to another namespace.
	if namespace := target.key.Namespace; namespace != "" && namespace != child.GetNamespace() && (named == nil || named[0].key.Namespace != namespace) {
		return none, false, waitFor(ParentChanged, pollInterval, "the parent reference no longer points into the namespace of %s: "+
			"restore it, or remove the annotation %s to give nothing back", target, r.link.Annotation)
	}
	if r.sameKind && parent.GetObjectKind().GroupVersionKind().Empty() {
		parent.GetObjectKind().SetGroupVersionKind(child.GetObjectKind().GroupVersionKind())
	}
	return parent, true, nil
}

// createdAfterDeletion is the one test left for a child that never recorded
// a UID: what was created after the child's deletion cannot be its parent.
func createdAfterDeletion(parent, child Object) bool {
	// The timestamp is when the grace period ends, not when it began.
	grace := time.Duration(ptr.Deref(child.GetDeletionGracePeriodSeconds(), 0)) * time.Second
	return isTerminating(child) && child.GetDeletionTimestamp().Add(-grace).Before(parent.GetCreationTimestamp().Time)
}

// A parentState is all that decides whether the object with some name takes children.
type parentState struct {
	ref                // Zero if no object has the name.
	ready, terminating bool
}

func (s parentState) is(target ref) bool { return target.pointsAt(s.ref) }

// replaces reports whether another object has taken the name of target.
func (s parentState) replaces(target ref) bool { return s.key == target.key && !s.is(target) }

func (r *Relation[P, C]) stateOf(parent Object) parentState {
	return parentState{refTo(parent), slices.Contains(parent.GetFinalizers(), r.link.ParentFinalizer), isTerminating(parent)}
}

// readParent reads whichever object has the name that a child gives.
func (r *Relation[P, C]) readParent(ctx context.Context, key types.NamespacedName) (none P, state parentState, err error) {
	// Clients refuse to ask for such a name, which would hold the child for good.
	if rest.IsValidPathSegmentName(key.Name) != nil || rest.IsValidPathSegmentName(key.Namespace) != nil {
		return none, state, nil
	}
	parent, found, err := readByName(ctx, r.parents, key)
	switch {
	case !found:
		return none, state, err
	case parent.GetNamespace() != key.Namespace:
		return none, state, errWrongScope(refTo(parent))
	}
	return parent, r.stateOf(parent), nil
}

func errWrongScope(parent ref) error {
	return fmt.Errorf("a child looks for the parent %s in the wrong scope: set Link.ParentNamespace to return %q", parent, parent.key.Namespace)
}

// A waitingChild is a child that is being admitted or was refused.
type waitingChild struct {
	key types.NamespacedName
	// The refusal holds until expires, while the child's UID and references are
	// as in question, and the watch shows the parent as it was read.
	question string
	parent   types.NamespacedName
	state    parentState
	refusal  Result
	expires  time.Time
}

//lint:ignore U1000 Called through parentRelation; the linter cannot follow a generic interface.
func (r *Relation[P, C]) forgetWaiting(child types.NamespacedName) { r.waitingChildren.Delete(child) }

// readParents plans the child's record, or returns a wait or an error. It sends nothing for an admitted one.
//
//lint:ignore U1000 Called through parentRelation; the linter cannot follow a generic interface.
func (r *Relation[P, C]) readParents(ctx context.Context, a *admission[C]) error {
	named := r.link.named(a.obj)
	former, admitted := r.link.recorded(a.obj)
	stillNamed := admitted && anyPointsAt(named, former)
	changed := "the parent reference no longer points at %s: restore it, or delete and re-create this object"
	if admitted && !stillNamed && r.link.ParentName != nil {
		return waitFor(ParentChanged, 0, changed, former) // Only an edit can fix this, and an edit is an event.
	}
	if named == nil || stillNamed && !r.seenParents.Get(former.key).replaces(former) {
		r.forgetWaiting(a.id.key)
		return nil
	}

	w := waitingChild{key: a.id.key, question: fmt.Sprintf("%#v", append(named, former, a.id))}
	now, last := r.children.Now(), r.waitingChildren.Get(w.key)
	if last.question == w.question && last.state == r.seenParents.Get(last.parent) && now.Before(last.expires) {
		last.refusal.RequeueAfter = last.expires.Sub(now)
		return &wait{last.refusal}
	}
	// The child waits from before the reads, so that no event after them is missed.
	r.waitingChildren.Put(w.key, w, former.key, named[0].key)
	refuse := func(reason Reason, format string, args ...any) error {
		// A child that was applied together with its parent retries at once, and an old one costs little.
		delay := min(max(time.Since(a.obj.GetCreationTimestamp().Time)/4, 100*time.Millisecond), pollInterval)
		// A watch that agrees with the read is known to cover this parent.
		if r.watchesParents.Load() && r.seenParents.Get(w.parent) == w.state && reason != LabelsMissing {
			delay, w.expires = wiredPollInterval, now.Add(wiredPollInterval)
		}
		w.refusal = Result{Reason: reason, RequeueAfter: delay, Message: oneLine(fmt.Sprintf(format, args...))}
		r.waitingChildren.Put(w.key, w, former.key, named[0].key)
		return &wait{w.refusal}
	}

	var err error
	if admitted {
		w.parent = former.key
		_, w.state, err = r.readParent(ctx, w.parent)
		switch {
		case err != nil:
			return err
		case stillNamed && !w.state.replaces(former):
			return nil // It only seemed to be replaced.
		case stillNamed && (!r.link.Reparent || r.link.ParentName == nil):
			return refuse(ParentReplaced, "parent %s was replaced by another object of that name: "+
				"to go on under the new one, remove this object's annotation %s", former, r.link.Annotation)
		case w.state.is(former) && !w.state.terminating:
			return refuse(ParentChanged, changed, former)
		}
	}

	target := named[0]
	parent, state, err := r.readParent(ctx, target.key)
	w.parent, w.state = target.key, state
	switch {
	case err != nil:
		return err
	case !state.is(target):
		return refuse(ParentMissing, "parent %s does not exist: create it", target)
	case state.terminating:
		return refuse(ParentTerminating, "parent %s is being deleted and takes no new children", target)
	case !state.ready:
		return refuse(ParentNotReady, "parent %s does not carry the finalizer %s yet: if this lasts, check its controller", target, r.link.ParentFinalizer)
	}
	if want, _ := r.link.selectorFor(parent); !want.AsSelector().Matches(labels.Set(a.obj.GetLabels())) {
		return refuse(LabelsMissing, "parent %s finds its children by the labels %s: add them to this object", target, want)
	}
	r.forgetWaiting(w.key)
	admission := record.Admission{UID: a.id.uid, ParentNamespace: target.key.Namespace, ParentName: target.key.Name, ParentUID: state.uid}
	a.record(r.link.Annotation, admission.Encode(), admitted, Admitted)
	return nil
}

// ParentHandler returns an event handler for the parents' informer, which wakes
// the children that wait for a parent when it is created or gets its finalizer.
// enqueue must add to the children's queue. The informer may hold metadata only.
//
//	parentInformer.AddEventHandler(rel.ParentHandler(childQueue.Add))
//
// With it, a waiting child reads its parent every five minutes, which is also how
// long it can take to notice a parent that the informer does not cover. Without
// it, that is every ten seconds, and an admitted child does not notice that its
// parent was replaced.
func (r *Relation[P, C]) ParentHandler(enqueue func(child types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	r.watchesParents.Store(true)
	return onChange(func(parent Object, exists bool) {
		key, state := objects.Key(parent), r.stateOf(parent)
		switch {
		case !exists:
			r.seenParents.Delete(key)
		case state == r.seenParents.Get(key):
			return
		default:
			r.seenParents.Put(key, state)
			for _, c := range r.seenChildren.All(key) {
				if state.replaces(c.recorded) {
					enqueue(c.key)
				}
			}
		}
		for _, w := range r.waitingChildren.All(key) {
			enqueue(w.key)
		}
	})
}

// indexChildren lets ParentHandler find the children of a replaced parent. It does
// nothing if the parent's controller runs here: only the first handler to see an
// event enqueues the parent.
func (r *Relation[P, C]) indexChildren(wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	if r.above.Load() != nil {
		return cache.ResourceEventHandlerFuncs{}
	}
	return r.Handler(func(types.NamespacedName) {})
}

package finalizer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// parentRelation is a relation as the children's Finalizer sees it.
type parentRelation[C Object] interface {
	admitChild(ctx context.Context, a *admission[C]) error
	forgetChild(key types.NamespacedName)
}

// Admit keeps a child from being provisioned until its parent is certain to wait
// for it. Give it to the children's Finalizer. [Relation.Release] includes it.
//
// The child gets its own finalizer first. Then its parent is read from the API
// server. The parent must exist, have Link.ParentFinalizer and not be terminating.
// The child records that parent in Link.Annotation, and is then called admitted.
// Until then the Result does not say Proceed, and gives the reason.
//
// An admitted child proceeds with no request, even if its parent is terminating.
// It cannot move to another parent: see [ParentChanged] and [ParentReplaced].
func (r *Relation[P, C]) Admit() Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.check(); err != nil || slices.Contains(f.parents, parentRelation[C](r)) {
			return err
		}
		f.parents, f.wiring.Parents = append(f.parents, r), append(f.wiring.Parents, r.describe())
		// The parent kind is optional, since each child reports that its parent is missing.
		// A tree of one kind shares its controller's informer.
		f.wiring.Watches = append(f.wiring.Watches,
			wiring.Watch{Origin: r.parents.Origin, Optional: true, MetadataOnly: !r.sameKind, Handler: r.ParentHandler})
		return cmp.Or(checkNewName("Link.Annotation", r.link.Annotation), f.reserveAnnotation(r.link.Annotation))
	}}
}

// Release adds a step in which a child gives back what it took from its parent.
// It includes [Relation.Admit]. release gets copies of both objects, read from the
// API server, and must follow the rules of [Step]. It also runs for a child that was
// never admitted.
//
// If the parent no longer exists, or another object has its name, release is not
// called. The step succeeds, and observers get [ParentGone]. So put any cleanup that
// is needed even then in a Step. A failed read of the parent is an error. If the parent
// is in another namespace, and Link.ParentNamespace no longer returns that one, the step
// waits with [ParentChanged].
//
// The parent's Kind is set if its store is from package ctrlruntime, its client sets
// one, or the child is from the same store.
func (r *Relation[P, C]) Release(release func(ctx context.Context, parent P, child C) error) Option[C] {
	return Option[C]{func(f *Finalizer[C]) error {
		if err := r.Admit().apply(f); err != nil {
			return err
		}
		name := r.stepName("release", f.hasStep)
		if release == nil {
			return fmt.Errorf("step %q has a nil function", name)
		}
		return f.addStep(name, func(ctx context.Context, p *pass[C]) error {
			if err := p.ensureLive(ctx); err != nil {
				return err
			}
			parent, found, err := r.findParent(ctx, p.obj)
			switch _, admitted := r.link.recorded(p.obj); {
			case found:
				return p.callUser(ctx, func(ctx context.Context, child C) error { return release(ctx, parent, child) })
			case err == nil && (admitted || r.link.named(p.obj) != nil):
				p.report(ctx, ParentGone)
			}
			return err
		})
	}}
}

// Parent reads child's parent from the API server. It returns the object that admitted
// the child, and never a later one with the same name. found is false if that object
// no longer exists, or the child has no parent in this relation.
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

// findParent returns the parent from which child may have taken something.
func (r *Relation[P, C]) findParent(ctx context.Context, child C) (none P, found bool, err error) {
	named := r.link.named(child)
	target, admitted := r.link.recorded(child)
	switch {
	case !admitted && named == nil:
		return none, false, nil
	case !admitted:
		target = named[0]
	case r.link.Reparent && isTerminating(child) && slices.Contains(named, ref{key: target.key}):
		target.uid = "" // A terminating child cannot be admitted under a new parent, but that parent waits for it.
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

// createdAfterDeletion is for a child that has not recorded its parent's UID. An object
// that was created after the child's deletion began cannot be its parent.
func createdAfterDeletion(parent, child Object) bool {
	// The deletion timestamp is the end of the grace period.
	grace := time.Duration(ptr.Deref(child.GetDeletionGracePeriodSeconds(), 0)) * time.Second
	return isTerminating(child) && child.GetDeletionTimestamp().Add(-grace).Before(parent.GetCreationTimestamp().Time)
}

// A parentState is what a child needs to know about the object that has its parent's name.
type parentState struct {
	ref                       // It is zero if no object has the name.
	hasFinalizer, terminating bool
	// keepsChildren means that the object is not terminating, or is orphaning its children.
	keepsChildren bool
}

func (s parentState) is(target ref) bool { return target.pointsAt(s.ref) }

// replaces reports whether another object has taken the name of target.
func (s parentState) replaces(target ref) bool { return s.key == target.key && !s.is(target) }

func (r *Relation[P, C]) stateOf(parent Object) parentState {
	finalizers, terminating := parent.GetFinalizers(), isTerminating(parent)
	return parentState{
		refTo(parent), slices.Contains(finalizers, r.link.ParentFinalizer), terminating,
		!terminating || slices.Contains(finalizers, metav1.FinalizerOrphanDependents),
	}
}

// readParent reads whichever object has the name that a child gives.
func (r *Relation[P, C]) readParent(ctx context.Context, key types.NamespacedName) (none P, state parentState, err error) {
	// Clients refuse to send such a name, and their error would block the child forever.
	if rest.IsValidPathSegmentName(key.Name) != nil || rest.IsValidPathSegmentName(key.Namespace) != nil {
		return none, state, nil
	}
	parent, found, err := r.parents.Read(ctx, key)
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

// A reconciledChild is a child as its last reconcile left it.
type reconciledChild struct {
	key types.NamespacedName
	// admittedUnder is zero while the child waits to be admitted.
	admittedUnder ref
	refusal       *refusal
}

// A refusal is a wait that can be repeated with no request. It is valid until it expires,
// for as long as the child's references and the informer's view of the parent stay the same.
type refusal struct {
	wait
	references []ref
	parent     types.NamespacedName
	state      parentState
	expires    time.Time
}

//lint:ignore U1000 Called through parentRelation; the linter cannot follow a generic interface.
func (r *Relation[P, C]) forgetChild(key types.NamespacedName) { r.reconciled.Delete(key) }

const parentChanged = "the parent reference no longer points at %s: restore it, or delete and re-create this object"

// admitChild plans the child's record, or returns a wait or an error. It sends no
// request for a child that is already admitted.
//
//lint:ignore U1000 Called through parentRelation; the linter cannot follow a generic interface.
func (r *Relation[P, C]) admitChild(ctx context.Context, a *admission[C]) error {
	key, named := a.id.key, r.link.named(a.obj)
	former, admitted := r.link.recorded(a.obj)
	stillNamed := admitted && anyPointsAt(named, former)
	switch {
	case admitted && !stillNamed && r.link.ParentName != nil:
		return waitFor(ParentChanged, 0, parentChanged, former) // Only an edit can fix this, and an edit is an event.
	case named == nil:
		r.forgetChild(key)
		return nil
	}
	// The child enters the index before each look at its parent, so that no later event is missed.
	last := r.reconciled.Get(key).refusal
	if stillNamed {
		r.reconciled.Put(key, reconciledChild{key: key, admittedUnder: former}, former.key)
		if !r.seenParents.Get(former.key).replaces(former) {
			return nil
		}
	}
	next := &refusal{references: append(named, former, a.id)}
	r.reconciled.Put(key, reconciledChild{key: key, refusal: last}, former.key, named[0].key)
	now := r.children.Now()
	if last != nil && slices.Equal(last.references, next.references) && last.state == r.seenParents.Get(last.parent) && now.Before(last.expires) {
		return waitFor(last.Reason, last.expires.Sub(now), "%s", last.Message)
	}
	refuse := func(reason Reason, format string, args ...any) error {
		// A child that was created together with its parent retries soon, and an old one rarely.
		delay := min(max(time.Since(a.obj.GetCreationTimestamp().Time)/4, 100*time.Millisecond), pollInterval)
		// An informer that agrees with the read is known to cover this parent.
		if r.watchesParents.Load() && r.seenParents.Get(next.parent) == next.state && reason != LabelsMissing {
			delay, next.expires = watchedPollInterval, now.Add(watchedPollInterval)
		}
		next.wait = *waitFor(reason, delay, format, args...)
		r.reconciled.Put(key, reconciledChild{key: key, refusal: next}, former.key, named[0].key)
		return &next.wait
	}

	var err error
	if admitted {
		next.parent = former.key
		_, next.state, err = r.readParent(ctx, former.key)
		switch {
		case err != nil:
			return err
		case stillNamed && !next.state.replaces(former):
			return nil // The informer was behind, and showed an earlier object of that name.
		case stillNamed && (!r.link.Reparent || r.link.ParentName == nil):
			return refuse(ParentReplaced, "parent %s was replaced by another object of that name: "+
				"to go on under the new one, remove this object's annotation %s", former, r.link.Annotation)
		case next.state.is(former) && !next.state.terminating:
			return refuse(ParentChanged, parentChanged, former)
		}
	}

	target := named[0]
	parent, state, err := r.readParent(ctx, target.key)
	next.parent, next.state = target.key, state
	switch {
	case err != nil:
		return err
	case !state.is(target):
		return refuse(ParentMissing, "parent %s does not exist: create it", target)
	case state.terminating:
		return refuse(ParentTerminating, "parent %s is being deleted and takes no new children", target)
	case !state.hasFinalizer:
		return refuse(ParentNotReady, "parent %s does not carry the finalizer %s yet: if this lasts, check its controller", target, r.link.ParentFinalizer)
	}
	if want, _ := r.link.selectorFor(parent); !want.AsSelector().Matches(labels.Set(a.obj.GetLabels())) {
		return refuse(LabelsMissing, "parent %s finds its children by the labels %s: add them to this object", target, want)
	}
	r.reconciled.Put(key, reconciledChild{key: key, admittedUnder: state.ref}, target.key)
	admission := record.Admission{UID: a.id.uid, ParentNamespace: target.key.Namespace, ParentName: target.key.Name, ParentUID: state.uid}
	a.record(r.link.Annotation, admission.Encode(), admitted, Admitted)
	return nil
}

// ParentHandler returns an event handler for the parents' informer. It enqueues the
// children that wait for a parent when the parent is created or gets its finalizer, and
// the children of a parent that was replaced. enqueue must add to the children's queue.
// The informer may watch metadata only.
//
//	parentInformer.AddEventHandler(rel.ParentHandler(childQueue.Add))
//
// With the handler, a waiting child reads its parent every five minutes. So it can take
// that long to notice a parent that the informer does not cover. Without the handler, it
// reads every ten seconds, and an admitted child does not notice that its parent was replaced.
func (r *Relation[P, C]) ParentHandler(enqueue func(child types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	r.watchesParents.Store(true)
	return onChange(func(c change[Object]) {
		key, state := objects.Key(c.obj), r.stateOf(c.obj)
		switch {
		case c.deleted:
			r.seenParents.Delete(key)
		case state == r.seenParents.Get(key):
			return
		default:
			r.seenParents.Put(key, state)
		}
		for _, child := range r.reconciled.All(key) {
			if child.admittedUnder == (ref{}) || state.replaces(child.admittedUnder) {
				enqueue(child.key)
			}
		}
	})
}

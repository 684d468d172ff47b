package finalizer

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// This file has how the parents' controller finds and waits for children.
// relation_delete.go deletes them.

// WaitForChildren adds a step to the parents' Finalizer. The step deletes a parent's
// children, as far as the [Policy] allows, and waits until none exists. Later steps
// start only then, including those for other kinds of children. That order applies only
// to this package's deletes. Foreground deletion and namespace deletion delete all
// kinds at once.
//
// Up to 25 children are deleted in each reconcile. If the server denies one delete,
// the others are still sent, and the denial is returned as the error.
//
// The step first looks at what [Relation.Handler] has seen. It succeeds only after a
// consistent list from the API server has shown no children. A failed list is an error.
//
// The parent or one of its ancestors may have a [Hold] on a child. If that ancestor is
// being deleted too, the child is deleted but not waited for, and is removed after the
// ancestor's steps. This works if the controllers in between use [Relation.Admit], and
// share their Relations or run under ctrlruntime.Complete in one manager. Otherwise the
// parent waits, and its message names the hold.
func (r *Relation[P, C]) WaitForChildren() Option[P] {
	return Option[P]{func(f *Finalizer[P]) error {
		if err := r.check(); err != nil {
			return err
		}
		if r.link.ParentFinalizer != "" && r.link.ParentFinalizer != f.name {
			return fmt.Errorf("WaitForChildren belongs to the finalizer in Link.ParentFinalizer, %q", r.link.ParentFinalizer)
		}
		f.wiring.Children = append(f.wiring.Children, r.describe())
		f.wiring.Watches = append(f.wiring.Watches, wiring.Watch{Origin: r.children.Origin, Optional: r.link.Optional, Handler: r.Handler})
		f.onBuilt = append(f.onBuilt, func() { r.parentHalf.Store(ptr.To[any](waitingFinalizer[P, C]{r, f})) })
		return f.addStep(r.stepName("wait-for-children", f.hasStep), func(ctx context.Context, p *pass[P]) error {
			// A parent that no longer exists has no order left to keep.
			if !p.hasVanished {
				if err := r.waitForChildren(ctx, p); err != nil {
					return err
				}
			}
			p.waitedFor = append(p.waitedFor, r.link.Annotation)
			return p.ensureLive(ctx)
		})
	}}
}

// A child is what a parent needs to know about one of its children.
type child struct {
	ref
	resourceVersion string
	named           []ref // The parents that it refers to now.
	recorded        ref   // The parent that it was admitted under, if any.
	parents         []ref // The parents that must wait for it.
	owners          []types.UID
	finalizers      []string
	hold            string // One of its finalizers that is known to be a Hold.

	terminating, paused bool
}

// childOf calls the Link's functions, which may panic.
func (r *Relation[P, C]) childOf(obj Object) child {
	c := child{
		ref: refTo(obj), resourceVersion: obj.GetResourceVersion(), named: r.link.named(obj),
		finalizers: obj.GetFinalizers(), terminating: isTerminating(obj),
	}
	for _, owner := range obj.GetOwnerReferences() {
		c.owners = append(c.owners, owner.UID)
	}
	for _, name := range c.finalizers {
		if obj.GetAnnotations()[holdrecord.NamespacesPrefix+name] != "" {
			c.hold = name
		}
	}
	if isPaused := r.childPaused.Load(); isPaused != nil {
		c.paused = (*isPaused)(obj)
	}
	// After its reference is edited, a child still has what it took from the recorded parent.
	recorded, admitted := r.link.recorded(obj)
	c.recorded, c.parents = recorded, c.named
	switch controller := metav1.GetControllerOfNoCopy(obj); {
	case !admitted, anyPointsAt(c.named, recorded):
	case r.link.ParentName != nil:
		c.named, c.parents = nil, []ref{recorded} // The new parent refuses it, so it has taken nothing there.
	case controller != nil && r.link.isOwner(*controller):
		// Without a new controller, the garbage collector has orphaned it, and the recorded parent does not wait.
		c.parents = append(c.parents, recorded)
	}
	return c
}

func (c child) parentKeys() (keys []types.NamespacedName) {
	for _, parent := range c.parents {
		keys = append(keys, parent.key)
	}
	return keys
}

// Handler returns an event handler for the children's informer. It enqueues a waiting
// parent when one of its children is deleted. enqueue must add to the parents' queue.
//
// The handler remembers each parent's children, so that a parent can wait with no
// request. Keep it on the informer for as long as the Relation is used. Without it, a
// waiting parent lists its children every ten seconds.
func (r *Relation[P, C]) Handler(enqueue func(parent types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	r.watchesChildren.Store(true)
	return onChange(func(event change[C]) {
		key := objects.Key(event.obj)
		old, c := r.seenChildren.Get(key), child{}
		if !event.deleted {
			c = r.childOf(event.obj)
		}
		if c.parents != nil {
			r.seenChildren.Put(key, c, c.parentKeys()...)
		} else {
			r.seenChildren.Delete(key)
		}
		// A held child that becomes terminating may no longer have to be waited for.
		if old.uid != c.uid || old.paused && !c.paused || c.hold != "" && c.terminating && !old.terminating ||
			!slices.Equal(old.parents, c.parents) || !slices.Equal(old.owners, c.owners) {
			for _, parent := range old.parents {
				r.lists.Forget(r.listNamespace(parent.key), parent.key)
				enqueue(parent.key)
			}
		}
	})
}

const (
	// rememberFor is longer than a controller's longest backoff.
	rememberFor = 20 * time.Minute
	// A parent with more children than this examines them at most once in recheckInterval,
	// however often it is reconciled.
	manyChildren = 100
)

// waitForChildren returns nil only if the parent has no children left to wait for.
func (r *Relation[P, C]) waitForChildren(ctx context.Context, p *pass[P]) error {
	if check := p.wiring.BeforeChildren; check != nil {
		if err := check(ctx, p.obj); err != nil {
			return err
		}
	}
	remembered, _ := r.queues.Get(p.id)
	q, ok := remembered.(*deleteQueue)
	if !ok {
		q = &deleteQueue{handled: map[ref]string{}}
	}
	if err := r.findChildren(ctx, p, q); err != nil {
		return err
	}
	if q.count == 0 {
		r.queues.Delete(p.id)
		return nil
	}
	r.queues.Set(p.id, q, rememberFor)

	delay, err := r.deleteBatch(ctx, p, q)
	if err != nil {
		return err
	}
	subject, remedy := "1 child", q.remedy
	if q.count > 1 {
		subject = fmt.Sprintf("%d children", q.count)
	}
	if len(q.denied) > 0 {
		remedy = q.denial.Error()
	}
	return waitForBlockers(q.reason, delay, "waiting for "+subject+": "+r.childKind, q.children, q.count, remedy)
}

// findChildren brings q up to date. It asks the informer first, and the API server only
// if the informer shows no children.
func (r *Relation[P, C]) findChildren(ctx context.Context, p *pass[P], q *deleteQueue) error {
	parent := p.id
	first, count := r.seenChildren.First(parent.key, maxBlockers)
	if count > manyChildren && q.count > 0 && r.children.Now().Sub(q.filled) < recheckInterval || len(q.pending) > 0 && (count > 0 || q.listed) {
		if !q.listed {
			q.children, q.count = first, count
		}
		return nil
	}
	q.pending = nil
	children, cycle := r.blockers(ctx, p, r.seenChildren.All(parent.key))
	_, isChildless := r.childless.Get(parent)
	if q.listed = len(children) == 0 && !isChildless; q.listed {
		listed, pause, err := r.listChildren(ctx, p.obj)
		switch {
		case err != nil:
			return fmt.Errorf("listing children: %w", err)
		case pause > 0 && len(q.denied) > 0:
			return nil // A pause would hide the denial, and reset the caller's backoff.
		case pause > 0:
			return waitSilently(pause)
		}
		for _, c := range listed {
			for _, named := range c.named {
				if named.key.Name == parent.key.Name && (named.key.Namespace == "") != (parent.key.Namespace == "") {
					return errWrongScope(parent)
				}
			}
		}
		if children, cycle = r.blockers(ctx, p, listed); len(children) == 0 {
			r.noteChildless(parent)
		}
	}
	r.fill(q, parent, children)
	if cycle != "" {
		q.reason, q.remedy = ReferenceCycle, cycle
	}
	return nil
}

// blockers returns those of children that the parent waits for, in order of name.
func (r *Relation[P, C]) blockers(ctx context.Context, p *pass[P], children []child) (blockers []child, cycle string) {
	children = slices.DeleteFunc(slices.Clone(children), func(c child) bool { return !anyPointsAt(c.parents, p.id) })
	slices.SortFunc(children, func(a, b child) int { return index.Compare(a.key, b.key) })
	return checkAncestors(ctx, ancestor{p.id, waitingFinalizer[P, C]{r, p.Finalizer}}, children)
}

func (r *Relation[P, C]) noteChildless(parent ref) {
	if parent.uid != "" { // With a fake client, the next object of that name would have the same ref.
		r.childless.Set(parent, true, rememberFor)
	}
}

func (r *Relation[P, C]) listNamespace(parent types.NamespacedName) string {
	if r.link.ParentNamespace != nil {
		return metav1.NamespaceAll
	}
	return parent.Namespace
}

// listChildren returns children from a consistent list. They may include those of other
// parents, such as one with the same name in another namespace.
func (r *Relation[P, C]) listChildren(ctx context.Context, parent P) (children []child, pause time.Duration, err error) {
	id := refTo(parent)
	byLabel, byField := r.link.selectorFor(parent)
	if len(byLabel)+len(byField) == 0 {
		return r.lists.Ask(ctx, r.listNamespace(id.key), id.key, string(id.uid))
	}
	opts := metav1.ListOptions{LabelSelector: byLabel.String(), FieldSelector: byField.AsSelector().String()}
	err = r.list(ctx, r.listNamespace(id.key), opts, func(_ Object, c child) { children = append(children, c) })
	return children, 0, err
}

// listShared makes the list that parents share. If parents and children are of one kind,
// it also notes each object that the list shows to be terminating and without children.
func (r *Relation[P, C]) listShared(ctx context.Context, namespace string, found *sharedlist.Found[child]) error {
	var terminating []ref
	err := r.list(ctx, namespace, metav1.ListOptions{}, func(obj Object, c child) {
		found.Add(obj, c, c.parentKeys())
		if r.sameKind && c.terminating {
			terminating = append(terminating, c.ref)
		}
	})
	for _, parent := range terminating {
		if err == nil && found.ByName[parent.key.Name] == nil {
			r.noteChildless(parent)
		}
	}
	return err
}

func (r *Relation[P, C]) list(ctx context.Context, namespace string, opts metav1.ListOptions, visit func(Object, child)) error {
	list := r.children.List
	if r.children.ListMetadata != nil && r.link.ParentName == nil && r.link.ParentNamespace == nil && r.childPaused.Load() == nil {
		list = r.children.ListMetadata
	}
	err := backend.Each(ctx, list, namespace, opts, func(obj Object) error {
		// A panic in the Link's functions must name this child, and not the object being reconciled.
		return contain(ctx, refTo(obj), func(context.Context) error {
			visit(obj, r.childOf(obj))
			return nil
		})
	})
	if !backend.IsUnknownKind(err) {
		return err
	}
	if r.link.Optional {
		// A cluster-scoped kind that is listed in a namespace gives the same 404 as a removed one.
		switch _, err := list(ctx, metav1.NamespaceAll, metav1.ListOptions{Limit: 1}); {
		case backend.IsUnknownKind(err), apierrors.IsForbidden(err):
			return nil
		case err != nil:
			return err
		}
	}
	return fmt.Errorf("%w (if the kind is cluster-scoped, set Link.ParentNamespace; if it may be removed, set Link.Optional)", err)
}

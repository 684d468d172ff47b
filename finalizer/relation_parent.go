package finalizer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// This file has how the parents' controller finds and waits for children.
// relation_delete.go deletes them.

// childRelation is a relation as its parents' Finalizer sees it.
type childRelation interface{ setAbove([]ancestry) }

// WaitForChildren adds a step to the parents' Finalizer that deletes a parent's
// children, as far as the [Policy] allows, and waits until they are all gone.
// Later steps, those for other kinds of children too, start only then. That
// order binds this package's own deletes; foreground deletion and namespace
// deletion reach all kinds at once.
//
// Children are deleted up to 25 in each reconcile. If the server denies a
// delete, the others go ahead and the denial is returned as the error. A child that
// the parent also has a [Hold] on is deleted, and then goes after the parent's steps.
//
// It asks what [Relation.Handler] has seen first, and lets go only after a
// consistent list. A list that fails is an error, never "no children".
func (r *Relation[P, C]) WaitForChildren() Option[P] {
	return Option[P]{func(f *Finalizer[P]) error {
		if err := r.check(); err != nil {
			return err
		}
		if r.link.ParentFinalizer != "" && r.link.ParentFinalizer != f.names.current {
			return fmt.Errorf("WaitForChildren belongs to the finalizer in Link.ParentFinalizer, %q", r.link.ParentFinalizer)
		}
		f.children, f.wiring.Children = append(f.children, r), append(f.wiring.Children, r.describe())
		f.wiring.Watches = append(f.wiring.Watches, wiring.Watch{Origin: r.children.Origin, Optional: r.link.Optional, Handler: r.Handler})
		return f.addStep(step[P]{
			name:     r.stepName("wait-for-children", f.hasStep),
			begin:    func(ctx context.Context, p *pass[P]) (userFunc[P], error) { return nil, r.waitForChildren(ctx, p) },
			waitsFor: r.link.Annotation, forChildren: true,
		})
	}}
}

// A child is what a parent needs to know about one of its children.
type child struct {
	ref
	resourceVersion     string
	named               []ref // The parents that it points at now.
	recorded            ref   // The parent that it was admitted under, if that must wait for it.
	owners              []types.UID
	finalizers          []string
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
	if isPaused := r.childPaused.Load(); isPaused != nil {
		c.paused = (*isPaused)(obj)
	}
	// The record outranks an edited reference, since the child still has what it took.
	parent, admitted := r.link.recorded(obj)
	switch controller := metav1.GetControllerOfNoCopy(obj); {
	case !admitted:
	case anyPointsAt(c.named, parent):
		c.recorded = parent
	case r.link.ParentName != nil:
		c.recorded, c.named = parent, nil // It is refused under the new one, and so took nothing there.
	case controller != nil && r.link.isOwner(*controller):
		// Without a new controller, this is how the garbage collector leaves a child behind.
		c.recorded = parent
	}
	return c
}

// parents returns every parent that must wait for the child.
func (c child) parents() []ref {
	if c.recorded == (ref{}) || anyPointsAt(c.named, c.recorded) {
		return c.named
	}
	return append(slices.Clip(c.named), c.recorded)
}

func (c child) parentKeys() (keys []types.NamespacedName) {
	for _, parent := range c.parents() {
		keys = append(keys, parent.key)
	}
	return keys
}

// Handler returns an event handler for the children's informer, which wakes a
// waiting parent when one of its children goes. enqueue must add to the parents'
// queue. The handler remembers which children each parent has, so that a parent
// waits without requests: keep it on the informer while the Relation is used.
//
// Without it, a waiting parent lists its children every ten seconds.
func (r *Relation[P, C]) Handler(enqueue func(parent types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	r.watchesChildren.Store(true)
	return onChange(func(obj C, exists bool) {
		key := objects.Key(obj)
		old, c := r.seenChildren.Get(key), child{}
		if exists {
			c = r.childOf(obj)
		}
		if parents := c.parentKeys(); parents != nil {
			r.seenChildren.Put(key, c, parents...)
		} else {
			r.seenChildren.Delete(key)
		}
		if old.uid != c.uid || old.paused && !c.paused || !slices.Equal(old.parents(), c.parents()) || !slices.Equal(old.owners, c.owners) {
			for _, parent := range old.parentKeys() {
				r.lists.Forget(r.listNamespace(parent), parent)
				enqueue(parent)
			}
		}
	})
}

const (
	// rememberFor outlasts a controller's longest backoff.
	rememberFor = 20 * time.Minute
	// More children than this are gone through at most once in recheckInterval, however often the parent is woken.
	manyChildren = 100
)

func (r *Relation[P, C]) waitForChildren(ctx context.Context, p *pass[P]) error {
	if p.isLost {
		return p.ensureLive(ctx) // The parent is gone already, so no order is left to keep.
	}
	remembered, _ := r.queues.Get(p.id)
	q, ok := remembered.(*deleteQueue)
	if !ok {
		q = &deleteQueue{parent: p.id, handled: map[ref]string{}}
	}
	if err := r.findChildren(ctx, p, q); err != nil {
		return err
	}
	if q.count == 0 {
		r.queues.Delete(p.id)
		return p.ensureLive(ctx)
	}
	r.queues.Set(p.id, q, rememberFor)

	res := Result{BlockerCount: q.count}
	var err error
	if res.RequeueAfter, err = r.deleteBatch(ctx, p, q); err != nil {
		return err
	}
	if cycle := findCycle(ctx, r, p.id); cycle != nil {
		q.reason, q.remedy = ReferenceCycle, fmt.Sprintf(
			"each of these is a child of the next, so none can go first: %s; skip the cleanup of one, or remove its finalizer", strings.Join(cycle, " -> "))
	}
	for _, c := range q.first {
		res.Blockers = append(res.Blockers, c.String())
	}
	subject, remedy := "1 child", q.remedy
	if q.count > 1 {
		subject = fmt.Sprintf("%d children", q.count)
	}
	if len(q.denied) > 0 {
		remedy = q.denial.Error()
	}
	res.Reason, res.Message = q.reason, fmt.Sprintf("waiting for %s: %s %s; %s", subject, r.childKind, res.blockerList(), oneLine(remedy))
	return &wait{res}
}

// findChildren brings q up to date. It asks the informer, and the API server only
// if that shows no children.
func (r *Relation[P, C]) findChildren(ctx context.Context, p *pass[P], q *deleteQueue) error {
	first, count := r.seenChildren.First(p.id.key, maxBlockers)
	if count > manyChildren && q.count > 0 && r.children.Now().Sub(q.filled) < recheckInterval || len(q.pending) > 0 && (count > 0 || q.listed) {
		if !q.listed {
			q.first, q.count = first, count
		}
		return nil
	}
	q.pending = nil
	children := r.blocking(ctx, p, r.seenChildren.All(p.id.key))
	_, isChildless := r.childless.Get(p.id)
	if q.listed = len(children) == 0 && !isChildless; q.listed {
		listed, pause, err := r.listChildren(ctx, p.obj)
		switch {
		case err != nil:
			return fmt.Errorf("listing children: %w", err)
		case pause > 0 && len(q.denied) > 0:
			return nil // A pause would hide the denial, and reset the caller's backoff.
		case pause > 0:
			return &wait{Result{RequeueAfter: pause}}
		}
		for _, c := range listed {
			if slices.ContainsFunc(c.named, func(parent ref) bool {
				return parent.key.Name == p.id.key.Name && (parent.key.Namespace == "") != (p.id.key.Namespace == "")
			}) {
				return errWrongScope(p.id)
			}
		}
		if children = r.blocking(ctx, p, listed); len(children) == 0 {
			r.noteChildless(p.id)
		}
	}
	r.fill(q, children)
	return nil
}

// blocking returns those of children that the parent waits for, in order of name.
// One that waits for the parent in turn, through a hold, is left out once it is terminating.
func (r *Relation[P, C]) blocking(ctx context.Context, p *pass[P], children []child) []child {
	children = slices.DeleteFunc(slices.Clone(children), func(c child) bool {
		return !anyPointsAt(c.parents(), p.id) || c.terminating && slices.ContainsFunc(p.holds, func(h *hold[P]) bool {
			return slices.Contains(c.finalizers, h.names.current) && h.usageOf(ctx, p.obj).keeps(c.key, c.uid)
		})
	})
	slices.SortFunc(children, func(a, b child) int { return index.Compare(a.key, b.key) })
	return children
}

func (r *Relation[P, C]) noteChildless(parent ref) {
	if parent.uid != "" { // A fake client's next object of that name would look the same.
		r.childless.Set(parent, true, rememberFor)
	}
}

func (r *Relation[P, C]) listNamespace(parent types.NamespacedName) string {
	if r.link.ParentNamespace != nil {
		return metav1.NamespaceAll
	}
	return parent.Namespace
}

// listChildren returns what a consistent list shows of the children of all parents with this one's name.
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

// listShared also answers for the parents that the list itself shows terminating
// and childless, when parents and children are of one kind.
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
	if !isUnknownKind(err) {
		return err
	}
	if r.link.Optional {
		// A cluster-scoped kind that is listed in a namespace gives the same 404 as a removed one.
		switch _, err := list(ctx, metav1.NamespaceAll, metav1.ListOptions{Limit: 1}); {
		case isUnknownKind(err), apierrors.IsForbidden(err):
			return nil
		case err != nil:
			return err
		}
	}
	return fmt.Errorf("%w (if the kind is cluster-scoped, set Link.ParentNamespace; if it may be removed, set Link.Optional)", err)
}

// isUnknownKind reports whether a list failed because the server does not serve the kind.
func isUnknownKind(err error) bool {
	return (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !errors.Is(err, backend.ErrLaterPage)
}

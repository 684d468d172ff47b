package finalizer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// childSide is a relation as its parents' Finalizer sees it.
type childSide interface {
	endPass(parent ref, stuck bool)
	setAbove([]ancestry)
	awaited() seam.Awaited
	watchChildren() (seam.Watch, seam.Relation)
}

// WaitForChildren adds a step to the parents' Finalizer that applies the
// relation's [Policy] and passes only when the parent has no children left.
// Later steps, those for other kinds of children too, start only then. That
// order binds this package's own deletes; foreground deletion and namespace
// deletion reach all kinds at once.
//
// It asks what [Relation.Handler] has seen first, and lets go only after a
// consistent list. A list that fails is an error, never "no children".
func (r *Relation[P, C]) WaitForChildren() Option[P] {
	return Option[P]{func(f *Finalizer[P]) error {
		if err := r.check(); err != nil {
			return err
		}
		if r.link.ParentFinalizer != f.names.current {
			return fmt.Errorf("WaitForChildren belongs to the finalizer in Link.ParentFinalizer, %q", r.link.ParentFinalizer)
		}
		f.children = append(f.children, r)
		return f.addStep(step[P]{
			name:     r.stepName("wait-for-children", f.hasStep),
			begin:    func(ctx context.Context, p *pass[P]) (userFunc[P], error) { return nil, r.waitForChildren(ctx, p) },
			waitsFor: r.link.Annotation,
		})
	}}
}

// Handler returns an event handler for the children's informer. It remembers
// which children each parent has, so that a parent waits without requests, and
// calls enqueue with a parent's key when one of them goes, so enqueue must add to
// the parents' queue. Add it to the informer for as long as the Relation is used.
//
// Without it, a waiting parent lists its children every ten seconds.
func (r *Relation[P, C]) Handler(enqueue func(parent types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if !usableHandler(r.check(), enqueue) {
		return cache.ResourceEventHandlerFuncs{}
	}
	r.watched.Store(true)
	wake := func(parents []ref) {
		for _, parent := range parents {
			enqueue(parent.key)
		}
	}
	put := onEvent(func(child C) { wake(r.cached.put(r.link.member(child))) })
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, child any) { put(child) },
		DeleteFunc: onEvent(func(child C) { wake(r.cached.remove(objects.Key(child))) }),
	}
}

func (r *Relation[P, C]) waitForChildren(ctx context.Context, p *pass[P]) error {
	if p.isLost {
		return p.ensureLive(ctx) // The parent is gone already, so no order is left to keep.
	}
	requeueAfter := pollInterval
	children := r.cached.childrenOf(p.id)
	if len(children) == 0 {
		namespace := r.listNamespace(p.id)
		if pause := r.census.pause(namespace, p.id); pause > 0 {
			return &wait{Result{RequeueAfter: pause}}
		}
		if err := p.ensureLive(ctx); err != nil {
			return err
		}
		var fresh bool
		var err error
		if children, fresh, err = r.census.childrenOf(ctx, namespace, p.id); err != nil {
			return fmt.Errorf("listing children: %w", err)
		}
		if len(children) == 0 {
			return nil
		}
		if !fresh && r.watched.Load() {
			requeueAfter = recheckInterval // They may have gone, and woken the parent, since that list.
		}
	}

	settled, err := r.deleteChildren(ctx, p, children)
	if err != nil {
		return err
	}
	if !settled {
		requeueAfter = recheckInterval
	}
	res := Result{RequeueAfter: requeueAfter, Blockers: firstNames(children), BlockerCount: len(children)}
	res.Reason, res.Message = r.explain(ctx, p.id, children, res.Blockers)
	return &wait{res}
}

func (r *Relation[P, C]) awaited() seam.Awaited {
	return seam.Awaited{Annotation: r.link.Annotation, Children: r.childStore, HasParent: func(obj objects.Object) bool {
		child, ok := obj.(C)
		return ok && len(r.link.named(child)) > 0
	}}
}

func (r *Relation[P, C]) listNamespace(parent ref) string {
	if r.link.ParentNamespace != nil {
		return metav1.NamespaceAll
	}
	return parent.key.Namespace
}

func (r *Relation[P, C]) endPass(parent ref, stuck bool) {
	r.census.endPass(r.listNamespace(parent), parent, stuck)
}

func (r *Relation[P, C]) listChildren(ctx context.Context, namespace string) (*listing, error) {
	found := &listing{}
	err := r.children.Each(ctx, namespace, func(child C) error {
		if r.link.ParentNamespace == nil && child.GetNamespace() != namespace {
			return errParentNamespace
		}
		found.size++
		found.children.put(r.link.member(child))
		if r.sameKind && isTerminating(child) {
			found.terminating = append(found.terminating, refTo(child))
		}
		return nil
	})
	kindUnknown := (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !errors.Is(err, backend.ErrLaterPage)
	switch {
	case kindUnknown && r.link.Optional:
		return found, nil
	case kindUnknown:
		return nil, fmt.Errorf("%w (if the kind may be removed, set Link.Optional)", err)
	}
	return found, err
}

const maxBlockers = 5

// firstNames avoids a sort, since a parent of thousands is woken by each of them.
func firstNames(children []member) []string {
	first := make([]ref, 0, maxBlockers+1)
	for _, child := range children {
		if len(first) == maxBlockers && compareRefs(child.ref, first[maxBlockers-1]) > 0 {
			continue
		}
		at, _ := slices.BinarySearchFunc(first, child.ref, compareRefs)
		first = slices.Insert(first, at, child.ref)
		first = first[:min(len(first), maxBlockers)]
	}
	return refNames(first)
}

func (r *Relation[P, C]) explain(ctx context.Context, parent ref, children []member, blockers []string) (Reason, string) {
	if cycle := findCycle(ctx, r, parent); cycle != nil {
		return ReferenceCycle, fmt.Sprintf("each of these is a child of the next, so none can go first: %s; skip the cleanup of one, or remove its finalizer",
			oneLine(strings.Join(refNames(cycle), " -> ")))
	}
	subject := "1 child"
	if len(children) > 1 {
		subject = fmt.Sprintf("%d children", len(children))
	}
	list := oneLine(strings.Join(blockers, ", "))
	if more := len(children) - len(blockers); more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	remedy := "deletion is under way"
	if slices.ContainsFunc(children, func(m member) bool { return !m.terminating && !r.mayDelete(m, parent) }) {
		remedy = "delete the children to go on"
	}
	return ChildrenRemain, fmt.Sprintf("waiting for %s: %s; %s", subject, list, remedy)
}

package finalizer

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// dependencies are a Finalizer's relations and holds.
type dependencies[T Object] struct {
	parents  []parentSide[T] // The relations in which T is the child.
	children []childSide     // The relations in which T is the parent.
	holds    []*hold[T]
}

// bindDependencies runs when all options are known.
func (f *Finalizer[T]) bindDependencies() error {
	if err := f.bindHolds(); err != nil {
		return err
	}
	above := make([]ancestry, len(f.parents))
	for i, relation := range f.parents {
		above[i] = relation
	}
	for _, relation := range f.children {
		relation.setAbove(above)
	}
	return nil
}

// admitAll has the object, whose finalizer is stored, hold what it uses and be
// admitted by its parents.
func (p *pass[T]) admitAll(ctx context.Context) error {
	// Each part may come upon a newer copy, which the other has to see too.
	for {
		if err := p.acquire(ctx); err != nil {
			return err
		}
		acquired := p.obj.GetResourceVersion()
		if err := p.admit(ctx); err != nil || len(p.holds) == 0 || p.obj.GetResourceVersion() == acquired {
			return err
		}
	}
}

// endPass is called after each pass over a terminating object.
func (p *pass[T]) endPass(res Result) {
	// A pass that only paused for a list keeps the answers of earlier ones.
	if res.Stuck() || res.RequeueAfter == 0 {
		for _, relation := range p.children {
			relation.endPass(p.id, res.Stuck())
		}
	}
}

func (r *Relation[P, C]) wireParents(f *wiring.Finalizer[P]) {
	f.Children = append(f.Children, r.describe())
	f.Watches = append(f.Watches, wiring.Watch{Origin: r.children.Origin, Optional: r.link.Optional, Handler: r.Handler})
}

func (r *Relation[P, C]) wireChildren(f *wiring.Finalizer[C]) {
	f.Parents = append(f.Parents, r.describe())
	f.Watches = append(f.Watches,
		// The kind is optional, since a child says for itself that it is missing. A
		// tree of one kind shares its controller's informer.
		wiring.Watch{Origin: r.parents.Origin, Optional: true, MetadataOnly: !r.sameKind, Handler: r.ParentHandler},
		wiring.Watch{Origin: r.children.Origin, Handler: r.indexChildren})
}

// indexChildren lets ParentHandler find the children of a replaced parent. It does
// nothing if the parent's controller runs here: only the first handler to see an
// event enqueues the parent.
func (r *Relation[P, C]) indexChildren(func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if waitedOn := r.above.Load() != nil; waitedOn {
		return cache.ResourceEventHandlerFuncs{}
	}
	return r.Handler(func(types.NamespacedName) {})
}

func (r *Relation[P, C]) describe() wiring.Relation {
	return wiring.Relation{
		Parent: r.parents.Origin, Child: r.children.Origin,
		Annotation: r.link.Annotation, ParentFinalizer: r.link.ParentFinalizer,
		HasParent: func(child objects.Object) bool { return len(r.link.named(child.(C))) > 0 },
	}
}

package finalizer

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// allNeeds adds what the Finalizer and its relations need to what options asked for.
func (f *Finalizer[T]) allNeeds() seam.Needs[T] {
	needs := f.needs
	needs.Name, needs.Origin = f.names.current, f.calls.Origin
	needs.Watches = slices.Clone(needs.Watches)
	for _, relation := range f.parents {
		watches, half := relation.watchParents()
		needs.Watches, needs.Parents = append(needs.Watches, watches...), append(needs.Parents, half)
	}
	for _, relation := range f.children {
		watch, half := relation.watchChildren()
		needs.Watches, needs.Children = append(needs.Watches, watch), append(needs.Children, half)
	}
	needs.Watches = append(needs.Watches,
		seam.Watch{Origin: needs.Origin, Unfiltered: true, Handler: f.Handler},
		seam.Watch{Origin: needs.Origin, Handler: f.wakeForCleanup},
		seam.Watch{Origin: needs.Origin, Handler: f.wakeForRepair})
	if f.scope != nil { // A filter that repeats the scope would hide an object that left it and was then deleted.
		leftAndDue := func(obj T) bool { return f.isDue(obj) && !f.inScope(obj) }
		needs.Watches = append(needs.Watches, seam.Watch{Origin: needs.Origin, Unfiltered: true, Handler: wakeWhen(leftAndDue)})
	}
	return needs
}

func (f *Finalizer[T]) isDue(obj T) bool { return isTerminating(obj) && f.names.carriedBy(obj) }

// wakeForCleanup wakes an object when its cleanup falls due, or is to be skipped.
func (f *Finalizer[T]) wakeForCleanup(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	skipped := func(obj T) bool { return f.skip != nil && f.skip(objects.Copy(obj)) }
	return cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate(func(old, obj T) {
		if f.isDue(obj) && (!f.isDue(old) || old.GetUID() != obj.GetUID() || skipped(obj) && !skipped(old)) {
			enqueue(objects.Key(obj))
		}
	})}
}

// wakeForRepair wakes an object when its finalizer or an admission is changed or
// removed; storing them wakes nothing, and holds look after their own records. It
// also wakes a child whose owners change, since it may have to go on under another.
func (f *Finalizer[T]) wakeForRepair(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	return cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate(func(old, obj T) {
		edited := func(relation parentSide[T]) bool {
			was, admitted := old.GetAnnotations()[relation.annotation()]
			return admitted && was != obj.GetAnnotations()[relation.annotation()] ||
				!reflect.DeepEqual(old.GetOwnerReferences(), obj.GetOwnerReferences())
		}
		stripped := f.names.carriedBy(old) && !f.names.carriedBy(obj)
		if old.GetUID() == obj.GetUID() && (stripped || slices.ContainsFunc(f.parents, edited)) {
			enqueue(objects.Key(obj))
		}
	})}
}

func (r *Relation[P, C]) watchChildren() (seam.Watch, seam.Relation) {
	return seam.Watch{Origin: r.children.Origin, Optional: r.link.Optional, Handler: r.Handler}, r.half()
}

func (r *Relation[P, C]) watchParents() ([]seam.Watch, seam.Relation) {
	return []seam.Watch{
		// The kind is optional, since a child says for itself that it is missing. A
		// tree of one kind shares its controller's informer.
		{Origin: r.parents.Origin, Optional: true, MetadataOnly: !r.sameKind, Handler: r.ParentHandler},
		{Origin: r.children.Origin, Handler: r.indexChildren},
	}, r.half()
}

// indexChildren lets ParentHandler find the children of a replaced parent when the
// parents' Finalizer is elsewhere. Beside that one's Handler, it would steal wakes.
func (r *Relation[P, C]) indexChildren(func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if waitedOn := r.above.Load() != nil; waitedOn {
		return cache.ResourceEventHandlerFuncs{}
	}
	return r.Handler(func(types.NamespacedName) {})
}

func (r *Relation[P, C]) half() seam.Relation {
	return seam.Relation{
		Parent: r.parents.Origin, Child: r.children.Origin,
		Annotation: r.link.Annotation, ParentFinalizer: r.link.ParentFinalizer,
	}
}

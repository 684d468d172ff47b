package finalizer

import (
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
	needs.Watches, needs.Annotations = slices.Clone(needs.Watches), slices.Clone(needs.Annotations)
	for _, relation := range f.parents {
		watch, half := relation.watchParents()
		needs.Watches, needs.Parents = append(needs.Watches, watch), append(needs.Parents, half)
		needs.Annotations = append(needs.Annotations, half.Annotation)
	}
	for _, relation := range f.children {
		watch, half := relation.watchChildren()
		needs.Watches, needs.Children = append(needs.Watches, watch), append(needs.Children, half)
	}
	needs.Watches = append(needs.Watches,
		seam.Watch{Origin: needs.Origin, Unfiltered: true, Handler: f.Handler},
		seam.Watch{Origin: needs.Origin, Unfiltered: true, Handler: f.wakeForCleanup},
		seam.Watch{Origin: needs.Origin, Handler: f.wakeForRepair(needs.Annotations)})
	return needs
}

// wakeForCleanup wakes an object when its cleanup falls due, or is to be skipped.
func (f *Finalizer[T]) wakeForCleanup(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	due := func(obj T) bool { return isTerminating(obj) && f.names.carriedBy(obj) }
	skipped := func(obj T) bool { return f.skip != nil && f.skip(objects.Copy(obj)) }
	return cache.ResourceEventHandlerFuncs{
		AddFunc: onEvent(func(obj T) {
			if due(obj) {
				enqueue(objects.Key(obj))
			}
		}),
		UpdateFunc: onUpdate(func(old, obj T) {
			if due(obj) && (!due(old) || old.GetUID() != obj.GetUID() || skipped(obj) && !skipped(old)) {
				enqueue(objects.Key(obj))
			}
		}),
	}
}

// wakeForRepair wakes an object when something that the Finalizer stored on it is
// changed or removed. Storing it in the first place wakes nothing.
func (f *Finalizer[T]) wakeForRepair(annotations []string) func(func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	return func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		return cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate(func(old, obj T) {
			edited := func(key string) bool {
				was, stored := old.GetAnnotations()[key]
				return stored && was != obj.GetAnnotations()[key]
			}
			stripped := f.names.carriedBy(old) && !f.names.carriedBy(obj)
			if old.GetUID() == obj.GetUID() && (stripped || slices.ContainsFunc(annotations, edited)) {
				enqueue(objects.Key(obj))
			}
		})}
	}
}

func (r *Relation[P, C]) watchChildren() (seam.Watch, seam.Relation) {
	return seam.Watch{Origin: r.children.Origin, Optional: r.link.Optional, Handler: r.Handler}, r.half()
}

// The parents' kind is optional, since a child says for itself that it is missing.
// A tree of one kind shares its controller's informer.
func (r *Relation[P, C]) watchParents() (seam.Watch, seam.Relation) {
	return seam.Watch{Origin: r.parents.Origin, Optional: true, MetadataOnly: !r.sameKind, Handler: r.ParentHandler}, r.half()
}

func (r *Relation[P, C]) half() seam.Relation {
	return seam.Relation{
		Parent: r.parents.Origin, Child: r.children.Origin,
		Annotation: r.link.Annotation, ParentFinalizer: r.link.ParentFinalizer,
	}
}

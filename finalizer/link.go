package finalizer

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
)

// named returns the parents that child points at now, its controller first.
func (l Link[C]) named(child C) []ref {
	in := func(name string) types.NamespacedName {
		if l.ParentNamespace != nil {
			return types.NamespacedName{Namespace: l.ParentNamespace(child), Name: name}
		}
		return types.NamespacedName{Namespace: child.GetNamespace(), Name: name}
	}
	if l.ParentName != nil {
		if name := l.ParentName(child); name != "" {
			return []ref{{key: in(name)}}
		}
		return nil
	}
	var owners []ref
	for _, owner := range child.GetOwnerReferences() {
		if schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != l.Owner {
			continue
		}
		at := len(owners)
		if owner.Controller != nil && *owner.Controller {
			at = 0
		}
		owners = slices.Insert(owners, at, ref{in(owner.Name), owner.UID})
	}
	return owners
}

// recorded returns the parent that child was admitted under.
func (l Link[C]) recorded(child C) (ref, bool) {
	a, ok := record.Read(child, l.Annotation)
	return ref{types.NamespacedName{Namespace: a.ParentNamespace, Name: a.ParentName}, a.ParentUID}, ok
}

// parentOf returns the parent that holds what child may have taken.
func (l Link[C]) parentOf(child C) (ref, bool) {
	if parent, ok := l.recorded(child); ok {
		return parent, true
	}
	if named := l.named(child); len(named) > 0 {
		return named[0], true
	}
	return ref{}, false
}

// waiters returns every parent that must wait for child. The record outranks
// an edited reference, since the child still holds what it took.
func (l Link[C]) waiters(child C) []ref {
	named := l.named(child)
	parent, admitted := l.recorded(child)
	switch {
	case !admitted || l.orphaned(named) || slices.Contains(named, parent):
		return named
	case l.ParentName != nil:
		return []ref{parent}
	}
	return append(named, parent)
}

// changed reports whether an admitted child no longer points at its parent.
func (l Link[C]) changed(child C, parent ref) bool {
	named := l.named(child)
	return !l.orphaned(named) && !slices.ContainsFunc(named, func(r ref) bool { return r.pointsAt(parent) })
}

func (l Link[C]) orphaned(named []ref) bool { return l.ParentName == nil && len(named) == 0 }

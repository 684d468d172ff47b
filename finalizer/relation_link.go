package finalizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
)

// A Link describes how children of type C are tied to their parent. Set exactly
// one of ParentName and Owner.
type Link[C Object] struct {
	// Annotation is the key, such as "example.com/parent", under which a child
	// records its admission. It is stored on objects: give each relation of a
	// kind its own, and keep it. Its last part also names the relation's steps.
	Annotation string
	// ParentFinalizer is the name of the finalizer that waits for the children.
	// A child is admitted only under a parent that carries it.
	ParentFinalizer string
	// Policy is required.
	Policy Policy

	// ParentName ties children by a field. It returns "" for a child with no
	// parent in this relation, and must not change its argument.
	ParentName func(C) string
	// Owner ties children by their ownerReferences to this kind. A child whose
	// references are all stripped, as in orphaning, is a child no more. One with
	// several is admitted under, and releases to, its controller or else the first.
	Owner schema.GroupKind
	// ParentNamespace is needed only if a parent may be outside its child's
	// namespace, and returns "" for a cluster-scoped one. Children are then
	// listed in all namespaces.
	ParentNamespace func(C) string

	// Optional makes a child kind that the server does not know count as having
	// no objects, for a CRD that may be removed first. A mistyped version looks
	// the same, which is why this is not the default.
	Optional bool
}

func (l Link[C]) check() error {
	switch {
	case l.Policy < Block || l.Policy > DeleteAll:
		return errors.New("Link.Policy must be Block, DeleteOwned or DeleteAll")
	case (l.ParentName == nil) == (l.Owner.Kind == ""):
		return errors.New("exactly one of Link.ParentName and Link.Owner must be set")
	}
	if _, err := schema.ParseGroupVersion(l.Owner.Group + "/v1"); err != nil {
		return fmt.Errorf("Link.Owner.Group %q must not hold a version", l.Owner.Group)
	}
	return cmp.Or(checkNewName("Link.Annotation", l.Annotation), checkNewName("Link.ParentFinalizer", l.ParentFinalizer))
}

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

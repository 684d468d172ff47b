package finalizer

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Link describes how children of type C are tied to their parent. Set Policy,
// and exactly one of ParentName and Owner.
type Link[C Object] struct {
	// Annotation is the key, such as "example.com/parent", under which a child
	// records the parent that accepted it (see [Relation.Admit]). It is stored on
	// objects: give each relation of a kind its own, and keep it. Its last part
	// also names the relation's steps.
	//
	// Leave it empty if the children have no Finalizer of yours, as with Pods.
	Annotation string
	// ParentFinalizer is the name of the finalizer that waits for the children.
	// Only a parent that carries it accepts any. It is required with Annotation.
	ParentFinalizer string
	// Policy is required.
	Policy Policy

	// ParentName ties children by a field. It returns "" for a child with no
	// parent in this relation, and must not change its argument.
	ParentName func(C) string
	// Owner ties children by their ownerReferences to this kind. A child whose
	// references are all stripped, as in orphaning, is a child no more. One with
	// several is admitted under, and releases to, its controller or else the first,
	// and goes on under the next if that one is deleted and leaves it behind.
	Owner schema.GroupKind
	// ParentNamespace is needed only if a parent may be outside its child's
	// namespace, and returns "" for a cluster-scoped one. Children are then
	// listed in all namespaces.
	ParentNamespace func(C) string

	// Optional makes a child kind that the server does not know count as having
	// no objects, for a CRD that may be removed first. A mistyped version looks
	// the same, which is why this is not the default.
	Optional bool

	// Selector narrows the list of one parent's children by labels, by fields or
	// both, for children that live among many other objects. Fields must be ones
	// that the server can select by, such as a CRD's selectableFields.
	//
	//	Selector: func(parent metav1.Object) (labels.Set, fields.Set) {
	//		return labels.Set{"example.com/cluster": parent.GetName()}, nil
	//	},
	//
	// It must match every child. One that lacks the labels is not admitted. One
	// that stops matching later is waited for only through [Relation.Handler].
	// Labels that no object could carry, such as too long a name, are left out.
	Selector func(parent metav1.Object) (labels.Set, fields.Set)
	// Foreground deletes children with foreground propagation, so that the parent
	// also waits for what they own, such as the Pods of a StatefulSet. It needs the
	// garbage collector to run. A child with the finalizer "orphan" still orphans.
	Foreground bool
	// Reparent lets a child go on under another parent when its own goes.
	//
	// With Owner, a child that has another owner which is staying is neither
	// deleted nor waited for. The parent removes its ownerReference, as the garbage
	// collector would, which needs the verb patch on the children.
	//
	// With ParentName, the children of a parent that was deleted and created again
	// or restored are admitted under the new object, instead of [ParentReplaced].
	Reparent bool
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
	if l.Annotation == "" && l.ParentFinalizer == "" {
		return nil
	}
	if err := checkNewName("Link.ParentFinalizer", l.ParentFinalizer); err != nil || l.Annotation == "" {
		return err
	}
	return checkNewName("Link.Annotation", l.Annotation)
}

// inMetadata reports whether a child's metadata is enough to find its parents.
func (l Link[C]) inMetadata() bool { return l.ParentName == nil && l.ParentNamespace == nil }

// handsOver reports whether a child with another owner is left to that one.
func (l Link[C]) handsOver() bool { return l.Reparent && l.ParentName == nil }

// named returns the parents that child points at now, its controller first.
func (l Link[C]) named(child C) []ref {
	namespace := func() string {
		if l.ParentNamespace != nil {
			return l.ParentNamespace(child)
		}
		return child.GetNamespace()
	}
	if l.ParentName != nil {
		if name := l.ParentName(child); name != "" {
			return []ref{{key: types.NamespacedName{Namespace: namespace(), Name: name}}}
		}
		return nil
	}
	if !slices.ContainsFunc(child.GetOwnerReferences(), l.isOwner) {
		return nil // ParentNamespace need not cope with an object that has no parent.
	}
	return l.owners(child, namespace())
}

func (l Link[C]) isOwner(owner metav1.OwnerReference) bool {
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == l.Owner
}

func (l Link[C]) owners(child metav1.Object, namespace string) (owners []ref) {
	for _, owner := range child.GetOwnerReferences() {
		if !l.isOwner(owner) {
			continue
		}
		at := len(owners)
		if ptr.Deref(owner.Controller, false) {
			at = 0
		}
		owners = slices.Insert(owners, at, ref{types.NamespacedName{Namespace: namespace, Name: owner.Name}, owner.UID})
	}
	return owners
}

// recorded returns the parent that child was admitted under.
func (l Link[C]) recorded(child metav1.Object) (ref, bool) {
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

// member returns child as its parents see it, given those that it names.
func (l Link[C]) member(child metav1.Object, named []ref) member {
	m := member{
		ref: refTo(child), resourceVersion: child.GetResourceVersion(), terminating: isTerminating(child),
		named: named, propagation: metav1.DeletePropagationBackground,
	}
	for _, owner := range child.GetOwnerReferences() {
		m.owners = append(m.owners, owner.UID)
	}
	switch {
	case hasFinalizer(child, metav1.FinalizerOrphanDependents):
		m.propagation = metav1.DeletePropagationOrphan
	case hasFinalizer(child, metav1.FinalizerDeleteDependents):
		m.propagation = metav1.DeletePropagationForeground
	}

	// The record outranks an edited reference, since the child still holds what it took.
	parent, admitted := l.recorded(child)
	switch controller := metav1.GetControllerOfNoCopy(child); {
	case !admitted:
	case m.names(parent):
		m.recorded = parent
	case l.ParentName != nil:
		m.recorded, m.named = parent, nil // It is refused under the new one, and so took nothing there.
	case controller != nil && l.isOwner(*controller):
		// Without a new controller, this is how the garbage collector leaves a child behind.
		m.recorded = parent
	}
	return m
}

// A selector is what Link.Selector gave for one parent.
type selector struct {
	labels labels.Set
	fields fields.Set
}

func (l Link[C]) selectorFor(parent Object) (s selector) {
	if l.Selector == nil {
		return s
	}
	s.labels, s.fields = l.Selector(objects.Copy(parent))
	// The server would refuse the list, and so hold the parent for good.
	if _, err := labels.ValidatedSelectorFromSet(s.labels); err != nil {
		s.labels = nil
	}
	return s
}

func (s selector) empty() bool { return len(s.labels)+len(s.fields) == 0 }

func (s selector) listOptions() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: s.labels.String(), FieldSelector: s.fields.AsSelector().String()}
}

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

// A Policy says what a terminating parent does about its children. There is no
// default, since each choice can surprise.
type Policy int

const (
	// Block deletes nothing. The parent stays until someone else has deleted
	// its children; the garbage collector will not, in a background deletion.
	Block Policy = iota + 1
	// DeleteOwned deletes the children that have an ownerReference to the
	// parent, and waits for the rest. It honours orphaning. As with the garbage
	// collector, a child with another owner that is staying is not deleted: it
	// loses its ownerReference to the parent, which needs the verb patch.
	DeleteOwned
	// DeleteAll deletes every child that names the parent. It cannot honour
	// orphaning for children tied by a field: once the garbage collector has
	// stripped their ownerReferences, nothing shows that the user asked for it.
	// With Link.Owner it is the same as DeleteOwned.
	DeleteAll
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
	// namespace, as when one of the two is cluster-scoped. It returns the parent's
	// namespace, or "" if that has none. Children are then listed in all namespaces.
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
	// With Owner and Block, a child that has another owner which is staying is not
	// waited for, and loses its ownerReference to the parent as under DeleteOwned.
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

// named returns the parents that obj points at now, its controller first. obj is
// of type C, unless neither ParentName nor ParentNamespace is set.
func (l Link[C]) named(obj Object) (parents []ref) {
	if l.ParentName != nil {
		if name := l.ParentName(obj.(C)); name != "" {
			parents = []ref{{key: types.NamespacedName{Name: name}}}
		}
	}
	for _, owner := range obj.GetOwnerReferences() {
		if l.isOwner(owner) {
			at := len(parents)
			if ptr.Deref(owner.Controller, false) {
				at = 0
			}
			parents = slices.Insert(parents, at, ref{types.NamespacedName{Name: owner.Name}, owner.UID})
		}
	}
	for i := range parents { // ParentNamespace need not cope with an object that has no parent.
		parents[i].key.Namespace = obj.GetNamespace()
		if l.ParentNamespace != nil {
			parents[i].key.Namespace = l.ParentNamespace(obj.(C))
		}
	}
	return parents
}

func (l Link[C]) isOwner(owner metav1.OwnerReference) bool {
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() == l.Owner
}

// recorded returns the parent that obj was admitted under. The object's owner can write
// any record, so one counts as none if no admission under this Link could have stored it.
func (l Link[C]) recorded(obj Object) (ref, bool) {
	a, ok := record.Read(obj, l.Annotation)
	if !ok || a.ParentUID == "" && a.UID != "" || l.ParentNamespace == nil && a.ParentNamespace != obj.GetNamespace() {
		return ref{}, false
	}
	return ref{types.NamespacedName{Namespace: a.ParentNamespace, Name: a.ParentName}, a.ParentUID}, true
}

// selectorFor returns the labels and fields by which a parent's children are listed.
func (l Link[C]) selectorFor(parent Object) (byLabel labels.Set, byField fields.Set) {
	if l.Selector != nil {
		byLabel, byField = l.Selector(objects.Copy(parent))
	}
	// The server would refuse the list, and so hold the parent for good.
	if _, err := labels.ValidatedSelectorFromSet(byLabel); err != nil {
		byLabel = nil
	}
	return byLabel, byField
}

func anyPointsAt(refs []ref, target ref) bool {
	return slices.ContainsFunc(refs, func(r ref) bool { return r.pointsAt(target) })
}

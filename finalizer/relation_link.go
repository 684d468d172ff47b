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
	// Block deletes nothing. The parent waits until someone else has deleted its
	// children. In a background deletion, the garbage collector will not do that.
	Block Policy = iota + 1
	// DeleteOwned deletes the children that have an ownerReference to the parent, and
	// waits for the rest. It honours orphaning. Like the garbage collector, it keeps a
	// child that has another owner which is not being deleted. That child loses its
	// ownerReference to the parent, which needs the verb patch.
	DeleteOwned
	// DeleteAll deletes every child that names the parent. With Link.Owner it is the same
	// as DeleteOwned. With Link.ParentName it cannot honour orphaning: once the garbage
	// collector has removed the ownerReferences, nothing shows that the user asked for it.
	DeleteAll
)

// A Link describes how children of type C are tied to their parent. Set Policy,
// and exactly one of ParentName and Owner.
type Link[C Object] struct {
	// Annotation is the key, such as "example.com/parent", under which a child records
	// the parent that admitted it: see [Relation.Admit]. Give each relation of a kind its
	// own key. It is stored on objects, so do not change it later. The part after the
	// slash also names the relation's steps.
	//
	// Leave it empty if the children have no Finalizer of yours, as with Pods. The parent
	// then waits for the children that exist when it lists them, and nothing stops later ones.
	Annotation string
	// ParentFinalizer is the name of the finalizer that waits for the children. Only a
	// parent that has it admits children. It is required if Annotation is set.
	ParentFinalizer string
	// Policy is required.
	Policy Policy

	// ParentName ties children by a field. It returns "" for a child with no
	// parent in this relation, and must not change its argument.
	ParentName func(C) string
	// Owner ties children by their ownerReferences to this kind. An object that loses
	// all of those references, as in orphaning, is no longer a child.
	//
	// A child with several such owners is admitted under its controller, or else under
	// the first. If that owner is deleted and the child is kept, the child is admitted
	// under the next.
	Owner schema.GroupKind
	// ParentNamespace is needed only if a parent may be outside its child's namespace,
	// as when one of the two is cluster-scoped. It returns the parent's namespace, or ""
	// if the parent has none. Children are then listed in all namespaces.
	ParentNamespace func(C) string

	// Optional makes a child kind that the server does not know count as having no
	// objects. Set it for a CRD that may be removed before the parents are. It is not the
	// default, because a mistyped version looks the same.
	Optional bool

	// Selector narrows the list of one parent's children by labels, by fields or by
	// both. Use it if the children are few among many objects of their kind. The fields
	// must be ones that the server can select by, such as a CRD's selectableFields.
	//
	//	Selector: func(parent metav1.Object) (labels.Set, fields.Set) {
	//		return labels.Set{"example.com/cluster": parent.GetName()}, nil
	//	},
	//
	// It must match every child. A child that lacks the labels is not admitted. The fields
	// are not checked, so select by the field that ParentName reads. If a child stops
	// matching later, only [Relation.Handler] makes the parent wait for it. If the labels
	// are invalid, as with too long a name, the list does not select by labels.
	Selector func(parent metav1.Object) (labels.Set, fields.Set)
	// Foreground deletes children with foreground propagation. The parent then also waits
	// for what the children own with blockOwnerDeletion, such as the Pods of a StatefulSet.
	// It needs a running garbage collector. A child with the finalizer "orphan" still orphans.
	Foreground bool
	// Reparent lets a child move to another parent when its own is deleted.
	//
	// With Owner and Block, the parent does not wait for a child that has another owner
	// which is not being deleted. That child loses its ownerReference, as under DeleteOwned.
	//
	// With ParentName, it is for a parent that was deleted and then created again or
	// restored. Its children are admitted under the new object, and do not wait with
	// [ParentReplaced].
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
		return fmt.Errorf("Link.Owner.Group %q must not contain a version", l.Owner.Group)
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

// recorded returns the parent that obj was admitted under. The object's owner can forge
// a record, so a record is ignored if no admission under this Link could have stored it.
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
	// The server would refuse a list with invalid labels, which would block the parent forever.
	if _, err := labels.ValidatedSelectorFromSet(byLabel); err != nil {
		byLabel = nil
	}
	return byLabel, byField
}

func anyPointsAt(refs []ref, target ref) bool {
	return slices.ContainsFunc(refs, func(r ref) bool { return r.pointsAt(target) })
}

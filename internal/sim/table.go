package sim

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// A table is a kind without its Go type. Its methods need the server's lock.
// A stored object is never changed, so history, lists and caches can share it.
type table struct {
	*Server
	gvk           schema.GroupVersionKind
	resource      schema.GroupResource
	clusterScoped bool
	blank         func() Object
	rows          []row   // In order of key.
	snapshots     [][]row // What each continue token has left to give.
}

type row struct {
	key types.NamespacedName
	obj Object
}

// uidPrefix marks the UIDs that a server has issued.
const uidPrefix = "uid-"

func compareKeys(a, b types.NamespacedName) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

func (t *table) find(key types.NamespacedName) (at int, found bool) {
	if t.clusterScoped {
		key.Namespace = ""
	}
	return slices.BinarySearchFunc(t.rows, key, func(r row, key types.NamespacedName) int { return compareKeys(r.key, key) })
}

func (t *table) get(key types.NamespacedName) (Object, error) {
	at, found := t.find(key)
	if !found {
		return nil, apierrors.NewNotFound(t.resource, key.Name)
	}
	return t.rows[at].obj, nil
}

// getFor returns what an update would replace. The update's UID is a precondition.
func (t *table) getFor(update Object) (Object, error) {
	old, err := t.get(objects.Key(update))
	if uid := update.GetUID(); err == nil && uid != "" {
		err = t.checkPreconditions(old, &metav1.Preconditions{UID: &uid})
	}
	return old, err
}

func (t *table) checkPreconditions(obj Object, want *metav1.Preconditions) error {
	var problem error
	switch {
	case want == nil:
		return nil
	case want.UID != nil && *want.UID != obj.GetUID():
		problem = fmt.Errorf("the precondition has the UID %q, and the object %q", *want.UID, obj.GetUID())
	case want.ResourceVersion != nil && *want.ResourceVersion != obj.GetResourceVersion():
		problem = fmt.Errorf("the precondition has the version %q, and the object %q", *want.ResourceVersion, obj.GetResourceVersion())
	default:
		return nil
	}
	return apierrors.NewConflict(t.resource, obj.GetName(), problem)
}

// isCustom tells a kind that behaves like a custom resource from one like a ConfigMap.
func (t *table) isCustom() bool { return t.gvk.Group != "" }

func (t *table) create(obj Object) (Object, error) {
	if t.clusterScoped {
		obj.SetNamespace("")
	}
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		obj.SetName(obj.GetGenerateName() + t.nextVersion())
	}
	if err := t.validate(nil, obj); err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Message: "a new object must have no resourceVersion",
		}}
	}
	if _, found := t.find(objects.Key(obj)); found {
		return nil, apierrors.NewAlreadyExists(t.resource, obj.GetName())
	}
	obj = withStatusOf(obj, t.blank())
	obj.SetUID(types.UID(uidPrefix + t.nextVersion()))
	obj.SetCreationTimestamp(t.timestamp())
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	obj.SetGeneration(0)
	if t.isCustom() {
		obj.SetGeneration(1)
	}
	dropEmpty(obj)
	t.store(nil, obj)
	return obj, nil
}

// update takes ownership of next.
func (t *table) update(old, next Object) (Object, error) {
	switch version := next.GetResourceVersion(); {
	case version == "" && t.isCustom():
		return nil, apierrors.NewInvalid(t.gvk.GroupKind(), old.GetName(),
			field.ErrorList{field.Invalid(metadataPath.Child("resourceVersion"), version, "an update needs one")})
	case version != "" && version != old.GetResourceVersion():
		return nil, apierrors.NewConflict(t.resource, old.GetName(), errors.New("the object has changed since it was read"))
	}
	if t.clusterScoped {
		next.SetNamespace("")
	}
	if objects.Key(next) != objects.Key(old) {
		return nil, apierrors.NewBadRequest("the name and namespace of an object cannot change")
	}
	next.SetUID(cmp.Or(next.GetUID(), old.GetUID()))
	next.SetResourceVersion(old.GetResourceVersion())
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	next.SetGeneration(old.GetGeneration())
	if terminating(old) {
		next.SetDeletionTimestamp(old.GetDeletionTimestamp())
		next.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
	dropEmpty(next)
	if err := t.validate(old, next); err != nil {
		return nil, err
	}
	sameSpec := agree(old, next, specPart)
	if !sameSpec && t.isCustom() {
		next.SetGeneration(old.GetGeneration() + 1)
	}
	switch {
	case terminating(old) && len(next.GetFinalizers()) == 0:
		// The write is never stored: its reply has the old version, and the
		// watch reports the old state.
		t.remove(old)
	case !sameSpec || !sameMetadataAndStatus(old, next):
		t.store(old, next)
	}
	return next, nil
}

func (t *table) updateStatus(old, source Object) (Object, error) {
	if !hasStatus(old) {
		return nil, apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
	}
	next := withStatusOf(objects.Copy(old), source)
	next.SetResourceVersion(source.GetResourceVersion())
	return t.update(old, next)
}

func (t *table) delete(key types.NamespacedName, opts metav1.DeleteOptions) error {
	policy := ptr.Deref(opts.PropagationPolicy, "")
	marker, known := policyFinalizers[policy]
	if opts.PropagationPolicy != nil && !known {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "DeleteOptions"}, "",
			field.ErrorList{field.Invalid(field.NewPath("propagationPolicy"), policy, "must be Background, Foreground or Orphan")})
	}
	old, err := t.get(key)
	if err != nil {
		return err
	}
	if err := t.checkPreconditions(old, opts.Preconditions); err != nil || len(opts.DryRun) > 0 {
		return err
	}

	finalizers := slices.Clone(old.GetFinalizers())
	if known {
		finalizers = slices.DeleteFunc(finalizers, func(name string) bool {
			return name != marker && (name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents)
		})
		if marker != "" && !slices.Contains(finalizers, marker) {
			finalizers = append(finalizers, marker)
		}
	}
	if len(finalizers) == 0 {
		// When the policy takes away the last finalizer, the real server goes on to
		// compare the precondition with an empty version.
		if len(old.GetFinalizers()) > 0 && opts.Preconditions != nil && opts.Preconditions.ResourceVersion != nil {
			return t.checkPreconditions(old, &metav1.Preconditions{ResourceVersion: ptr.To("")})
		}
		t.remove(old)
		return nil
	}
	if terminating(old) && slices.Equal(finalizers, old.GetFinalizers()) {
		return nil
	}
	next := objects.Copy(old)
	next.SetFinalizers(finalizers)
	if !terminating(old) {
		next.SetDeletionTimestamp(ptr.To(t.timestamp()))
		next.SetDeletionGracePeriodSeconds(ptr.To[int64](0))
		if t.isCustom() {
			next.SetGeneration(old.GetGeneration() + 1)
		}
	}
	t.store(old, next)
	return nil
}

var policyFinalizers = map[metav1.DeletionPropagation]string{
	metav1.DeletePropagationBackground: "",
	metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
	metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
}

func (t *table) store(old, next Object) {
	next.SetResourceVersion(t.nextVersion())
	key := objects.Key(next)
	change := Change{Type: watch.Modified, Group: t.gvk.Group, Kind: t.gvk.Kind, Object: next, Old: old, table: t}
	if at, found := t.find(key); found {
		t.rows[at].obj = next
	} else {
		t.rows = slices.Insert(t.rows, at, row{key, next})
		change.Type = watch.Added
	}
	t.history = append(t.history, change)
}

func (t *table) remove(old Object) {
	at, _ := t.find(objects.Key(old))
	t.rows = slices.Delete(t.rows, at, at+1)
	last := objects.Copy(old)
	last.SetResourceVersion(t.nextVersion())
	t.history = append(t.history, Change{Type: watch.Deleted, Group: t.gvk.Group, Kind: t.gvk.Kind, Object: last, Old: old, table: t})
}

func terminating(obj Object) bool { return obj.GetDeletionTimestamp() != nil }

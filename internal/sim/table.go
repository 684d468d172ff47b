package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/api/validation/path"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// A table is a kind without its Go type. Its methods need the server's lock.
// A stored object is never changed, so the history, lists and caches can share it.
type table struct {
	*Server
	gvk           schema.GroupVersionKind
	resource      schema.GroupResource
	clusterScoped bool
	blank         func() Object
	rows          []row            // In order of key.
	laterPages    map[string][]row // The rest of a list, for each continue token.
}

type row struct {
	key types.NamespacedName
	obj Object
}

// uidPrefix marks the UIDs that a server has issued.
const uidPrefix = "uid-"

func compareKeys(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func (t *table) find(key types.NamespacedName) (at int, found bool) {
	if t.clusterScoped {
		key.Namespace = ""
	}
	return slices.BinarySearchFunc(t.rows, key, func(r row, key types.NamespacedName) int { return compareKeys(r.key, key) })
}

// isCustom reports whether the kind behaves like a custom resource, and not like a ConfigMap.
func (t *table) isCustom() bool { return t.gvk.Group != "" }

func (t *table) create(obj Object) (Object, error) {
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		obj.SetName(obj.GetGenerateName() + t.nextVersion())
	}
	obj.SetGeneration(0)
	if err := t.normalize(obj, nil); err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Code: http.StatusInternalServerError, Message: "a new object must have no resourceVersion"}}
	}
	if _, found := t.find(objects.Key(obj)); found {
		return nil, apierrors.NewAlreadyExists(t.resource, obj.GetName())
	}
	copyStatus(obj, t.blank())
	obj.SetUID(types.UID(uidPrefix + t.nextVersion()))
	obj.SetCreationTimestamp(t.timestamp())
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	t.raiseGeneration(obj)
	t.store(nil, obj)
	return obj, nil
}

// updatePart takes from source either the status or all the rest.
func (t *table) updatePart(old, source Object, subresources []string) (Object, error) {
	if len(subresources) == 0 {
		copyStatus(source, old)
		return t.update(old, source)
	}
	next := objects.Copy(old)
	if !slices.Equal(subresources, []string{"status"}) || !copyStatus(next, source) {
		return nil, statusError(http.StatusNotFound, "")
	}
	next.SetResourceVersion(source.GetResourceVersion())
	return t.update(old, next)
}

// update may change and keep next.
func (t *table) update(old, next Object) (Object, error) {
	switch version := next.GetResourceVersion(); {
	case version != "" && version != old.GetResourceVersion():
		return nil, t.conflict(old, "resource version")
	case !t.isCustom(): // A custom resource without a version fails validation.
		next.SetResourceVersion(old.GetResourceVersion())
	}
	copyField(next, old, "TypeMeta", "kind")
	next.SetUID(cmp.Or(next.GetUID(), old.GetUID()))
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	next.SetGeneration(old.GetGeneration())
	if terminating(old) {
		next.SetDeletionTimestamp(old.GetDeletionTimestamp())
		next.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
	if next.GetName() != old.GetName() {
		return nil, apierrors.NewBadRequest("the name of an object cannot change")
	}
	if err := t.normalize(next, old); err != nil {
		return nil, err
	}
	if !sameSpec(old, next) {
		t.raiseGeneration(next)
	}
	switch {
	case terminating(old) && len(next.GetFinalizers()) == 0:
		// The write is never stored: its reply has the old version, and the
		// watch reports the old state.
		t.remove(old)
	case !same(old, next):
		t.store(old, next)
	}
	return next, nil
}

var metadataPath = field.NewPath("metadata")

// normalize drops what the server would not store of obj's metadata, and validates
// the rest as the real server does. old is nil for a new object.
func (t *table) normalize(obj, old Object) error {
	if t.clusterScoped {
		obj.SetNamespace("")
	}
	dropEmpty(obj)
	problems := validation.ValidateObjectMetaAccessor(obj, obj.GetNamespace() != "", path.ValidatePathSegmentName, metadataPath)
	if old != nil {
		problems = append(problems, validation.ValidateObjectMetaAccessorUpdate(obj, old, metadataPath)...)
	}
	for i, name := range obj.GetFinalizers() {
		if !t.isCustom() && !strings.Contains(name, "/") && name != "kubernetes" && !IsCollectorFinalizer(name) {
			problems = append(problems, field.Invalid(metadataPath.Child("finalizers").Index(i), name, "on a built-in kind, a finalizer needs a domain prefix"))
		}
	}
	if len(problems) > 0 {
		return apierrors.NewInvalid(t.gvk.GroupKind(), obj.GetName(), problems)
	}
	return nil
}

func (t *table) raiseGeneration(obj Object) {
	if t.isCustom() {
		obj.SetGeneration(obj.GetGeneration() + 1)
	}
}

// policyFinalizers has the finalizer that a delete with each propagation policy adds.
var policyFinalizers = map[metav1.DeletionPropagation]string{
	metav1.DeletePropagationBackground: "",
	metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
	metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
}

// IsCollectorFinalizer reports whether a finalizer is one that the garbage collector removes.
func IsCollectorFinalizer(name string) bool {
	return name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
}

func (t *table) delete(old Object, opts metav1.DeleteOptions) error {
	finalizers := slices.Clone(old.GetFinalizers())
	if opts.PropagationPolicy != nil {
		added, known := policyFinalizers[*opts.PropagationPolicy]
		if !known {
			return statusError(http.StatusUnprocessableEntity, "propagationPolicy must be Background, Foreground or Orphan")
		}
		finalizers = slices.DeleteFunc(finalizers, func(name string) bool { return name != added && IsCollectorFinalizer(name) })
		if added != "" && !slices.Contains(finalizers, added) {
			finalizers = append(finalizers, added)
		}
	}
	// If the policy removes the last finalizer, the real server goes on to compare
	// the precondition with an empty version.
	losesLast := len(finalizers) == 0 && len(old.GetFinalizers()) > 0
	switch want := ptr.Deref(opts.Preconditions, metav1.Preconditions{}); {
	case want.UID != nil && *want.UID != old.GetUID():
		return t.conflict(old, "UID")
	case want.ResourceVersion != nil && (*want.ResourceVersion != old.GetResourceVersion() || losesLast):
		return t.conflict(old, "resource version")
	case len(opts.DryRun) > 0:
	case len(finalizers) == 0:
		t.remove(old)
	case !terminating(old) || !slices.Equal(finalizers, old.GetFinalizers()):
		next := objects.Copy(old)
		next.SetFinalizers(finalizers)
		if !terminating(old) {
			next.SetDeletionTimestamp(ptr.To(t.timestamp()))
			next.SetDeletionGracePeriodSeconds(ptr.To[int64](0))
			t.raiseGeneration(next)
		}
		t.store(old, next)
	}
	return nil
}

func (t *table) store(old, next Object) {
	key := objects.Key(next)
	if at, found := t.find(key); found {
		t.rows[at].obj = next
		t.record(watch.Modified, old, next)
	} else {
		t.rows = slices.Insert(t.rows, at, row{key, next})
		t.record(watch.Added, nil, next)
	}
}

func (t *table) remove(old Object) {
	at, _ := t.find(objects.Key(old))
	t.rows = slices.Delete(t.rows, at, at+1)
	t.record(watch.Deleted, old, objects.Copy(old))
}

// record gives next its resource version.
func (t *table) record(event watch.EventType, old, next Object) {
	next.SetResourceVersion(t.nextVersion())
	t.history = append(t.history, Change{event, t.gvk.GroupKind(), next, old})
}

func (t *table) conflict(stored Object, what string) error {
	return apierrors.NewConflict(t.resource, stored.GetName(), fmt.Errorf("the request has another %s than the stored object", what))
}

// statusError returns an error that names no object.
func statusError(code int, message string) error {
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Message = cmp.Or(message, err.ErrStatus.Message)
	return err
}

func terminating(obj Object) bool { return obj.GetDeletionTimestamp() != nil }

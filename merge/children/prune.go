package children

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// deleteUnwanted deletes the unwanted children of sample's kind. It lists them in each
// call, so a crash cannot make it forget one.
func (s *Set) deleteUnwanted(ctx context.Context, owner, sample client.Object, keep map[identity]bool) error {
	kind, err := s.client.GroupVersionKindFor(sample)
	if err != nil {
		return err
	}
	listKind := kind.GroupVersion().WithKind(kind.Kind + "List")
	list, err := s.client.Scheme().New(listKind)
	switch sample.(type) { // A list in another form than the sample's would start a second informer.
	case *unstructured.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	}
	if list == nil {
		return err
	}
	list.GetObjectKind().SetGroupVersionKind(listKind)
	err = s.client.List(ctx, list.(client.ObjectList), client.InNamespace(owner.GetNamespace()), client.UnsafeDisableDeepCopy)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil // The kind is not installed, or no longer is, so it has no objects.
	}
	if err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	for _, item := range items {
		if c := (child{item.(client.Object), kind}); s.mayDelete(owner, c) && !keep[c.identity()] {
			err = errors.Join(err, c.describe(s.delete(ctx, owner, c)))
		}
	}
	return err
}

func (s *Set) mayDelete(owner, object client.Object) bool {
	return isControlledBy(object, owner) && s.wrote(object) && object.GetDeletionTimestamp() == nil
}

// delete deletes c only in a version that mayDelete has accepted.
func (s *Set) delete(ctx context.Context, owner client.Object, c child) error {
	// If the owner has a newer spec, that may want the child, and its event starts another
	// reconcile. If the owner is being deleted with --cascade=orphan, its children must stay.
	current, err := s.readOwner(ctx, owner)
	if err != nil || current != nil && (hasNewerSpec(current, owner) || slices.Contains(current.GetFinalizers(), metav1.FinalizerOrphanDependents)) {
		return err
	}
	return s.retry(ctx, c, c.Object, func(live client.Object) error {
		if !s.mayDelete(owner, live) || live.GetUID() != c.GetUID() {
			return nil
		}
		// Without a propagation policy, a Job would leave its pods behind.
		err := s.client.Delete(ctx, c.empty(), client.PropagationPolicy(metav1.DeletePropagationBackground),
			client.Preconditions{UID: ptr.To(live.GetUID()), ResourceVersion: ptr.To(live.GetResourceVersion())})
		if err == nil {
			c.log(ctx, "Deleted a child")
		}
		return client.IgnoreNotFound(err)
	})
}

// hasNewerSpec reports whether the stored owner may want other children than the caller's copy.
func hasNewerSpec(stored, owner client.Object) bool {
	if stored.GetGeneration() > 0 {
		return stored.GetGeneration() > owner.GetGeneration()
	}
	// Kinds like Secret, Service and Namespace have no generation.
	return exists(owner) && stored.GetResourceVersion() != owner.GetResourceVersion() && !reflect.DeepEqual(specOf(stored), specOf(owner))
}

// specOf returns an object's labels and annotations, and its fields outside metadata and status.
func specOf(object client.Object) []any {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(object) // The object was read from the server.
	fields = maps.Clone(fields)
	for _, name := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(fields, name)
	}
	return []any{fields, object.GetLabels(), object.GetAnnotations()}
}

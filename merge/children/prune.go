package children

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// deleteUnwanted finds the unwanted children anew in each call, so a crash forgets none.
func (s *Set) deleteUnwanted(ctx context.Context, owner client.Object, keep map[identity]bool) (failed failures) {
	for _, sample := range s.prune {
		unwanted, err := s.listUnwanted(ctx, owner, sample, keep)
		if err != nil {
			failed = append(failed, failure{"listing the children to delete", err})
		}
		for _, c := range unwanted {
			if err := s.delete(ctx, owner, c); err != nil {
				failed = append(failed, c.failure(failure{"deleting it", err}))
			}
		}
	}
	return failed
}

func (s *Set) listUnwanted(ctx context.Context, owner, sample client.Object, keep map[identity]bool) (unwanted []child, err error) {
	kind, err := s.client.GroupVersionKindFor(sample)
	if err != nil {
		return nil, err
	}
	listKind := kind.GroupVersion().WithKind(kind.Kind + "List")
	var list runtime.Object
	switch sample.(type) { // The same form as the sample's is served by the same informer.
	case *unstructured.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	default:
		if list, err = s.client.Scheme().New(listKind); err != nil {
			return nil, err
		}
	}
	list.GetObjectKind().SetGroupVersionKind(listKind)
	err = s.client.List(ctx, list.(client.ObjectList), client.InNamespace(owner.GetNamespace()), client.UnsafeDisableDeepCopy)
	if meta.IsNoMatchError(err) {
		return nil, nil // The kind is not installed, so it has no objects.
	} else if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		if c := (child{item.(client.Object), kind}); s.mayDelete(owner, c) && !keep[c.identity()] {
			unwanted = append(unwanted, c)
		}
		return nil
	})
	return unwanted, err
}

func (s *Set) mayDelete(owner, object client.Object) bool {
	return isControlledBy(object, owner) && s.wrote(object) && object.GetDeletionTimestamp() == nil
}

// delete removes c only in the version that was judged. After a conflict it judges the
// newer one. If that keeps changing, its next event brings another reconcile.
func (s *Set) delete(ctx context.Context, owner client.Object, c child) error {
	// A newer spec may want the child, and its event brings another reconcile. The
	// garbage collector sees to the children of an owner that asks to orphan them.
	current, err := s.readOwner(ctx, owner)
	if err != nil || current != nil && (current.GetGeneration() > owner.GetGeneration() || slices.Contains(current.GetFinalizers(), metav1.FinalizerOrphanDependents)) {
		return err
	}
	judged := c.Object
	for attempt := 0; attempt < maxAttempts && err == nil && s.mayDelete(owner, judged) && judged.GetUID() == c.GetUID(); attempt++ {
		// Without a policy, a Job would leave its pods behind.
		err = s.client.Delete(ctx, c.empty(), client.PropagationPolicy(metav1.DeletePropagationBackground),
			client.Preconditions{UID: ptr.To(judged.GetUID()), ResourceVersion: ptr.To(judged.GetResourceVersion())})
		if err == nil {
			log.FromContext(ctx).Info("Deleted a child", "kind", c.kind.Kind, "child", objects.Key(c))
		}
		if !apierrors.IsConflict(err) {
			break
		}
		judged, err = s.read(ctx, c)
	}
	return client.IgnoreNotFound(err)
}

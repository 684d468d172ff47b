package crashtest

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

// collect deletes the objects whose owners or namespace are gone, since envtest has no
// controllers to do so, and reports whether there were any.
func (s *server) collect(objects []object) (found bool) {
	for _, obj := range objects {
		if obj.GetDeletionTimestamp() == nil && s.isGarbage(obj, objects) {
			options := inBackground()
			options.Preconditions = &metav1.Preconditions{ResourceVersion: ptr.To(obj.GetResourceVersion())}
			err := s.resource(obj.ref).Delete(s.ctx, obj.name, options)
			found = found || ignoreNotFound(err) == nil || apierrors.IsConflict(err)
		}
	}
	return found
}

// isGarbage reports whether Kubernetes would delete obj. An owner that is not among known is read from the server.
func (s *server) isGarbage(obj object, known []object) bool {
	namespace := namespaceObject(obj.namespace).ref
	if slices.ContainsFunc(known, func(o object) bool { return o.ref == namespace && o.GetDeletionTimestamp() != nil }) {
		return true
	}
	owners := obj.GetOwnerReferences()
	return len(owners) > 0 && !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		// The garbage collector keeps an object whose owner it cannot look up. That is so for an
		// unknown kind, and for a namespaced owner of a cluster-scoped object.
		at, err := s.locate(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind), obj.namespace, owner.Name)
		keeps := func(o object) bool { return o.GetUID() == owner.UID && at.same(o.ref) && keepsDependents(o) }
		if err != nil || slices.ContainsFunc(known, keeps) {
			return true
		}
		stored, err := s.read(at)
		return err != nil || slices.ContainsFunc(stored, keeps)
	})
}

// keepsDependents is false for an owner that is deleted in the foreground, or waits only for Kubernetes' own finalizers.
func keepsDependents(owner object) bool {
	finalizers := owner.GetFinalizers()
	return owner.GetDeletionTimestamp() == nil || !slices.Contains(finalizers, metav1.FinalizerDeleteDependents) &&
		(slices.Contains(finalizers, metav1.FinalizerOrphanDependents) || slices.ContainsFunc(finalizers, custom))
}

// custom is false for the finalizers that the API server adds, which nothing removes on envtest.
func custom(finalizer string) bool {
	return finalizer != "orphan" && finalizer != "foregroundDeletion" && !strings.HasPrefix(finalizer, "kubernetes.io/")
}

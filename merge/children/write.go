package children

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/merge"
)

// maxAttempts bounds the writes of one object that lose to other writers.
const maxAttempts = 5

// write creates or patches c, and returns it as it is stored. The cache is trusted
// to say that there is nothing to do, since its next event brings another reconcile.
func (s *Set) write(ctx context.Context, owner client.Object, c child) (client.Object, error) {
	live := c.empty()
	err := s.client.Get(ctx, objects.Key(c), live)
	if err == nil {
		if next, changed, err := merge.Sync(live, c.Object, s.annotation); err == nil && !changed && isControlledBy(live, owner) {
			return next, nil
		}
		live, err = s.read(ctx, c)
	}
	for attempt := 1; ; attempt++ {
		if apierrors.IsNotFound(err) {
			live, err = s.create(ctx, owner, c)
		} else if err == nil {
			live, err = s.patch(ctx, owner, c, live)
		}
		if attempt == maxAttempts || !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return live, err
		}
		if attempt == 1 {
			live, err = s.read(ctx, c)
		} else {
			live, err = s.readPastCache(ctx, c)
		}
	}
}

// readPastCache is for a client whose every Get may be stale. No cache answers a patch.
func (s *Set) readPastCache(ctx context.Context, c child) (client.Object, error) {
	object, nothing := c.named(&unstructured.Unstructured{}), client.RawPatch(types.MergePatchType, []byte("{}"))
	err := s.client.Patch(ctx, object, nothing, client.DryRunAll)
	if err == nil && object.GetResourceVersion() == "" { // The fake client does not answer a dry run.
		err = s.client.Patch(ctx, object, nothing)
	}
	return object, err
}

func (s *Set) create(ctx context.Context, owner client.Object, c child) (client.Object, error) {
	next, _, err := merge.Sync(nil, c.Object, s.annotation)
	if err != nil || owner.GetDeletionTimestamp() != nil {
		return c.Object, err
	}
	if err := s.client.Create(ctx, next, s.fieldManager()); err != nil {
		return nil, err
	}
	log.FromContext(ctx).Info("Created a child", "kind", c.kind.Kind, "child", objects.Key(c))
	return next, nil
}

// patch brings live, which is an Unstructured, in line with c.
func (s *Set) patch(ctx context.Context, owner client.Object, c child, live client.Object) (client.Object, error) {
	if !isControlledBy(live, owner) {
		if ok, err := s.mayTake(ctx, owner, live); !ok {
			return c.Object, err
		}
	}
	next, changed, err := merge.Sync(live, c.Object, s.annotation)
	if err != nil {
		return nil, err
	}
	if changed {
		s.inheritFields(owner, next)
		paths, _ := merge.SyncDiff(live, c.Object, s.annotation) // Sync has accepted the same arguments.
		if err := s.client.Patch(ctx, next, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}), s.fieldManager()); err != nil {
			// Some refusals, such as a StatefulSet's, do not say which field is immutable.
			return nil, failure{"changing " + strings.Join(paths, ", "), err}
		}
		log.FromContext(ctx).Info("Patched a child", "kind", c.kind.Kind, "child", objects.Key(c), "paths", paths)
	}
	stored := c.empty()
	if _, untyped := stored.(*unstructured.Unstructured); untyped {
		return next, nil
	}
	return stored, runtime.DefaultUnstructuredConverter.FromUnstructured(next.(*unstructured.Unstructured).Object, stored)
}

// fieldManager is named after the annotation. The default is the program's name,
// which is "manager" for every kubebuilder project, so another operator would count as us.
func (s *Set) fieldManager() client.FieldOwner {
	return client.FieldOwner(fmt.Sprintf("%.128s", s.annotation))
}

// inheritFields gives our field manager what the controller wrote before it used this
// Set. That writer is known by the owner's reference. Its fields could not be dropped otherwise.
func (s *Set) inheritFields(owner, object client.Object) {
	entries, ours := object.GetManagedFields(), string(s.fieldManager())
	earlier := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && e.FieldsV1 != nil && strings.Contains(e.FieldsV1.String(), string(owner.GetUID()))
	})
	if earlier >= 0 && !slices.ContainsFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == ours }) {
		entries[earlier].Manager = ours
		object.SetManagedFields(entries)
	}
}

// mayTake reports whether owner may become the controller of live.
func (s *Set) mayTake(ctx context.Context, owner, live client.Object) (bool, error) {
	const handOver = "or hand it over by making %s its controller in metadata.ownerReferences"
	if other := metav1.GetControllerOfNoCopy(live); other != nil {
		return false, fmt.Errorf("%w: %s %s with UID %s controls the object; use another name, "+handOver, ErrNameTaken, other.Kind, other.Name, other.UID, owner.GetName())
	}
	if !s.wrote(live) {
		return false, fmt.Errorf("%w: the object has no controller, and lacks the annotation %s; delete it, "+handOver, ErrNameTaken, s.annotation, owner.GetName())
	}
	// The reference may be gone because the owner was deleted with --cascade=orphan,
	// which the cache may not show yet. Putting it back would get the child deleted.
	current, err := s.readOwner(ctx, owner)
	return current != nil && current.GetDeletionTimestamp() == nil, err
}

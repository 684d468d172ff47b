package children

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/merge"
)

// write creates or patches c, and returns it as it is stored. It believes the cache if
// that shows nothing to do, since the cache's next event starts another reconcile.
func (s *Set) write(ctx context.Context, owner client.Object, c child) (client.Object, error) {
	live := c.empty()
	err := s.client.Get(ctx, objects.Key(c), live)
	if err == nil {
		if next, changed, err := merge.Sync(live, c.Object, s.annotation); err == nil && !changed {
			return next, nil
		}
		live, err = s.read(ctx, c)
	}
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	var written client.Object
	err = s.retry(ctx, c, live, func(live client.Object) (err error) {
		written, err = s.createOrPatch(ctx, owner, c, live)
		return err
	})
	if untyped, ok := written.(*unstructured.Unstructured); ok && err == nil {
		written = c.empty()
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(untyped.Object, written)
	}
	return written, err
}

func (s *Set) createOrPatch(ctx context.Context, owner client.Object, c child, live client.Object) (client.Object, error) {
	if ok, err := s.mayWrite(ctx, owner, live); !ok {
		return c.Object, err
	}
	next, changed, err := merge.Sync(live, c.Object, s.annotation)
	if err != nil || !changed {
		return next, err
	}
	if !exists(live) {
		if err = s.client.Create(ctx, next, s.fieldManager()); err == nil {
			c.log(ctx, "Created a child")
		}
		return next, withoutValues(err)
	}
	s.inheritFields(owner, next)
	paths, _ := merge.SyncDiff(live, c.Object, s.annotation) // Sync has accepted the same arguments.
	if err := s.client.Patch(ctx, next, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}), s.fieldManager()); err != nil {
		// Some refusals, such as a StatefulSet's, do not say which field is immutable.
		return nil, fmt.Errorf("changing %.400s failed: %w", strings.Join(paths, ", "), withoutValues(err))
	}
	c.log(ctx, "Patched a child", "paths", paths)
	return next, nil
}

// fieldManager is the annotation's name, cut to the length that the server accepts. The
// default would be the program's name, which is "manager" for every kubebuilder project.
// merge.Sync would then take another operator's fields for ours.
func (s *Set) fieldManager() client.FieldOwner {
	return client.FieldOwner(fmt.Sprintf("%.128s", s.annotation))
}

// inheritFields gives our field manager the fields that the controller wrote before it
// used this Set. Otherwise they would be another writer's, and would stay when desired
// drops them. The earlier field manager is the one that wrote the reference to owner.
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

// mayWrite reports whether owner may create, change or adopt live.
func (s *Set) mayWrite(ctx context.Context, owner, live client.Object) (bool, error) {
	if !exists(live) {
		return owner.GetDeletionTimestamp() == nil, nil
	}
	if isControlledBy(live, owner) {
		return true, nil
	}
	const handOver = "or hand it over by making %s with UID %s its controller in metadata.ownerReferences"
	if other := metav1.GetControllerOfNoCopy(live); other != nil {
		return false, fmt.Errorf("%w: %s %s with UID %s controls the object; use another name, "+handOver, ErrNameTaken, other.Kind, other.Name, other.UID, owner.GetName(), owner.GetUID())
	}
	if !s.wrote(live) {
		return false, fmt.Errorf("%w: the object has no controller, and lacks the annotation %s; delete it, "+handOver, ErrNameTaken, s.annotation, owner.GetName(), owner.GetUID())
	}
	// The reference may be gone because the owner was deleted with --cascade=orphan, which
	// the cache may not show yet. With the reference, the garbage collector would delete the child.
	current, err := s.readOwner(ctx, owner)
	return err == nil && current != nil && current.GetDeletionTimestamp() == nil, err
}

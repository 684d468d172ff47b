package sim

import (
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Kind is one resource of a server. Its methods never keep an argument, and
// what they return belongs to the caller.
type Kind[T Object] struct{ table *table }

// NewKind adds a namespaced kind. One in the core group behaves like a
// ConfigMap, whose generation stays zero, and any other like a custom resource.
// A field named Status is a subresource.
func NewKind[T Object](s *Server, gvk schema.GroupVersionKind) *Kind[T] {
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	t := &table{
		Server: s, gvk: gvk, resource: resource.GroupResource(),
		blank: func() Object { return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T) },
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables = append(s.tables, t)
	return &Kind[T]{t}
}

// NewClusterKind adds a cluster-scoped kind, which ignores the namespace in a
// request as typed clients and controller-runtime do.
func NewClusterKind[T Object](s *Server, gvk schema.GroupVersionKind) *Kind[T] {
	k := NewKind[T](s, gvk)
	k.table.clusterScoped = true
	return k
}

// Name returns the name of the kind, as it appears in a [Call] and a [Change].
func (k *Kind[T]) Name() string { return k.table.gvk.Kind }

// locked runs a request, and copies the reply out of the server.
func (k *Kind[T]) locked(request func(*table) (Object, error)) (T, error) {
	k.table.mu.Lock()
	defer k.table.mu.Unlock()
	obj, err := request(k.table)
	if err != nil || obj == nil {
		var none T
		return none, err
	}
	return obj.DeepCopyObject().(T), nil
}

// Create stores obj under a new UID, without its status.
func (k *Kind[T]) Create(obj T) (T, error) {
	return k.locked(func(t *table) (Object, error) { return t.create(objects.Copy(obj)) })
}

// Get returns the object that has the name now.
func (k *Kind[T]) Get(key types.NamespacedName) (T, error) {
	return k.locked(func(t *table) (Object, error) { return t.get(key) })
}

// Update replaces all but the status. Only in the core group may obj lack a
// resource version, which makes the write unconditional.
func (k *Kind[T]) Update(obj T) (T, error) {
	return k.locked(func(t *table) (Object, error) {
		old, err := t.getFor(obj)
		if err != nil {
			return nil, err
		}
		return t.update(old, withStatusOf(objects.Copy(obj), old))
	})
}

// UpdateStatus replaces only the status.
func (k *Kind[T]) UpdateStatus(obj T) (T, error) {
	return k.locked(func(t *table) (Object, error) {
		old, err := t.getFor(obj)
		if err != nil {
			return nil, err
		}
		return t.updateStatus(old, objects.Copy(obj))
	})
}

// Edit changes the live object, status included, in one write that cannot
// conflict. edit must not call the server.
func (k *Kind[T]) Edit(key types.NamespacedName, edit func(T)) (T, error) {
	return k.locked(func(t *table) (Object, error) {
		old, err := t.get(key)
		if err != nil {
			return nil, err
		}
		next := old.DeepCopyObject().(T)
		edit(next)
		return t.update(old, objects.Copy(next))
	})
}

// Patch applies a JSON patch.
func (k *Kind[T]) Patch(key types.NamespacedName, patch []byte) (T, error) {
	return k.PatchAs(key, types.JSONPatchType, patch)
}

// PatchAs applies a JSON patch or a merge patch. The one subresource is "status".
func (k *Kind[T]) PatchAs(key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (T, error) {
	return k.locked(func(t *table) (Object, error) { return t.patch(key, format, patch, subresources) })
}

// Delete removes the object, or marks it if it has finalizers.
func (k *Kind[T]) Delete(key types.NamespacedName, opts metav1.DeleteOptions) error {
	_, err := k.locked(func(t *table) (Object, error) { return nil, t.delete(key, opts) })
	return err
}

// StartDelete is the first half of a plain delete, which decides from one read
// whether the object has finalizers. If it has none, finish removes it whatever
// has been added since, which is how a first add is lost.
func (k *Kind[T]) StartDelete(key types.NamespacedName) (finish func() error) {
	seen, err := k.Get(key)
	return func() error {
		if err != nil {
			return err
		}
		if len(seen.GetFinalizers()) > 0 {
			return k.Delete(key, metav1.DeleteOptions{})
		}
		_, err := k.locked(func(t *table) (Object, error) {
			obj, err := t.get(key)
			if err == nil {
				t.remove(obj)
			}
			return nil, err
		})
		return err
	}
}

// List returns one page, as a *metav1.List whose items hold objects of type T.
func (k *Kind[T]) List(namespace string, opts metav1.ListOptions) (runtime.Object, error) {
	k.table.mu.Lock()
	defer k.table.mu.Unlock()
	return k.table.list(namespace, opts)
}

// All returns every object, in order of namespace and name.
func (k *Kind[T]) All() []T {
	k.table.mu.Lock()
	defer k.table.mu.Unlock()
	all := make([]T, len(k.table.rows))
	for i, row := range k.table.rows {
		all[i] = row.obj.DeepCopyObject().(T)
	}
	return all
}

// OwnerReference returns a reference to owner that blocks its foreground
// deletion, as controllers set it.
func (k *Kind[T]) OwnerReference(owner T) metav1.OwnerReference {
	return *metav1.NewControllerRef(owner, k.table.gvk)
}

package sim

import (
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Kind is one resource of a server. Its methods never keep an argument, and
// what they return belongs to the caller.
type Kind[T Object] struct{ *table }

// NewKind adds a namespaced kind. One in the core group behaves like a
// ConfigMap, whose generation stays zero, and any other like a custom resource.
// A field named Status is a subresource.
func NewKind[T Object](s *Server, gvk schema.GroupVersionKind) *Kind[T] {
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	t := &table{
		Server: s, gvk: gvk, resource: resource.GroupResource(), laterPages: map[string][]row{},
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
	k.clusterScoped = true
	return k
}

// Untyped returns the same kind, for code that handles kinds of several Go types.
func (k *Kind[T]) Untyped() *Kind[Object] { return &Kind[Object]{k.table} }

// reply copies an object out of the server.
func (k *Kind[T]) reply(obj Object, err error) (none T, _ error) {
	if err != nil {
		return none, err
	}
	return obj.DeepCopyObject().(T), nil
}

// withStored runs a request on the object that has the name now.
func (k *Kind[T]) withStored(key types.NamespacedName, request func(stored Object) (Object, error)) (T, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	at, found := k.find(key)
	if !found {
		return k.reply(nil, apierrors.NewNotFound(k.resource, key.Name))
	}
	return k.reply(request(k.rows[at].obj))
}

// Create stores obj under a new UID, without its status.
func (k *Kind[T]) Create(obj T) (T, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.reply(k.create(objects.Copy(obj)))
}

// Get returns the object that has the name now.
func (k *Kind[T]) Get(key types.NamespacedName) (T, error) {
	return k.withStored(key, func(stored Object) (Object, error) { return stored, nil })
}

// Update replaces all but the status or, given the subresource "status", only that.
// Only in the core group may obj lack a resource version, which makes the write
// unconditional. The UID of obj is a precondition.
func (k *Kind[T]) Update(obj T, subresources ...string) (T, error) {
	return k.withStored(objects.Key(obj), func(stored Object) (Object, error) {
		if uid := obj.GetUID(); uid != "" && uid != stored.GetUID() {
			return nil, k.conflict(stored, "UID")
		}
		return k.updatePart(stored, objects.Copy(obj), subresources)
	})
}

// Edit changes the stored object, status included, in one write that cannot
// conflict. edit must not call the server.
func (k *Kind[T]) Edit(key types.NamespacedName, edit func(T)) (T, error) {
	return k.withStored(key, func(stored Object) (Object, error) {
		next := stored.DeepCopyObject().(T)
		edit(next)
		return k.update(stored, objects.Copy(next))
	})
}

// Patch applies a JSON patch or a merge patch. The one subresource is "status".
func (k *Kind[T]) Patch(key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (T, error) {
	return k.withStored(key, func(stored Object) (Object, error) {
		next, err := k.patched(stored, format, patch)
		if err != nil {
			return nil, err
		}
		return k.updatePart(stored, next, subresources)
	})
}

// Delete removes the object, or marks it as terminating if it has finalizers.
func (k *Kind[T]) Delete(key types.NamespacedName, opts metav1.DeleteOptions) error {
	_, err := k.withStored(key, func(stored Object) (Object, error) { return stored, k.delete(stored, opts) })
	return err
}

// Remove removes the object even if it has finalizers. A real server does that if
// the delete read the object just before its first finalizer was added.
func (k *Kind[T]) Remove(key types.NamespacedName) error {
	_, err := k.withStored(key, func(stored Object) (Object, error) {
		k.remove(stored)
		return stored, nil
	})
	return err
}

// All returns every object, in order of namespace and name.
func (k *Kind[T]) All() []T {
	all, _, _ := k.List("", metav1.ListOptions{}) // Only an option can be wrong.
	return all
}

// OwnerReference returns a reference to owner that blocks its foreground
// deletion, as controllers set it.
func (k *Kind[T]) OwnerReference(owner T) metav1.OwnerReference {
	return *metav1.NewControllerRef(owner, k.gvk)
}

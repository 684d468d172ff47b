package finalizer

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/nilness"
)

// A Store reads and writes one kind of object on the API server, never through
// a cache. Make one for each kind, and share it. It is safe for concurrent use.
// Package ctrlruntime makes stores for controller-runtime.
//
// A bad argument to a store's constructor is reported by [New], [Add] or [Remove].
type Store[T Object] backend.Store[T]

// TypedStore returns a store for a namespaced kind of a generated clientset:
//
//	finalizer.TypedStore(clientset.CoreV1().Secrets)
func TypedStore[T Object, L runtime.Object, C typedClient[T, L]](inNamespace func(namespace string) C) *Store[T] {
	if inNamespace == nil {
		return misusedStore[T]("TypedStore was given a nil function")
	}
	return newStore(backend.Calls[T]{
		Get: func(ctx context.Context, key types.NamespacedName) (T, error) {
			return inNamespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		},
		List: func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
			return inNamespace(namespace).List(ctx, opts)
		},
		Patch: func(ctx context.Context, key types.NamespacedName, patch []byte) (T, error) {
			return inNamespace(key.Namespace).Patch(ctx, key.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		},
		Delete: func(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
			return inNamespace(key.Namespace).Delete(ctx, key.Name, opts)
		},
	})
}

// TypedClusterStore returns a store for a cluster-scoped kind of a generated clientset:
//
//	finalizer.TypedClusterStore(clientset.CoreV1().PersistentVolumes())
func TypedClusterStore[T Object, L runtime.Object, C typedClient[T, L]](client C) *Store[T] {
	if nilness.IsNil(client) {
		return misusedStore[T]("TypedClusterStore was given a nil client")
	}
	return TypedStore(func(string) C { return client })
}

// DynamicStore returns a store for a resource of the dynamic client:
//
//	finalizer.DynamicStore(dynamicClient.Resource(gvr))
func DynamicStore(resource dynamic.NamespaceableResourceInterface) *Store[*unstructured.Unstructured] {
	if nilness.IsNil(resource) {
		return misusedStore[*unstructured.Unstructured]("DynamicStore was given a nil resource")
	}
	return untypedStore(resource.Namespace)
}

// MetadataStore returns a store for a resource of the metadata client. It transfers
// the fewest bytes. Use it if your steps and links need only an object's metadata:
//
//	finalizer.MetadataStore(metadataClient.Resource(gvr))
func MetadataStore(resource metadata.Getter) *Store[*metav1.PartialObjectMetadata] {
	if nilness.IsNil(resource) {
		return misusedStore[*metav1.PartialObjectMetadata]("MetadataStore was given a nil resource")
	}
	return untypedStore(resource.Namespace)
}

// typedClient is the part of a generated client that a store uses.
type typedClient[T Object, L runtime.Object] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// untypedClient is typedClient with an argument for subresources in Get and Delete.
type untypedClient[T Object, L runtime.Object] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions, subresources ...string) (T, error)
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions, subresources ...string) error
}

// asTyped makes an untypedClient a typedClient.
type asTyped[T Object, L runtime.Object] struct{ untypedClient[T, L] }

func (c asTyped[T, L]) Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error) {
	return c.untypedClient.Get(ctx, name, opts)
}

func (c asTyped[T, L]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.untypedClient.Delete(ctx, name, opts)
}

func untypedStore[T Object, L runtime.Object, C untypedClient[T, L]](inNamespace func(string) C) *Store[T] {
	return TypedStore(func(namespace string) asTyped[T, L] { return asTyped[T, L]{inNamespace(namespace)} })
}

func newStore[T Object](calls backend.Calls[T]) *Store[T] {
	return (*Store[T])(backend.New(calls))
}

func misusedStore[T Object](problem string) *Store[T] {
	return (*Store[T])(backend.Misused[T](problem))
}

// open returns the store's calls, or an error that names the argument.
func (s *Store[T]) open(argument string) (backend.Calls[T], error) {
	calls, err := (*backend.Store[T])(s).Open()
	if err != nil {
		return calls, fmt.Errorf("%s is unusable: %w", argument, err)
	}
	return calls, nil
}

const (
	unknownKind = "object"
	rbacGroup   = "rbac.authorization.k8s.io"
)

// kindOf returns a store's kind and group, as far as its adapter or its Go type tell them.
func kindOf[T Object](calls backend.Calls[T]) schema.GroupKind {
	if calls.Origin != nil {
		return calls.Origin.GroupKind()
	}
	goType := reflect.TypeFor[T]()
	if goType.Kind() != reflect.Pointer || strings.HasPrefix(goType.Elem().PkgPath(), "k8s.io/apimachinery/") {
		return schema.GroupKind{Kind: unknownKind} // The type is unstructured, or has only metadata.
	}
	kind := schema.GroupKind{Kind: goType.Elem().Name()}
	if strings.HasPrefix(goType.Elem().PkgPath(), "k8s.io/api/rbac/") {
		kind.Group = rbacGroup
	}
	return kind
}

package sim

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// A Client has the shape of a generated client for one namespace. Each of its
// requests passes the server's hook.
type Client[T Object] struct {
	kind      *Kind[T]
	namespace string
}

// Client is the argument for finalizer.TypedStore.
func (k *Kind[T]) Client(namespace string) Client[T] { return Client[T]{k, namespace} }

func (c Client[T]) call(verb Verb, name string) Call {
	return Call{Verb: verb, Kind: c.kind.gvk.Kind, Key: types.NamespacedName{Namespace: c.namespace, Name: name}}
}

// Get reads one object.
func (c Client[T]) Get(ctx context.Context, name string, _ metav1.GetOptions) (T, error) {
	call := c.call(Get, name)
	return Send(ctx, c.kind.Server, call, func() (T, error) { return c.kind.Get(call.Key) })
}

// List reads one page. Its items hold objects of type T.
func (c Client[T]) List(ctx context.Context, opts metav1.ListOptions) (*metav1.List, error) {
	call := c.call(List, "")
	call.ListOptions = opts
	return Send(ctx, c.kind.Server, call, func() (*metav1.List, error) {
		items, next, err := c.kind.List(c.namespace, opts)
		page := &metav1.List{ListMeta: metav1.ListMeta{Continue: next}}
		for _, item := range items {
			page.Items = append(page.Items, runtime.RawExtension{Object: item})
		}
		return page, err
	})
}

// Patch applies a JSON patch or a merge patch.
func (c Client[T]) Patch(ctx context.Context, name string, format types.PatchType, patch []byte, _ metav1.PatchOptions, subresources ...string) (T, error) {
	call := c.call(Patch, name)
	call.Patch = patch
	return Send(ctx, c.kind.Server, call, func() (T, error) { return c.kind.Patch(call.Key, format, patch, subresources...) })
}

// Delete removes the object, or marks it as terminating if it has finalizers.
func (c Client[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	call := c.call(Delete, name)
	call.DeleteOptions = opts
	_, err := Send(ctx, c.kind.Server, call, func() (any, error) { return nil, c.kind.Delete(call.Key, opts) })
	return err
}

package ctrlruntime

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Cluster is where a [Store] reads and writes: a manager, another cluster.Cluster
// that was added to one, or what [FromClient] returns.
type Cluster interface {
	GetClient() client.Client
	// GetAPIReader returns a reader that has no cache.
	GetAPIReader() client.Reader
}

// FromClient returns a Cluster for a test that has a fake client or envtest's, and no
// manager. [Reconciler] can use its stores, and [Complete] cannot. A manager's client
// is refused, since it reads from a cache.
func FromClient(c client.Client) Cluster { return clients{c, c} }

type clients struct {
	client client.Client
	live   client.Reader
}

func (c clients) GetClient() client.Client    { return c.client }
func (c clients) GetAPIReader() client.Reader { return c.live }

// Store returns the store for one kind of object in c, which is usually a manager.
// It reads through c's GetAPIReader, and so never from a cache.
//
// obj is an empty object of the kind. An unstructured or metadata-only one needs
// its apiVersion and kind; any other must be in c's scheme, with its list type.
// A bad argument is reported by [finalizer.New].
func Store[T client.Object](c Cluster, obj T) *finalizer.Store[T] {
	if nilness.IsNil(c) || nilness.IsNil(obj) || nilness.IsNil(c.GetClient()) || nilness.IsNil(c.GetAPIReader()) {
		return misused[T]("Store was given a nil cluster, client or object")
	}
	k := &kind{clients: clients{c.GetClient(), c.GetAPIReader()}}
	k.cluster, _ = c.(cluster.Cluster)
	if k.cluster == nil && readsFromCache(reflect.ValueOf(k.live)) {
		return misused[T]("its apiReader reads from a cache: pass mgr.GetAPIReader(), or give Store the manager")
	}
	var err error
	if k.gvk, err = apiutil.GVKForObject(obj, k.client.Scheme()); err != nil {
		return misused[T](fmt.Sprintf("Store cannot tell the kind of %T: call its AddToScheme, or set an unstructured or metadata-only object's apiVersion and kind: %v", obj, err))
	}
	list := newList(k.client.Scheme(), obj, k.gvk)
	if list == nil {
		return misused[T](fmt.Sprintf("Store needs %sList in the scheme", k.Kind()))
	}
	// obj itself is not used, because decoding would keep any fields that it has set.
	k.blank = reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T)
	k.blank.GetObjectKind().SetGroupVersionKind(k.gvk)

	calls := backend.Calls[T]{
		Origin: k, Kind: k.gvk,
		Get: func(ctx context.Context, key types.NamespacedName) (T, error) {
			return get[T](ctx, k, k.live, key)
		},
		List:         lister(k.live, list),
		ListMetadata: lister(k.live, newList(nil, &metav1.PartialObjectMetadata{}, k.gvk)),
		Patch: func(ctx context.Context, key types.NamespacedName, patch []byte) (T, error) {
			obj := k.named(key, "")
			return obj.(T), k.client.Patch(ctx, obj, client.RawPatch(types.JSONPatchType, patch), skipCache{})
		},
		Delete: func(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
			return k.client.Delete(ctx, k.named(key, ""),
				&client.DeleteOptions{Preconditions: opts.Preconditions, PropagationPolicy: opts.PropagationPolicy}, skipCache{})
		},
	}
	return (*finalizer.Store[T])(backend.New(calls))
}

// ClientStore is [Store] for a client that writes and another that reads, without a
// manager. The scheme of c must have the kind, so the third and the last argument are not used:
//
//	ctrlruntime.ClientStore(c, apiReader, client.RawPatch, &v1.Subnet{}, &v1.SubnetList{})
//
// apiReader must not read from a cache. A manager's client or cache is refused,
// but inside a wrapper of your own it cannot be recognised.
func ClientStore[T client.Object](c client.Client, apiReader client.Reader, _ func(types.PatchType, []byte) client.Patch,
	obj T, _ client.ObjectList,
) *finalizer.Store[T] {
	return Store(clients{c, apiReader}, obj)
}

// A kind is the origin of this package's stores.
type kind struct {
	gvk   schema.GroupVersionKind
	blank client.Object
	clients
	cluster cluster.Cluster // Nil without a manager.
}

func (k *kind) Kind() string                { return k.gvk.Kind }
func (k *kind) GroupKind() schema.GroupKind { return k.gvk.GroupKind() }

// named returns an empty object with a name. uid may be empty.
func (k *kind) named(key types.NamespacedName, uid types.UID) client.Object {
	obj := objects.Copy(k.blank)
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	obj.SetUID(uid)
	return obj
}

// get returns an empty object beside an error.
func get[T client.Object](ctx context.Context, k *kind, from client.Reader, key types.NamespacedName) (T, error) {
	obj := objects.Copy(k.blank)
	err := from.Get(ctx, key, obj)
	obj.GetObjectKind().SetGroupVersionKind(k.gvk) // A typed client clears it.
	return obj.(T), err
}

// newList returns an empty list for objects like obj, or nil if the scheme has none.
func newList(scheme *runtime.Scheme, obj client.Object, gvk schema.GroupVersionKind) (list client.ObjectList) {
	gvk.Kind += "List"
	switch obj.(type) {
	case *unstructured.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	default:
		typed, _ := scheme.New(gvk)
		list, _ = typed.(client.ObjectList)
		return list
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	return list
}

func lister(live client.Reader, blank client.ObjectList) backend.List {
	return func(ctx context.Context, namespace string, raw metav1.ListOptions) (runtime.Object, error) {
		// The selectors are parsed, since fake clients ignore ListOptions.Raw.
		opts := &client.ListOptions{Namespace: namespace, Limit: raw.Limit, Continue: raw.Continue}
		var err error
		if opts.LabelSelector, err = labels.Parse(raw.LabelSelector); err == nil && raw.FieldSelector != "" {
			opts.FieldSelector, err = fields.ParseSelector(raw.FieldSelector)
		}
		if err != nil {
			return nil, err
		}
		page := objects.Copy(blank)
		if err = live.List(ctx, page, opts); meta.IsNoMatchError(err) {
			// A client's first discovery also returns this error if the API is only
			// down. The second asks for the group itself, and tells the two apart.
			err = live.List(ctx, page, opts)
		}
		return page, err
	}
}

func misused[T finalizer.Object](problem string) *finalizer.Store[T] {
	return (*finalizer.Store[T])(backend.Misused[T](problem))
}

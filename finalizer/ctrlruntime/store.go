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

// Store returns the store for one kind of object in c, which is a manager or
// another cluster that was added to one. It always reads from the API server,
// never from c's cache.
//
// obj is an empty object of the kind. An unstructured or metadata-only one needs
// its apiVersion and kind; any other must be in c's scheme, with its list type.
// A bad argument is reported by [finalizer.New].
func Store[T client.Object](c cluster.Cluster, obj T) *finalizer.Store[T] {
	if nilness.IsNil(c) || nilness.IsNil(obj) {
		return misused[T]("Store was given a nil cluster or object")
	}
	gvk, err := apiutil.GVKForObject(obj, c.GetScheme())
	if err != nil {
		return misused[T](fmt.Sprintf("Store cannot tell the kind of %T: call its AddToScheme, or set an unstructured or metadata-only object's apiVersion and kind: %v", obj, err))
	}
	list, err := newList(c.GetScheme(), obj, gvk)
	if err != nil || !holds[T](list) {
		return misused[T](fmt.Sprintf("Store needs %sList in the scheme, as a list of %T", gvk.Kind, obj))
	}
	// Whatever else obj holds would show through in the objects that are decoded over it.
	blank := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T)
	blank.GetObjectKind().SetGroupVersionKind(gvk)
	return newStore[T](&kind{gvk: gvk, blank: blank, cluster: c}, list, c.GetAPIReader(), c.GetClient(), client.RawPatch)
}

// A kind is the origin of this package's stores.
type kind struct {
	gvk     schema.GroupVersionKind // Empty if a ClientStore's client does not tell.
	blank   client.Object
	cluster cluster.Cluster // Nil for a ClientStore.
}

func (k *kind) Kind() string { return k.gvk.Kind }

func (k *kind) named(key types.NamespacedName) client.Object {
	obj := objects.Copy(k.blank)
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	return obj
}

func (k *kind) metadata() *metav1.PartialObjectMetadata {
	obj := &metav1.PartialObjectMetadata{}
	obj.SetGroupVersionKind(k.gvk)
	return obj
}

func listKind(gvk schema.GroupVersionKind) schema.GroupVersionKind {
	return gvk.GroupVersion().WithKind(gvk.Kind + "List")
}

func newList(scheme *runtime.Scheme, obj client.Object, gvk schema.GroupVersionKind) (list runtime.Object, err error) {
	switch obj.(type) {
	case *unstructured.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	default:
		return scheme.New(listKind(gvk))
	}
	list.GetObjectKind().SetGroupVersionKind(listKind(gvk))
	return list, nil
}

// holds reports whether list is a client.ObjectList of T.
func holds[T finalizer.Object](list runtime.Object) bool {
	items, err := meta.GetItemsPtr(list)
	if _, isList := list.(client.ObjectList); err != nil || !isList {
		return false
	}
	item, want := reflect.TypeOf(items).Elem().Elem(), reflect.TypeFor[T]()
	return item.AssignableTo(want) || reflect.PointerTo(item).AssignableTo(want)
}

type clientWriter = writer[client.Object, client.Patch, client.PatchOption, client.DeleteOption]

func newStore[T finalizer.Object](k *kind, list runtime.Object, live client.Reader, c clientWriter,
	rawPatch func(types.PatchType, []byte) client.Patch,
) *finalizer.Store[T] {
	calls := backend.Calls[T]{
		Origin: k,
		Get: func(ctx context.Context, key types.NamespacedName) (T, error) {
			obj := k.named(types.NamespacedName{})
			return obj.(T), live.Get(ctx, key, obj)
		},
		List: lister(live, list),
		Patch: func(ctx context.Context, key types.NamespacedName, patch []byte) (T, error) {
			obj := k.named(key)
			return obj.(T), c.Patch(ctx, obj, rawPatch(types.JSONPatchType, patch), startNoInformer{})
		},
		Delete: func(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
			return c.Delete(ctx, k.named(key), &client.DeleteOptions{Preconditions: opts.Preconditions, PropagationPolicy: opts.PropagationPolicy})
		},
	}
	if !k.gvk.Empty() {
		metadata := &metav1.PartialObjectMetadataList{}
		metadata.SetGroupVersionKind(listKind(k.gvk))
		calls.ListMetadata = lister(live, metadata)
	}
	return (*finalizer.Store[T])(backend.New(calls.WithKind(k.gvk)))
}

func lister(live client.Reader, blank runtime.Object) backend.List {
	return func(ctx context.Context, namespace string, raw metav1.ListOptions) (runtime.Object, error) {
		opts, err := listOptions(namespace, raw)
		if err != nil {
			return nil, err
		}
		page := blank.DeepCopyObject().(client.ObjectList)
		if err = live.List(ctx, page, opts); meta.IsNoMatchError(err) {
			// A client's first discovery says this also of an API that is only
			// down. The second asks for the group itself, and tells them apart.
			err = live.List(ctx, page, opts)
		}
		return page, err
	}
}

// listOptions parses the selectors, since fake clients ignore ListOptions.Raw.
func listOptions(namespace string, raw metav1.ListOptions) (opts *client.ListOptions, err error) {
	opts = &client.ListOptions{Namespace: namespace, Limit: raw.Limit, Continue: raw.Continue}
	if raw.LabelSelector != "" {
		opts.LabelSelector, err = labels.Parse(raw.LabelSelector)
	}
	if raw.FieldSelector != "" && err == nil {
		opts.FieldSelector, err = fields.ParseSelector(raw.FieldSelector)
	}
	return opts, err
}

// startNoInformer opts out of read-your-writes consistency, under which a patch
// makes the manager cache every object of its kind, a held Secret's data too.
// The field is set by name because older versions of controller-runtime lack it.
type startNoInformer struct{}

func (startNoInformer) ApplyToPatch(opts *client.PatchOptions) {
	if field := reflect.ValueOf(opts).Elem().FieldByName("DisableReadYourWritesConsistency"); field.Kind() == reflect.Bool {
		field.SetBool(true)
	}
}

func misused[T finalizer.Object](problem string) *finalizer.Store[T] {
	return (*finalizer.Store[T])(backend.Misused[T](problem))
}

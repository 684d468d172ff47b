package ctrlruntime

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// In these constraints O is client.Object, L is client.ObjectList, P is
// client.Patch, and the rest are the option types of each call.

type reader[O, L, GetOpt, ListOpt any] interface {
	Get(ctx context.Context, key types.NamespacedName, obj O, opts ...GetOpt) error
	List(ctx context.Context, list L, opts ...ListOpt) error
}

type writer[O, P, PatchOpt, DeleteOpt any] interface {
	Patch(ctx context.Context, obj O, patch P, opts ...PatchOpt) error
	Delete(ctx context.Context, obj O, opts ...DeleteOpt) error
}

type manager[R, W any] interface {
	GetAPIReader() R
	GetClient() W
}

type listOption[Options any] interface{ ApplyToList(*Options) }

type deleteOption[Options any] interface{ ApplyToDelete(*Options) }

// ManagerStore returns a store that writes through a manager's client and reads
// through its API reader, which bypasses the cache. obj and list are empty
// values of the kind; unstructured ones need their GroupVersionKind set.
//
//	ctrlruntime.ManagerStore(mgr, client.RawPatch, &v1.Subnet{}, &v1.SubnetList{})
func ManagerStore[T finalizer.Object, O, L, P, GetOpt, PatchOpt, ListOpts, DeleteOpts any,
	ListOpt listOption[ListOpts], DeleteOpt deleteOption[DeleteOpts],
	R reader[O, L, GetOpt, ListOpt], W writer[O, P, PatchOpt, DeleteOpt], M manager[R, W],
](mgr M, rawPatch func(types.PatchType, []byte) P, obj T, list runtime.Object) *finalizer.Store[T] {
	if nilness.IsNil(mgr) {
		return misused[T]("ManagerStore was given a nil manager")
	}
	return ClientStore(mgr.GetClient(), mgr.GetAPIReader(), rawPatch, obj, list)
}

// ClientStore is [ManagerStore] for code that has clients and no manager, such
// as a test with a fake client, which serves as both.
//
// apiReader must not read from a cache. A manager's own client or cache is
// refused, but one that is wrapped cannot be recognised.
func ClientStore[T finalizer.Object, O, L, P, GetOpt, PatchOpt, ListOpts, DeleteOpts any,
	ListOpt listOption[ListOpts], DeleteOpt deleteOption[DeleteOpts],
	R reader[O, L, GetOpt, ListOpt], W writer[O, P, PatchOpt, DeleteOpt],
](client W, apiReader R, rawPatch func(types.PatchType, []byte) P, obj T, list runtime.Object) *finalizer.Store[T] {
	_, isObject := any(obj).(O)
	_, isList := list.(L)
	switch {
	case nilness.IsNil(client) || nilness.IsNil(apiReader) || rawPatch == nil || nilness.IsNil(obj) || nilness.IsNil(list):
		return misused[T]("one of client, apiReader, rawPatch, obj and list is nil")
	case !isObject || !isList || !holds[T](list):
		return misused[T](fmt.Sprintf("list is a %T, which is no list of %T", list, obj))
	case readsFromCache(apiReader):
		return misused[T]("apiReader reads from a cache: pass mgr.GetAPIReader()")
	}
	if _, err := listOptions[ListOpt, ListOpts]("", metav1.ListOptions{}); err != nil {
		return misused[T](err.Error())
	}
	if _, err := deleteOptions[DeleteOpt, DeleteOpts](metav1.DeleteOptions{}); err != nil {
		return misused[T](err.Error())
	}

	obj, list = objects.Copy(obj), objects.Copy(list)
	named := func(key types.NamespacedName) (T, O) {
		blank := objects.Copy(obj)
		blank.SetNamespace(key.Namespace)
		blank.SetName(key.Name)
		return blank, any(blank).(O)
	}
	return (*finalizer.Store[T])(backend.New(backend.Calls[T]{
		Get: func(ctx context.Context, key types.NamespacedName) (T, error) {
			got, into := named(types.NamespacedName{})
			return got, apiReader.Get(ctx, key, into)
		},
		List: func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
			opt, err := listOptions[ListOpt, ListOpts](namespace, opts)
			if err != nil {
				return nil, err
			}
			page := list.DeepCopyObject()
			if err = apiReader.List(ctx, page.(L), opt); meta.IsNoMatchError(err) {
				// A client's first discovery says this also of an API that is only
				// down. The second asks for the group itself, and tells them apart.
				err = apiReader.List(ctx, page.(L), opt)
			}
			return page, err
		},
		Patch: func(ctx context.Context, key types.NamespacedName, patch []byte) (T, error) {
			patched, into := named(key)
			return patched, client.Patch(ctx, into, rawPatch(types.JSONPatchType, patch))
		},
		Delete: func(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
			opt, err := deleteOptions[DeleteOpt, DeleteOpts](opts)
			if err != nil {
				return err
			}
			_, target := named(key)
			return client.Delete(ctx, target, opt)
		},
	}))
}

func misused[T finalizer.Object](problem string) *finalizer.Store[T] {
	return (*finalizer.Store[T])(backend.Misused[T](problem))
}

func holds[T finalizer.Object](list runtime.Object) bool {
	items, err := meta.GetItemsPtr(list)
	if err != nil {
		return false
	}
	item, want := reflect.TypeOf(items).Elem().Elem(), reflect.TypeFor[T]()
	return item == want || reflect.PointerTo(item) == want
}

package ctrlruntime

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/safereconcile/safereconcile/finalizer"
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

// ManagerStore is [Store] with more arguments: client.RawPatch, and an empty list.
//
// Deprecated: Use [Store].
func ManagerStore[T finalizer.Object, O, L, P, GetOpt, PatchOpt, ListOpts, DeleteOpts any,
	ListOpt listOption[ListOpts], DeleteOpt deleteOption[DeleteOpts],
	R reader[O, L, GetOpt, ListOpt], W writer[O, P, PatchOpt, DeleteOpt], M manager[R, W],
](mgr M, rawPatch func(types.PatchType, []byte) P, obj T, list runtime.Object) *finalizer.Store[T] {
	if nilness.IsNil(mgr) {
		return misused[T]("ManagerStore was given a nil manager")
	}
	c, _ := any(mgr).(cluster.Cluster)
	return clientStore(c, mgr.GetClient(), mgr.GetAPIReader(), rawPatch, obj, list)
}

// ClientStore returns a store for code that has clients and no manager, such as
// a test with a fake client, which serves as both. [Complete] cannot use it.
// obj and list are empty values of the kind; unstructured ones need their
// apiVersion and kind. The compiler infers every type parameter:
//
//	ctrlruntime.ClientStore(c, c, client.RawPatch, &v1.Subnet{}, &v1.SubnetList{})
//
// apiReader must not read from a cache. A manager's client or cache is refused,
// but inside a wrapper of your own it cannot be recognised.
func ClientStore[T finalizer.Object, O, L, P, GetOpt, PatchOpt, ListOpts, DeleteOpts any,
	ListOpt listOption[ListOpts], DeleteOpt deleteOption[DeleteOpts],
	R reader[O, L, GetOpt, ListOpt], W writer[O, P, PatchOpt, DeleteOpt],
](client W, apiReader R, rawPatch func(types.PatchType, []byte) P, obj T, list runtime.Object) *finalizer.Store[T] {
	return clientStore(nil, client, apiReader, rawPatch, obj, list)
}

// clientStore turns the released type parameters back into the types that they stand for.
func clientStore[T finalizer.Object, W, R, P any](in cluster.Cluster, w W, r R, rawPatch func(types.PatchType, []byte) P,
	obj T, list runtime.Object,
) *finalizer.Store[T] {
	newPatch, _ := any(rawPatch).(func(types.PatchType, []byte) client.Patch) // P is the writer's type of patch.
	c, isWriter := any(w).(clientWriter)
	live, isReader := any(r).(client.Reader)
	switch {
	case nilness.IsNil(w) || nilness.IsNil(r) || rawPatch == nil || nilness.IsNil(obj) || nilness.IsNil(list):
		return misused[T]("one of client, apiReader, rawPatch, obj and list is nil")
	case !isWriter || !isReader:
		return misused[T]("client and apiReader must have the methods of controller-runtime's client")
	case !holds[T](list):
		return misused[T](fmt.Sprintf("list is a %T, which is no list of %T", list, obj))
	case readsFromCache(reflect.ValueOf(live)):
		return misused[T]("apiReader reads from a cache: pass mgr.GetAPIReader()")
	}
	k := &kind{blank: objects.Copy(obj), cluster: in}
	if typer, ok := c.(kindTeller); ok {
		k.gvk, _ = typer.GroupVersionKindFor(obj) // If the scheme lacks it, the first request says so.
	}
	return newStore[T](k, list.DeepCopyObject(), live, c, newPatch)
}

type kindTeller interface {
	GroupVersionKindFor(runtime.Object) (schema.GroupVersionKind, error)
}

// readsFromCache looks for a cache in reader and, through their private fields,
// in controller-runtime's client and its wrappers, such as that for FieldOwner.
func readsFromCache(reader reflect.Value) bool {
	if reader.Kind() == reflect.Interface {
		reader = reader.Elem()
	}
	if !reader.IsValid() || !reader.Type().Implements(reflect.TypeFor[client.Reader]()) {
		return false
	}
	if reader.Type().Implements(reflect.TypeFor[interface{ WaitForCacheSync(context.Context) bool }]()) {
		return true
	}
	reader = reflect.Indirect(reader)
	if reader.Kind() != reflect.Struct || reader.Type().PkgPath() != reflect.TypeFor[client.Options]().PkgPath() {
		return false
	}
	for i := range reader.NumField() {
		field := reader.Field(i)
		if reader.Type().Field(i).Name == "cache" && !field.IsZero() || readsFromCache(field) {
			return true
		}
	}
	return false
}

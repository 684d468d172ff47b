package ctrlruntime

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// This file has all that the package learns from controller-runtime by reflection:
// fields that are private, or that only some versions have. A field that is not
// there counts as unset.

// field follows a path of field names, through pointers and interfaces. It returns
// the zero Value if one of them is missing.
func field(value reflect.Value, path ...string) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	switch {
	case len(path) == 0:
		return value
	case value.Kind() != reflect.Struct:
		return reflect.Value{}
	}
	return field(value.FieldByName(path[0]), path[1:]...)
}

// asksForRequeue also heeds Result.Requeue, which controller-runtime will remove.
func asksForRequeue(result reconcile.Result) bool {
	requeue := field(reflect.ValueOf(result), "Requeue")
	return result.RequeueAfter > 0 || requeue.IsValid() && requeue.Bool()
}

// skipCache opts a write out of read-your-writes consistency. That would make the
// manager cache every object of the kind, a held Secret's data too. And if the object
// is outside the cache's selector, all later reads would wait for it in vain.
type skipCache struct{}

func (skipCache) ApplyToCreate(opts *client.CreateOptions) { disableConsistency(opts) }
func (skipCache) ApplyToPatch(opts *client.PatchOptions)   { disableConsistency(opts) }
func (skipCache) ApplyToDelete(opts *client.DeleteOptions) { disableConsistency(opts) }

func (skipCache) ApplyToSubResourcePatch(opts *client.SubResourcePatchOptions) {
	disableConsistency(opts)
}

func disableConsistency[Options any](opts *Options) {
	if flag := field(reflect.ValueOf(opts), "DisableReadYourWritesConsistency"); flag.IsValid() {
		flag.SetBool(true)
	}
}

// checkBuilder refuses a builder whose controller would run and provision nothing.
// No builder that is right depends on it.
func checkBuilder(b *builder.Builder, own *kind) error {
	unset := func(name string) bool {
		value := field(reflect.ValueOf(b), name)
		return value.IsValid() && value.IsZero()
	}
	if unset("forInput") && unset("watchesInput") && unset("rawSources") { // Complete's sources would hide this from b.
		return fmt.Errorf("b watches nothing: call its For with an empty %s", own.Kind())
	}
	given := field(reflect.ValueOf(b), "forInput", "object")
	if !given.IsValid() {
		return nil
	}
	// Only a typed object's kind is in the scheme. The other forms state theirs.
	kind := field(given, "Kind")
	if content := field(given, "Object"); content.Kind() == reflect.Map {
		kind = field(content.MapIndex(reflect.ValueOf("kind")))
	}
	name := own.Kind()
	if gvk, err := apiutil.GVKForObject(reflect.New(given.Type()).Interface().(client.Object), own.client.Scheme()); err == nil {
		name = gvk.Kind
	} else if kind.IsValid() {
		name = kind.String()
	}
	if name != own.Kind() {
		return fmt.Errorf("b is For %s, but fin is for %s", name, own.Kind())
	}
	return nil
}

// hasOwnTransform reports whether the cache's ByObject gives a kind another
// transform than the default one.
func hasOwnTransform(c cache.Cache, gvk schema.GroupVersionKind) bool {
	inner := reflect.ValueOf(c)
	for field(inner, "Cache").IsValid() { // A user's wrapper embeds the cache.
		inner = field(inner, "Cache")
	}
	byKind := field(inner, "caches")
	if byKind.Kind() != reflect.Map {
		return false
	}
	own := transformOf(byKind.MapIndex(reflect.ValueOf(gvk)))
	return own != 0 && own != transformOf(field(inner, "defaultCache"))
}

// transformOf returns the address of a cache's transform, or 0.
func transformOf(c reflect.Value) (address uintptr) {
	if transform := field(c, "transform"); transform.IsValid() {
		return transform.Pointer()
	}
	if byNamespace := field(c, "namespaceToCache"); byNamespace.IsValid() {
		for _, namespace := range byNamespace.MapKeys() {
			address = max(address, transformOf(byNamespace.MapIndex(namespace)))
		}
	}
	return address
}

// readsFromCache looks for a cache in reader, in controller-runtime's client and in
// its wrappers, such as that for FieldOwner.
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
	reader = field(reader)
	if reader.Kind() != reflect.Struct || reader.Type().PkgPath() != reflect.TypeFor[client.Options]().PkgPath() {
		return false
	}
	for i := range reader.NumField() {
		if readsFromCache(reader.Field(i)) {
			return true
		}
	}
	return field(reader, "cache").IsValid()
}

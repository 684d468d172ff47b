package ctrlruntime

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// This file has all that the package learns from controller-runtime by reflection:
// fields that are unexported, or that only some versions have. A field that is not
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

// asksForRequeue also reads Result.Requeue, which controller-runtime will remove.
func asksForRequeue(result reconcile.Result) bool {
	return result.RequeueAfter > 0 || field(reflect.ValueOf(result), "Requeue").Equal(reflect.ValueOf(true))
}

// skipCache turns off read-your-writes consistency for one write. With it on, the manager
// would cache every object of the kind, including a held Secret's data. And if the object
// is outside the cache's selector, all later reads would wait for it for ever.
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

// isUnset reports whether a field exists and has its zero value.
func isUnset(value reflect.Value, name string) bool {
	value = field(value, name)
	return value.IsValid() && value.IsZero()
}

// A predicateClass says what the predicates on a controller's own kind can do. Each class
// includes those before it.
type predicateClass int

const (
	noPredicates predicateClass = iota
	// controller-runtime's own, such as GenerationChangedPredicate, cannot pause an object.
	detectsChanges
	// An UpdateFunc of the user's most likely detects changes too, but an edit may make it pause.
	filtersUpdates
	// A predicate that can drop a Create event looks at the object's state, as a pause does.
	// This is also the class of a user's own type, and of a field that cannot be read.
	filtersObjects
)

func predicatesOf(b reflect.Value) predicateClass {
	if isUnset(b, "forInput") {
		return filtersObjects // Any source may bring the kind's events.
	}
	return max(classOf(field(b, "globalPredicates")), classOf(field(b, "forInput", "predicates")))
}

// classOf takes a predicate or a list of them.
func classOf(value reflect.Value) (class predicateClass) {
	switch {
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			class = max(class, classOf(field(value.Index(i))))
		}
		return class
	case !value.IsValid() || value.Type().PkgPath() != reflect.TypeFor[predicate.Funcs]().PkgPath():
		return filtersObjects
	case !isUnset(value, "CreateFunc"):
		return classOf(field(value, "predicates")) // Only And and Or have this list.
	case !isUnset(value, "UpdateFunc"):
		return filtersUpdates
	}
	return detectsChanges
}

// checkBuilder refuses a builder whose controller would run and provision nothing.
// A correct builder works without this check.
func checkBuilder(b reflect.Value, own *kind) error {
	if isUnset(b, "forInput") && isUnset(b, "watchesInput") && isUnset(b, "rawSources") { // Complete's sources would hide this from b.
		return fmt.Errorf("b watches nothing: call its For with an empty %s", own.Kind())
	}
	given := field(b, "forInput", "object")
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

// Package objectkey names the object behind a request, an event or a queue item.
package objectkey

import (
	"fmt"
	"reflect"
)

type named interface {
	GetNamespace() string
	GetName() string
}

// Join returns "namespace/name", or the name alone without a namespace.
func Join(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

// Of returns subject's key, or "" if it has none. It never panics, and never
// prints the content of an object, which may be a Secret.
func Of(subject any) (key string) {
	// The subject has just made other code panic, so it may well be a nil pointer.
	defer func() { _ = recover() }()

	if s, ok := subject.(named); ok {
		return Join(s.GetNamespace(), s.GetName())
	}
	v := reflect.Indirect(reflect.ValueOf(subject))
	switch {
	case v.Kind() == reflect.String:
		return v.String()
	case v.CanInt():
		return fmt.Sprint(v.Int())
	case v.CanUint():
		return fmt.Sprint(v.Uint())
	case v.Kind() != reflect.Struct:
		return ""
	}
	// controller-runtime's events, and client-go's tombstone.
	for _, field := range []string{"ObjectNew", "Object", "Obj"} {
		if f := v.FieldByName(field); f.IsValid() && f.CanInterface() {
			if object, ok := f.Interface().(named); ok {
				return Join(object.GetNamespace(), object.GetName())
			}
		}
	}
	// types.NamespacedName, cache.ObjectName and the requests that embed them.
	// Not fmt.Stringer: an API type's String prints every field.
	if name := stringField(v, "Name"); name != "" {
		return Join(stringField(v, "Namespace"), name)
	}
	return ""
}

func stringField(v reflect.Value, name string) string {
	if f := v.FieldByName(name); f.Kind() == reflect.String {
		return f.String()
	}
	return ""
}

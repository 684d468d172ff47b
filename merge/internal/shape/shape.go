// Package shape classifies Go types: which are whole values, which hold locks,
// and which fields of a struct can be seen.
package shape

import (
	"encoding"
	"encoding/json"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Unstructured has its own JSON form, but is not a whole value.
var Unstructured = reflect.TypeFor[unstructured.Unstructured]()

// IsWhole reports whether values of t are copied as one and never entered:
// byte slices, structs with their own JSON or text form, and structs with only
// private fields, unless those include a lock. It does not look through pointers.
func IsWhole(t reflect.Type) bool {
	switch {
	case t.Kind() == reflect.Slice:
		// As in encoding/json, enums with their own form make a list, not base64.
		return t.Elem().Kind() == reflect.Uint8 && !encodesItself(t.Elem())
	case t.Kind() != reflect.Struct || t == Unstructured:
		return false
	}
	whole, known := wholeStructs.Load(t)
	if !known {
		whole = encodesItself(t) || DecodesItself(t) || !HasExported(t) && t.Size() > 0 && !HoldsLock(t)
		wholeStructs.Store(t, whole)
	}
	return whole.(bool)
}

var wholeStructs sync.Map // reflect.Type to bool

func encodesItself(t reflect.Type) bool {
	return has[json.Marshaler](t) || has[encoding.TextMarshaler](t)
}

// DecodesItself reports whether t has an UnmarshalJSON or UnmarshalText method.
func DecodesItself(t reflect.Type) bool {
	return has[json.Unmarshaler](t) || has[encoding.TextUnmarshaler](t)
}

func has[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// HasExported reports whether struct t has an exported field, promoted or its own.
func HasExported(t reflect.Type) bool {
	for _, f := range reflect.VisibleFields(t) {
		if f.IsExported() {
			return true
		}
	}
	return false
}

// HoldsLock reports whether assigning a t would copy a lock.
func HoldsLock(t reflect.Type) bool {
	switch {
	case t.Kind() == reflect.Array:
		return HoldsLock(t.Elem())
	case t.Kind() != reflect.Struct || t.PkgPath() == "sync/atomic":
		return false
	case t.PkgPath() == "sync":
		return true
	case has[sync.Locker](t) && !t.Implements(reflect.TypeFor[sync.Locker]()):
		return true
	}
	for i := range t.NumField() {
		if HoldsLock(t.Field(i).Type) {
			return true
		}
	}
	return false
}

// IsUnset reports whether v says nothing: it is zero, nil, an empty list or
// map, or a struct of those. A Quantity parsed from "0" is set.
func IsUnset(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Struct:
		if v.IsZero() {
			return true
		}
		if v.Type() == reflect.TypeFor[time.Time]() && v.CanInterface() {
			// The zero time is unset in every time zone.
			return v.Interface().(time.Time).IsZero()
		}
		for i := range v.NumField() {
			if !IsUnset(v.Field(i)) {
				return false
			}
		}
		return true
	}
	return v.IsZero()
}

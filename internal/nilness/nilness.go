// Package nilness finds the nil arguments that == nil misses.
package nilness

import "reflect"

// IsNil reports whether v is nil, or an interface that holds a nil of any kind.
func IsNil[T any](v T) bool {
	switch value := reflect.ValueOf(v); value.Kind() {
	case reflect.Invalid:
		return true
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return value.IsNil()
	default:
		return false
	}
}

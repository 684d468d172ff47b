// Package testkit generates and inspects values for the tests of merge.
package testkit

import (
	"fmt"
	"reflect"
	"time"
)

// Shared returns the path of a map, slice or pointer of a that b also reaches,
// private ones included, or "" if there is none.
func Shared(a, b any) string {
	theirs := map[uintptr]bool{}
	walkMemory(reflect.ValueOf(b), nil, func(address uintptr, _ []any) { theirs[address] = true })
	shared := ""
	walkMemory(reflect.ValueOf(a), nil, func(address uintptr, path []any) {
		if theirs[address] && shared == "" {
			shared = fmt.Sprint(path)
		}
	})
	return shared
}

func walkMemory(v reflect.Value, path []any, visit func(uintptr, []any)) {
	switch v.Kind() {
	case reflect.Interface:
		walkMemory(v.Elem(), path, visit)
	case reflect.Pointer:
		// Values of size zero all have one address, and time zones are immutable.
		if !v.IsNil() && v.Type().Elem().Size() > 0 && v.Type() != reflect.TypeFor[*time.Location]() {
			visit(v.Pointer(), path)
			walkMemory(v.Elem(), path, visit)
		}
	case reflect.Slice, reflect.Array:
		if v.Kind() == reflect.Slice && v.Cap() > 0 && v.Type().Elem().Size() > 0 {
			visit(v.Pointer(), path)
		}
		for i := range v.Len() {
			walkMemory(v.Index(i), append(path, i), visit)
		}
	case reflect.Map:
		if !v.IsNil() {
			visit(v.Pointer(), path)
		}
		for it := v.MapRange(); it.Next(); {
			walkMemory(it.Value(), append(path, it.Key()), visit)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			walkMemory(v.Field(i), append(path, v.Type().Field(i).Name), visit)
		}
	}
}

package mergocompat

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// checkCopyable refuses a value whose deep copy would lose state, or would let
// mergo write through to the original. inPlace says that v is the argument
// itself or lies directly in it, where assign spares the private fields.
func checkCopyable(v reflect.Value, inPlace bool) error {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return checkCopyable(v.Elem(), false)
	case reflect.Struct:
		return checkStruct(v, inPlace)
	case reflect.Slice, reflect.Array:
		if isScalar(v.Type().Elem()) {
			return nil
		}
		for i := range v.Len() {
			if err := checkCopyable(v.Index(i), inPlace && v.Kind() == reflect.Array); err != nil {
				return fault.InIndex(err, i)
			}
		}
	case reflect.Map:
		for it := v.MapRange(); it.Next(); {
			if err := checkCopyable(it.Value(), false); err != nil {
				return fault.InField(err, fmt.Sprint(it.Key()))
			}
		}
	}
	return nil
}

func checkStruct(v reflect.Value, inPlace bool) error {
	info := describe(v.Type())
	for i := range info.fields {
		f := &info.fields[i]
		var err error
		switch field := f.In(v); {
		case f.Access == shape.Unreachable && !field.IsZero():
			err = fault.New("the embedded %s is unexported and cannot be copied; export it, or embed it by value without a JSON name", f.Type)
		case f.Access == shape.Private && info.dropsPrivate && !inPlace && hasState(field):
			err = fault.New("%s holds a lock, so a copy would lose this private field; set that value after the merge", v.Type())
		case f.Access != shape.Private && f.Access != shape.Unreachable:
			err = checkCopyable(field, inPlace)
		}
		if err != nil {
			return fault.InField(err, f.Step())
		}
	}
	return nil
}

// hasState reports whether v holds anything besides locks and zeros.
func hasState(v reflect.Value) bool {
	if v.Kind() != reflect.Struct {
		return !v.IsZero()
	}
	if t := v.Type(); t.PkgPath() == "sync" && t != reflect.TypeFor[sync.Map]() {
		return false
	}
	for i := range v.NumField() {
		if hasState(v.Field(i)) {
			return true
		}
	}
	return false
}

// typeInfo holds answers that are slow to get from reflection.
type typeInfo struct {
	whole        bool
	dropsPrivate bool
	fields       []shape.Field
}

var typeInfos sync.Map // reflect.Type to *typeInfo

func describe(t reflect.Type) *typeInfo {
	if info, ok := typeInfos.Load(t); ok {
		return info.(*typeInfo)
	}
	info := &typeInfo{whole: shape.IsWhole(t)}
	if t.Kind() == reflect.Struct {
		// A whole value is copied by its own methods, and the private fields of
		// a protobuf message are its runtime's bookkeeping.
		_, isMessage := reflect.PointerTo(t).MethodByName("ProtoReflect")
		info.dropsPrivate = shape.HoldsLock(t) && !info.whole && !isMessage
		info.fields = shape.Fields(t, shape.IsWhole)
	}
	typeInfos.Store(t, info)
	return info
}

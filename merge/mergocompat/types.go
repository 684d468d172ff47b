package mergocompat

import (
	"reflect"
	"slices"
	"sync"

	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// structInfo holds answers that are slow to get from reflection.
type structInfo struct {
	whole        bool
	holdsLock    bool
	hasPrivate   bool
	dropsPrivate bool // a copy lacks private fields that may matter
	stateful     bool // it has a lock or private fields, and is no API object
	opaque       bool // it has only private fields, and no sign of being data
	fields       []reflect.StructField
}

var structInfos sync.Map // reflect.Type to *structInfo

func describe(t reflect.Type) *structInfo {
	if info, ok := structInfos.Load(t); ok {
		return info.(*structInfo)
	}
	info := &structInfo{whole: shape.IsWhole(t), holdsLock: shape.HoldsLock(t), fields: fieldsOf(t, nil)}
	info.hasPrivate = slices.ContainsFunc(info.fields, func(f reflect.StructField) bool { return !f.IsExported() })
	// The private fields of a protobuf message are its runtime's bookkeeping.
	isMessage := hasMethod(t, "ProtoReflect")
	info.dropsPrivate = info.holdsLock && !info.whole && !isMessage
	info.stateful = (info.holdsLock || info.hasPrivate) && !isMessage && !hasMethod(t, "DeepCopyInto")
	info.opaque = t.Size() > 0 && !shape.HasExported(t) && !shape.DecodesItself(t) && !isMessage &&
		!hasMethod(t, "DeepCopyInto", "DeepCopy", "Clone")
	structInfos.Store(t, info)
	return info
}

func hasMethod(t reflect.Type, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, ok := reflect.PointerTo(t).MethodByName(name)
		return ok
	})
}

// fieldsOf lists the fields of an embedded unexported struct in its place,
// since mergo can write the exported ones among them.
func fieldsOf(t reflect.Type, prefix []int) []reflect.StructField {
	var fields []reflect.StructField
	for i := range t.NumField() {
		f := t.Field(i)
		f.Index = append(slices.Clone(prefix), i)
		if f.Anonymous && !f.IsExported() && f.Type.Kind() == reflect.Struct {
			fields = append(fields, fieldsOf(f.Type, f.Index)...)
		} else {
			fields = append(fields, f)
		}
	}
	return fields
}

func promotesThroughPointer(f reflect.StructField) bool {
	return f.Anonymous && f.Type.Kind() == reflect.Pointer && f.Type.Elem().Kind() == reflect.Struct && shape.HasExported(f.Type.Elem())
}

func isScalar(t reflect.Type) bool {
	return reflect.Bool <= t.Kind() && t.Kind() <= reflect.Complex128 || t.Kind() == reflect.String
}

// losesState reports whether a copy of v would lack a private field that is set.
func losesState(v reflect.Value) bool {
	if v.Kind() != reflect.Struct || !describe(v.Type()).dropsPrivate || !hasState(v) {
		return false
	}
	return slices.ContainsFunc(describe(v.Type()).fields, func(f reflect.StructField) bool {
		if f.IsExported() {
			return losesState(v.FieldByIndex(f.Index))
		}
		return hasState(v.FieldByIndex(f.Index))
	})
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

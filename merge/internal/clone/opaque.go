package clone

import (
	"encoding/json"
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// opaqueCopy copies a whole value whose private state reflection cannot write,
// by the type's own methods. If they cannot, it leaves dst alone. dst may be src.
type opaqueCopy func(dst, src reflect.Value) error

// opaqueCopyOf returns nil for a type that offers no way to copy it.
func opaqueCopyOf(t reflect.Type, holdsLock bool) opaqueCopy {
	pointer := reflect.PointerTo(t)
	// The signatures are checked because a method may be promoted from an
	// embedded type, and then copies only that.
	if m, ok := pointer.MethodByName("DeepCopyInto"); ok && m.Type.NumIn() == 2 && m.Type.In(1) == pointer {
		return byMethod(t, m.Name, func(src reflect.Value) reflect.Value {
			out := reflect.New(t)
			m.Func.Call([]reflect.Value{src, out})
			return out
		})
	}
	for _, name := range []string{"DeepCopy", "Clone"} {
		m, ok := pointer.MethodByName(name)
		if ok && m.Type.NumIn() == 1 && m.Type.NumOut() == 1 && (m.Type.Out(0) == t || m.Type.Out(0) == pointer) {
			return byMethod(t, name, func(src reflect.Value) reflect.Value {
				return m.Func.Call([]reflect.Value{src})[0]
			})
		}
	}
	if !shape.DecodesItself(t) {
		return nil
	}
	return byMethod(t, "marshal or unmarshal", func(src reflect.Value) reflect.Value {
		out := reflect.New(t)
		text, err := json.Marshal(src.Interface())
		if err != nil || json.Unmarshal(text, out.Interface()) != nil {
			return reflect.Value{}
		}
		// Sharing private memory is better than losing what the encoding omits.
		if !holdsLock && !reflect.DeepEqual(src.Interface(), out.Interface()) {
			return reflect.Value{}
		}
		return out
	})
}

// byMethod adapts copyOf, which takes a pointer and returns a copy, a pointer
// to one, or nothing.
func byMethod(t reflect.Type, name string, copyOf func(reflect.Value) reflect.Value) opaqueCopy {
	return func(dst, src reflect.Value) error {
		if !src.CanAddr() {
			addressable := reflect.New(t).Elem()
			addressable.Set(src)
			src = addressable
		}
		var out reflect.Value
		err := fault.Contain(t, name, func() { out = reflect.Indirect(copyOf(src.Addr())) })
		if out.IsValid() {
			dst.Set(out)
		}
		return err
	}
}

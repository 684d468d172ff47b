package mergocompat

import (
	"fmt"
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// copier makes the deep copies that mergo works on. Unlike package clone it
// stops at handles, and tells the rules of them so that mergo does too.
type copier struct {
	rules *rules
	trail clone.Trail
}

func copyOf(argument string, v reflect.Value, r *rules) (reflect.Value, error) {
	out := reflect.New(v.Type()).Elem()
	if err := (&copier{rules: r}).copy(out, v, true); err != nil {
		return out, fmt.Errorf("mergocompat: copying %s: %v", argument, err)
	}
	return out, nil
}

// copy sets dst to a deep copy of src. inPlace says that src is the argument
// itself or lies directly in it, where assign spares the private fields.
func (c *copier) copy(dst, src reflect.Value, inPlace bool) error {
	switch src.Kind() {
	case reflect.Struct:
		return c.copyStruct(dst, src, inPlace)
	case reflect.Array:
		return c.copyEntries(dst, src, inPlace)
	case reflect.Interface:
		if held := src.Elem(); held.IsValid() && !c.isHandle(held, src.NumMethod() > 0) {
			out := reflect.New(held.Type()).Elem()
			err := c.copy(out, held, false)
			dst.Set(out)
			return err
		}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if !src.IsNil() && !c.isHandle(src, false) {
			mark, err := c.trail.Enter(src)
			if err != nil {
				return err
			}
			defer c.trail.Leave(mark)
			return c.copyReference(dst, src)
		}
	}
	dst.Set(src)
	return nil
}

// isHandle reports whether v points to something that a copy cannot stand in
// for. A service is a value held in an interface that has methods.
func (c *copier) isHandle(v reflect.Value, service bool) bool {
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return false
	}
	t := v.Type()
	if c.rules.usersFor(t) != nil || c.rules.usersFor(t.Elem()) != nil {
		return false // The transformer would write to the original.
	}
	info := describe(t.Elem())
	if info.opaque || service && info.stateful || losesState(v.Elem()) {
		c.rules.handles[t] = true
		return true
	}
	return false
}

func (c *copier) copyReference(dst, src reflect.Value) error {
	switch t := src.Type(); t.Kind() {
	case reflect.Pointer:
		dst.Set(reflect.New(t.Elem()))
		return c.copy(dst.Elem(), src.Elem(), false)
	case reflect.Slice:
		dst.Set(reflect.MakeSlice(t, src.Len(), src.Len()))
		return c.copyEntries(dst, src, false)
	}
	dst.Set(reflect.MakeMapWithSize(src.Type(), src.Len()))
	for it := src.MapRange(); it.Next(); {
		entry := reflect.New(src.Type().Elem()).Elem()
		if err := c.copy(entry, it.Value(), false); err != nil {
			return fault.InField(err, fmt.Sprint(it.Key()))
		}
		dst.SetMapIndex(it.Key(), entry)
	}
	return nil
}

func (c *copier) copyEntries(dst, src reflect.Value, inPlace bool) error {
	if src.Kind() == reflect.Slice && isScalar(src.Type().Elem()) {
		reflect.Copy(dst, src)
		return nil
	}
	for i := range src.Len() {
		if err := c.copy(dst.Index(i), src.Index(i), inPlace); err != nil {
			return fault.InIndex(err, i)
		}
	}
	return nil
}

func (c *copier) copyStruct(dst, src reflect.Value, inPlace bool) error {
	info := describe(src.Type())
	if info.whole && info.hasPrivate && (!inPlace || src.Type() != c.rules.entered) {
		// Only the type's own methods can copy those fields.
		if err := clone.For(src.Type()).Copy(dst, src, &c.trail); err != nil {
			return err
		}
	} else if !info.holdsLock {
		dst.Set(src)
	}
	for _, f := range info.fields {
		var err error
		switch value := src.FieldByIndex(f.Index); {
		case f.IsExported():
			err = c.copy(dst.FieldByIndex(f.Index), value, inPlace)
		case promotesThroughPointer(f) && !value.IsNil():
			err = fault.New("the embedded %s is unexported and cannot be copied; export it, or embed it by value", f.Type)
		case info.dropsPrivate && !inPlace && hasState(value):
			err = fault.New("%s holds a lock, so a copy would lose this private field; set that value after the merge", src.Type())
		}
		if err != nil {
			return fault.InField(err, f.Name)
		}
	}
	return nil
}

// Package clone makes deep copies by reflection.
//
// Exported fields are copied deeply. Private fields carry over by assignment,
// or come out zero in a struct that holds a lock. Whole values are copied with
// their private state. A cycle, or nesting past MaxDepth, is a *fault.Error.
package clone

import (
	"fmt"
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Of returns a deep copy of v.
func Of[T any](v T) (T, error) {
	var out, zero T
	dst := reflect.ValueOf(&out).Elem()
	if err := For(dst.Type()).Copy(dst, reflect.ValueOf(&v).Elem(), new(Trail)); err != nil {
		return zero, err
	}
	return out, nil
}

// Value returns an addressable deep copy of v, which must be valid.
func Value(v reflect.Value) (reflect.Value, error) {
	dst := reflect.New(v.Type()).Elem()
	if err := For(v.Type()).Copy(dst, v, new(Trail)); err != nil {
		return reflect.Value{}, err
	}
	return dst, nil
}

// Copy sets dst to a deep copy of src.
func (c *Copier) Copy(dst, src reflect.Value, trail *Trail) error {
	if err := c.Assign(dst, src); err != nil {
		return err
	}
	return c.Detach(dst, trail)
}

// Assign sets dst to a shallow copy of src, without reading any lock in src.
func (c *Copier) Assign(dst, src reflect.Value) error {
	if !c.piecewise {
		dst.Set(src)
		return nil
	}
	dst.SetZero()
	if c.opaque != nil {
		// For the private fields. It may lose exported ones, so those follow.
		if err := c.opaque(dst, src); err != nil {
			return err
		}
	}
	if c.typ.Kind() == reflect.Array {
		return c.elem.AssignEntries(dst, src)
	}
	for i := range c.fields {
		f := &c.fields[i]
		if err := f.copier.Assign(f.In(dst), f.In(src)); err != nil {
			return fault.InField(err, f.Step())
		}
	}
	return nil
}

// AssignEntries assigns the entries of list src to the first ones of list dst.
func (c *Copier) AssignEntries(dst, src reflect.Value) error {
	if !c.piecewise {
		reflect.Copy(dst, src)
		return nil
	}
	for i := range src.Len() {
		if err := c.Assign(dst.Index(i), src.Index(i)); err != nil {
			return fault.InIndex(err, i)
		}
	}
	return nil
}

// Detach turns the shallow copy v into a deep one, in place.
func (c *Copier) Detach(v reflect.Value, trail *Trail) error {
	if c.flat {
		return nil
	}
	kind := v.Kind()
	if kind != reflect.Struct && kind != reflect.Array && v.IsNil() {
		return nil
	}
	if c.typed != nil {
		c.typed(v.Addr().Interface())
		return nil
	}
	switch kind {
	case reflect.Struct:
		return c.detachStruct(v, trail)
	case reflect.Array:
		return c.detachEntries(v, trail)
	case reflect.Interface:
		return c.detachInterface(v, trail)
	}
	if !c.unbounded {
		return c.detachReference(v, trail)
	}
	mark, err := trail.enter(v, true)
	if err != nil {
		return err
	}
	err = c.detachReference(v, trail)
	trail.Leave(mark)
	return err
}

func (c *Copier) detachReference(v reflect.Value, trail *Trail) error {
	switch v.Kind() {
	case reflect.Pointer:
		p := reflect.New(c.elem.typ)
		err := c.elem.Copy(p.Elem(), v.Elem(), trail)
		v.Set(p)
		return err
	case reflect.Slice:
		list := reflect.MakeSlice(c.typ, v.Len(), v.Len())
		if err := c.elem.AssignEntries(list, v); err != nil {
			return err
		}
		v.Set(list)
		return c.detachEntries(v, trail)
	}
	out := reflect.MakeMapWithSize(c.typ, v.Len())
	key, entry := reflect.New(c.typ.Key()).Elem(), reflect.New(c.elem.typ).Elem()
	for it := v.MapRange(); it.Next(); {
		key.SetIterKey(it)
		if err := c.elem.Copy(entry, it.Value(), trail); err != nil {
			return fault.InField(err, fmt.Sprint(key))
		}
		out.SetMapIndex(key, entry)
	}
	v.Set(out)
	return nil
}

func (c *Copier) detachEntries(list reflect.Value, trail *Trail) error {
	if c.elem.flat {
		return nil
	}
	for i := range list.Len() {
		if err := c.elem.Detach(list.Index(i), trail); err != nil {
			return fault.InIndex(err, i)
		}
	}
	return nil
}

func (c *Copier) detachStruct(v reflect.Value, trail *Trail) error {
	for i := range c.deep {
		f := &c.deep[i]
		if err := f.copier.Detach(f.In(v), trail); err != nil {
			return fault.InField(err, f.Step())
		}
	}
	// After the fields, so that the type's own methods never meet a cycle in them.
	if c.opaque != nil && !c.piecewise {
		return c.opaque(v, v)
	}
	return nil
}

func (c *Copier) detachInterface(v reflect.Value, trail *Trail) error {
	held := v.Elem()
	copier := cached(variant{held.Type(), c.dropPrivate})
	if copier.flat && !copier.piecewise {
		return nil
	}
	out := reflect.New(held.Type()).Elem()
	err := copier.Copy(out, held, trail)
	v.Set(out)
	return err
}

// Sanitize turns v, which Go's own assignment made, into what Assign would have.
func (c *Copier) Sanitize(v reflect.Value) error {
	if !c.piecewise {
		return nil
	}
	assigned := reflect.New(c.typ).Elem()
	assigned.Set(v)
	return c.Assign(v, assigned)
}

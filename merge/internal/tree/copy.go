package tree

import (
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// MaxDepth is how many pointers, maps and lists may nest. The API server's JSON
// decoder stops at the same depth.
const MaxDepth = 10_000

// Copier makes deep copies by reflection. Unexported fields carry over by
// assignment, or come out zero in a struct that holds a lock. A whole value is
// copied with its unexported state. The zero Copier is ready to use, by one goroutine.
type Copier struct {
	// DropUnexported leaves unexported fields zero, except in whole values.
	DropUnexported bool
	// Entered holds the structs that do not count as whole values.
	Entered map[reflect.Type]bool
	// Share, if not nil, is asked whether to assign a value instead of copying it.
	// atTop says that no pointer, map, slice or interface leads to the value.
	Share func(v reflect.Value, atTop bool) (bool, error)

	enclosing  []reflect.Value // the pointers, maps and slices that the copy is inside of
	interfaces int             // how many interfaces it is inside of
}

// Values of these types are immutable, and known by their address.
var immutable = []reflect.Type{reflect.TypeFor[time.Time](), reflect.TypeFor[*time.Location](), reflect.TypeOf(numberType)}

// Copy returns an addressable deep copy of v. A cycle is an error.
func (c *Copier) Copy(v reflect.Value) (reflect.Value, error) {
	out := reflect.New(v.Type()).Elem()
	return out, c.copy(out, v)
}

func (c *Copier) copy(dst, src reflect.Value) (err error) {
	kind := src.Kind()
	share := schema.IsScalar(kind)
	if !share && c.Share != nil {
		if share, err = c.Share(src, len(c.enclosing)+c.interfaces == 0); err != nil {
			return err
		}
	}
	switch {
	case share, slices.Contains(immutable, src.Type()):
	case kind == reflect.Struct:
		return c.copyStruct(dst, src)
	case kind == reflect.Array:
		return c.copyEntries(dst, src)
	case src.IsZero():
	case kind == reflect.Interface:
		c.interfaces++
		src, err = c.Copy(src.Elem())
		c.interfaces--
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map:
		if err = c.enter(src); err == nil {
			err = c.copyReference(dst, src)
			c.enclosing = c.enclosing[:len(c.enclosing)-1]
		}
		return err
	}
	dst.Set(src)
	return err
}

// enter finds a cycle as Floyd's algorithm does, by looking only halfway back.
func (c *Copier) enter(v reflect.Value) error {
	if depth := len(c.enclosing); depth >= MaxDepth {
		return tooDeep(0)
	} else if depth > 0 {
		earlier := c.enclosing[depth/2]
		if earlier.Type() == v.Type() && earlier.Pointer() == v.Pointer() && (v.Kind() != reflect.Slice || earlier.Len() == v.Len()) {
			return fieldpath.Errorf("the value contains itself; break the cycle, or make the field that points back unexported")
		}
	}
	c.enclosing = append(c.enclosing, v)
	return nil
}

func tooDeep(line int) error {
	return fieldpath.OnLine(line, "nested deeper than the limit of %d levels; flatten it", MaxDepth)
}

func (c *Copier) copyReference(dst, src reflect.Value) error {
	t := src.Type()
	switch t.Kind() {
	case reflect.Pointer:
		dst.Set(reflect.New(t.Elem()))
		return c.copy(dst.Elem(), src.Elem())
	case reflect.Slice:
		dst.Set(reflect.MakeSlice(t, src.Len(), src.Len()))
		if schema.IsScalar(t.Elem().Kind()) {
			reflect.Copy(dst, src)
			return nil
		}
		return c.copyEntries(dst, src)
	}
	dst.Set(reflect.MakeMapWithSize(t, src.Len()))
	for it := src.MapRange(); it.Next(); {
		entry, err := c.Copy(it.Value())
		if err != nil {
			return fieldpath.InField(err, KeyName(it.Key()))
		}
		dst.SetMapIndex(it.Key(), entry)
	}
	return nil
}

func (c *Copier) copyEntries(dst, src reflect.Value) error {
	for i := range src.Len() {
		if err := c.copy(dst.Index(i), src.Index(i)); err != nil {
			return fieldpath.In(err, fieldpath.Index(i))
		}
	}
	return nil
}

func (c *Copier) copyStruct(dst, src reflect.Value) error {
	g := schema.TypeOf(src.Type())
	whole := g.Whole && !c.Entered[g.Type]
	if whole && c.DropUnexported {
		c.DropUnexported = false
		defer func() { c.DropUnexported = true }()
	}
	assigned := !g.HasLock && (g.Skipped == nil || !c.DropUnexported)
	if assigned {
		dst.Set(src)
	} else {
		dst.SetZero()
	}
	hasState := g.HasLock
	for _, f := range g.Direct {
		switch {
		case !f.IsExported():
			hasState = hasState || refersToMemory(f.Type)
		case assigned && schema.IsScalar(f.Type.Kind()):
		default:
			if err := c.copy(dst.FieldByIndex(f.Index), src.FieldByIndex(f.Index)); err != nil {
				return fieldpath.InField(err, f.JSONName)
			}
		}
	}
	// This comes after the exported fields, so that the type's methods never meet a cycle in them.
	switch {
	case !whole || !hasState:
		return nil
	case g.HasLock && src.CanAddr():
		return copyByMethod(g, dst, src.Addr())
	}
	return copyByMethod(g, dst, dst.Addr())
}

func refersToMemory(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && !slices.Contains(immutable, t) {
		return slices.ContainsFunc(schema.TypeOf(t).Direct, func(f *schema.GoField) bool { return refersToMemory(f.Type) })
	}
	return !schema.IsScalar(t.Kind()) && !slices.Contains(immutable, t)
}

// copyByMethod sets dst to a copy of *src that the type's own methods make. If they
// cannot, it leaves dst alone. The methods' names must be constants, or else the
// linker keeps every method of every type in the program.
func copyByMethod(g *schema.GoType, dst, src reflect.Value) (err error) {
	defer fieldpath.Recover(&err, g, "marshal, Clone, DeepCopy or DeepCopyInto")
	out := reflect.New(g.Type)
	// The signatures are checked because a method may be promoted from an embedded
	// type, and then copies only that.
	if m := src.MethodByName("DeepCopyInto"); m.IsValid() && m.Type().NumIn() == 1 && m.Type().In(0) == src.Type() {
		m.Call([]reflect.Value{out})
		dst.Set(out.Elem())
		return nil
	}
	for _, m := range []reflect.Value{src.MethodByName("DeepCopy"), src.MethodByName("Clone")} {
		if m.IsValid() && m.Type().NumIn() == 0 && m.Type().NumOut() == 1 && schema.Indirect(m.Type().Out(0)) == g.Type {
			dst.Set(reflect.Indirect(m.Call(nil)[0]))
			return nil
		}
	}
	if g.Decodes {
		// Sharing unexported memory is better than losing what the encoding omits.
		text, err := json.Marshal(src.Interface())
		if err == nil && json.Unmarshal(text, out.Interface()) == nil && (g.HasLock || reflect.DeepEqual(src.Interface(), out.Interface())) {
			dst.Set(out.Elem())
		}
	}
	return nil
}

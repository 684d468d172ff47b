package tree

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Build returns the value of type t that n describes. s is the schema of t. The value
// shares no memory with those that the tree was read from, outside unexported fields.
func Build(s *schema.Schema, n *Node, t reflect.Type) (reflect.Value, error) {
	out := reflect.New(t).Elem()
	if t.Kind() == reflect.Pointer {
		out.Set(reflect.New(t.Elem()))
	}
	b := builder{root: s}
	b.build(reflect.Indirect(out), n)
	return out, b.Err
}

type builder struct {
	Walk
	root *schema.Schema // It says which whole values are entered.
	// last is the type of the last converted value. The entries of a list need it again and
	// again, and looking it up each time would take a twentieth of a merge's time.
	last *schema.GoType
}

// build fills dst. dst is zero, unless it is a field that encoding/json does not see.
func (b *builder) build(dst reflect.Value, n *Node) {
	switch t, kind := dst.Type(), dst.Kind(); {
	case b.Err != nil:
	case kind == reflect.String && n.Value.Kind() == reflect.String:
		dst.SetString(n.Value.String())
	case n.owned && n.Value.Type().AssignableTo(t):
		dst.Set(n.Value)
	case kind == reflect.Interface:
		b.untyped(dst, n)
	case n.Kind == Null && (kind != reflect.Pointer || !n.Indirect().IsValid()):
	case kind == reflect.Pointer:
		dst.Set(reflect.New(t.Elem()))
		b.build(dst.Elem(), n)
	case n.Kind != Leaf || n.Indirect().Type() != t:
		b.convert(dst, n)
	case t == quantityType: // It is the commonest whole value, and calling its method by reflection is slow.
		*dst.Addr().Interface().(*resource.Quantity) = n.Indirect().Interface().(resource.Quantity).DeepCopy()
	case kind == reflect.Struct:
		b.structFields(dst, n, schema.TypeOf(t))
		b.Check(n, copyState(dst, n.Indirect()))
	case kind == reflect.Slice:
		dst.SetBytes(slices.Clone(n.Indirect().Bytes()))
	default:
		dst.Set(n.Indirect())
	}
}

// convert fills dst from an object, from a list, or from a leaf of another type.
func (b *builder) convert(dst reflect.Value, n *Node) {
	if b.last == nil || b.last.Type != dst.Type() {
		b.last = schema.TypeOf(dst.Type())
	}
	g, kind := b.last, dst.Kind()
	switch entered := !b.root.IsWhole(g); {
	case entered && n.Kind == Object && kind == reflect.Struct:
		b.structFields(dst, n, g)
	case entered && n.Kind == Object && kind == reflect.Map:
		b.mapEntries(dst, n)
	case entered && n.Kind == List && (kind == reflect.Slice || kind == reflect.Array):
		b.listEntries(dst, n)
	default:
		decoded, err := Decode(g, n)
		b.Check(n, err)
		dst.Set(decoded.Value)
	}
}

// untyped fills an interface. A Go value keeps its type, and a document's value gets
// the type that it would have in an Unstructured.
func (b *builder) untyped(dst reflect.Value, n *Node) {
	t := objectType
	switch {
	case n.Value.IsValid():
		t = n.Value.Type()
	case n.Kind == Null:
		return
	case n.Kind == List:
		t = listType
	}
	if t == numberType && n.Line > 0 {
		if _, err := json.Number(n.Text()).Int64(); err == nil {
			t = reflect.TypeFor[int64]()
		} else if strings.ContainsAny(n.Text(), ".eE") {
			t = reflect.TypeFor[float64]()
		}
	}
	if !t.AssignableTo(dst.Type()) {
		b.Failf(n, "a document cannot fill this %s; set it in the base", dst.Type())
		return
	}
	value := reflect.New(t).Elem()
	b.build(value, n)
	dst.Set(value)
}

func (b *builder) listEntries(dst reflect.Value, n *Node) {
	if dst.Kind() == reflect.Slice {
		dst.Set(reflect.MakeSlice(dst.Type(), len(n.Items), len(n.Items)))
	}
	if len(n.Items) > dst.Len() {
		b.Failf(n, "the list is too long; write at most %d entries", dst.Len())
		return
	}
	for i, item := range n.Items {
		b.build(dst.Index(i), item)
	}
}

func (b *builder) mapEntries(dst reflect.Value, n *Node) {
	t := dst.Type()
	dst.Set(reflect.MakeMapWithSize(t, len(n.Items)))
	name, entry := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
	for _, item := range n.Items {
		key, known := item.Key.(reflect.Value)
		switch {
		case known && key.Type() == t.Key():
		case name.Kind() == reflect.String:
			name.SetString(item.Name)
			key = name
		default:
			key = b.DecodeKey(t, item)
		}
		entry.SetZero()
		b.build(entry, item)
		dst.SetMapIndex(key, entry)
	}
}

func (b *builder) structFields(dst reflect.Value, n *Node, g *schema.GoType) {
	if original := n.Indirect(); (g.Skipped != nil || g.Pointers != nil) && original.IsValid() && original.Type() == g.Type {
		carryOver(dst, original, g)
	}
	if g.Content != nil && n.Kind == Object && (len(n.Items) != 1 || n.Items[0].Key != g.Content) {
		b.mapEntries(fieldOf(dst, g.Content), n)
		return
	}
	for _, item := range n.Items {
		f, _ := item.Key.(*schema.GoField)
		if f == nil || f.Struct != g {
			f = g.ByName[item.Name]
		}
		if f != nil {
			b.build(fieldOf(dst, f), item)
		}
	}
}

// carryOver copies to dst those fields of original that the tree does not hold.
func carryOver(dst, original reflect.Value, g *schema.GoType) {
	if g.HasLock {
		return
	}
	dst.Set(original)
	for _, index := range g.Pointers {
		if pointer, err := dst.FieldByIndexErr(index); err == nil && !pointer.IsNil() {
			own := reflect.New(pointer.Type().Elem())
			if !schema.TypeOf(own.Type().Elem()).HasLock {
				own.Elem().Set(pointer.Elem())
			}
			pointer.Set(own)
		}
	}
	for _, f := range g.Fields {
		if field := f.In(dst); field.IsValid() {
			field.SetZero()
		}
	}
}

// fieldOf returns a struct's field, and allocates the embedded pointers that lead to it.
func fieldOf(v reflect.Value, f *schema.GoField) reflect.Value {
	for _, i := range f.Index {
		if v.Kind() == reflect.Pointer && v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		v = reflect.Indirect(v).Field(i)
	}
	return v
}

// copyState stops a whole value from sharing unexported memory with its original.
// Only the type's own methods can copy that memory.
func copyState(dst, original reflect.Value) (err error) {
	g, src := schema.TypeOf(dst.Type()), dst.Addr()
	if !g.HasState {
		return nil
	}
	if g.HasLock && original.CanAddr() {
		src = original.Addr()
	}
	defer fieldpath.Recover(&err, g, "marshal, Clone, DeepCopy or DeepCopyInto")
	out := reflect.New(g.Type)
	// The signatures are checked because a method may be promoted from an embedded
	// type, and then copies only that.
	for _, m := range g.CopyMethods {
		switch t := m.Type; {
		case t.NumIn() == 2 && t.In(1) == src.Type():
			m.Func.Call([]reflect.Value{src, out})
		case t.NumIn() == 1 && t.NumOut() == 1 && schema.Indirect(t.Out(0)) == g.Type:
			out = m.Func.Call([]reflect.Value{src})[0]
		default:
			continue
		}
		dst.Set(reflect.Indirect(out))
		return nil
	}
	// Sharing unexported memory is better than losing what the encoding omits.
	if text, err := json.Marshal(src.Interface()); err == nil && g.Decodes && json.Unmarshal(text, out.Interface()) == nil &&
		(g.HasLock || reflect.DeepEqual(src.Interface(), out.Interface())) {
		dst.Set(out.Elem())
	}
	return nil
}

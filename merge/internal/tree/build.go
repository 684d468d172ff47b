package tree

import (
	"cmp"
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
	return out, (&builder{root: s}).build(reflect.Indirect(out), n)
}

type builder struct {
	typeCache
	root *schema.Schema // It tells which types are entered.
}

// build fills dst, which is zero unless it is a field that only Go sees.
func (b *builder) build(dst reflect.Value, n *Node) error {
	switch t, kind := dst.Type(), dst.Kind(); {
	case kind == reflect.String && n.Value.Kind() == reflect.String:
		dst.SetString(n.Value.String())
	case n.owned && n.Value.Type().AssignableTo(t):
		dst.Set(n.Value)
	case kind == reflect.Interface:
		return b.untyped(dst, n)
	case n.Kind == Null && (kind != reflect.Pointer || !n.Indirect().IsValid()):
	case kind == reflect.Pointer:
		dst.Set(reflect.New(t.Elem()))
		return b.build(dst.Elem(), n)
	case n.Kind != Leaf:
		return b.collection(dst, n)
	case n.Indirect().Type() != t:
		return b.decode(dst, n)
	case t == quantityType: // It is the commonest whole value, and a call by reflection is slow.
		*dst.Addr().Interface().(*resource.Quantity) = n.Indirect().Interface().(resource.Quantity).DeepCopy()
	case kind == reflect.Struct:
		return b.wholeStruct(dst, n)
	case kind == reflect.Slice:
		dst.SetBytes(slices.Clone(n.Indirect().Bytes()))
	default:
		dst.Set(n.Indirect())
	}
	return nil
}

func (b *builder) decode(dst reflect.Value, n *Node) error {
	decoded, err := Decode(b.typeOf(dst.Type()), n)
	if err == nil {
		dst.Set(decoded.Value)
	}
	return err
}

// untyped keeps the type that a value had. What a document wrote gets the types of an Unstructured.
func (b *builder) untyped(dst reflect.Value, n *Node) error {
	var t reflect.Type
	switch {
	case n.Value.IsValid():
		t = n.Value.Type()
	case n.Kind == Null:
		return nil
	case n.Kind == List:
		t = listType
	default:
		t = objectType
	}
	if t == numberType && n.Line > 0 {
		if _, err := json.Number(n.Text()).Int64(); err == nil {
			t = reflect.TypeFor[int64]()
		} else if strings.ContainsAny(n.Text(), ".eE") {
			t = reflect.TypeFor[float64]()
		}
	}
	if !t.AssignableTo(dst.Type()) {
		return n.Errorf("a document cannot fill this %s; set it in the base", dst.Type())
	}
	value := reflect.New(t).Elem()
	err := b.build(value, n)
	dst.Set(value)
	return err
}

func (b *builder) collection(dst reflect.Value, n *Node) error {
	switch g, kind := b.typeOf(dst.Type()), dst.Kind(); {
	case b.root.IsWhole(g):
	case n.Kind == Object && kind == reflect.Struct:
		return b.structFields(dst, n, g)
	case n.Kind == Object && kind == reflect.Map:
		return b.mapEntries(dst, n)
	case n.Kind == List && (kind == reflect.Slice || kind == reflect.Array):
		return b.listEntries(dst, n)
	}
	return b.decode(dst, n)
}

func (b *builder) listEntries(dst reflect.Value, n *Node) error {
	if dst.Kind() == reflect.Slice {
		dst.Set(reflect.MakeSlice(dst.Type(), len(n.Items), len(n.Items)))
	}
	if len(n.Items) > dst.Len() {
		return n.Errorf("the list is too long; write at most %d entries", dst.Len())
	}
	for i, item := range n.Items {
		if err := b.build(dst.Index(i), item); err != nil {
			return fieldpath.In(err, fieldpath.Index(i))
		}
	}
	return nil
}

func (b *builder) mapEntries(dst reflect.Value, n *Node) error {
	t := dst.Type()
	dst.Set(reflect.MakeMapWithSize(t, len(n.Items)))
	name, entry := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
	for _, item := range n.Items {
		var err error
		key, known := item.Key.(reflect.Value)
		switch {
		case known && key.Type() == t.Key():
		case name.Kind() == reflect.String:
			name.SetString(item.Name)
			key = name
		default:
			key, err = DecodeKey(t, item)
		}
		entry.SetZero()
		if err = cmp.Or(err, b.build(entry, item)); err != nil {
			return fieldpath.InField(err, item.Name)
		}
		dst.SetMapIndex(key, entry)
	}
	return nil
}

func (b *builder) structFields(dst reflect.Value, n *Node, g *schema.GoType) error {
	if original := n.Indirect(); (g.Skipped != nil || g.Pointers != nil) && original.IsValid() && original.Type() == g.Type {
		carryOver(dst, original, g)
	}
	if g.Content != nil && n.Kind == Object && (len(n.Items) != 1 || n.Items[0].Key != g.Content) {
		return b.mapEntries(fieldOf(dst, g.Content), n)
	}
	for _, item := range n.Items {
		f, _ := item.Key.(*schema.GoField)
		if f == nil || f.Struct != g {
			f = g.ByName[item.Name]
		}
		if f != nil {
			if err := b.build(fieldOf(dst, f), item); err != nil {
				return fieldpath.InField(err, item.Name)
			}
		}
	}
	return nil
}

// carryOver gives dst those fields of original that are not in the tree.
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

// wholeStruct copies a whole value. Only the type's own methods can copy its unexported state.
func (b *builder) wholeStruct(dst reflect.Value, n *Node) (err error) {
	g, src := b.typeOf(dst.Type()), dst.Addr()
	if err := b.structFields(dst, n, g); err != nil || !g.HasState {
		return err
	}
	if g.HasLock && n.Indirect().CanAddr() {
		src = n.Indirect().Addr()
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

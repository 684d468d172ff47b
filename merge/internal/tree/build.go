package tree

import (
	"bytes"
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Build returns the value of type t that n describes. s is the schema of t.
// The value takes over the memory of n's leaves, so build a tree only once.
func Build(s *schema.Schema, n *Node, t reflect.Type) (reflect.Value, error) {
	out := reflect.New(t).Elem()
	if t.Kind() == reflect.Pointer {
		out.Set(reflect.New(t.Elem()))
	}
	return out, build(s, reflect.Indirect(out), n)
}

// build sets all of dst. Of s, it only uses which types are entered.
func build(s *schema.Schema, dst reflect.Value, n *Node) error {
	t := dst.Type()
	switch kind := t.Kind(); {
	case n.Kind <= Leaf && n.Value.IsValid() && n.Value.Type() == t:
		dst.Set(n.Value)
		return nil
	case kind == reflect.Interface:
		return buildUntyped(s, dst, n)
	case n.Kind == Null:
		dst.SetZero()
		return nil
	case kind == reflect.Pointer:
		dst.Set(reflect.New(t.Elem()))
		return build(s, dst.Elem(), n)
	}
	switch g := schema.TypeOf(t); {
	case n.Kind == Leaf || s.IsWhole(g) || n.Line > 0 && g.Decodes:
	case n.Kind == List && (t.Kind() == reflect.Slice || t.Kind() == reflect.Array):
		return buildList(s, dst, n)
	case n.Kind == Object && t.Kind() == reflect.Map:
		return buildMap(s, dst, n)
	case n.Kind == Object && t.Kind() == reflect.Struct:
		return buildStruct(s, dst, n, g)
	}
	if original := n.Indirect(); original.IsValid() && original.Type() == t && (n.Kind == Leaf || isUnchanged(s, n)) {
		dst.Set(original)
		return nil
	}
	value, err := Decode(schema.TypeOf(t), n)
	if err == nil {
		dst.Set(value)
	}
	return err
}

// isUnchanged reports whether n still has the content of the whole value that it was read from.
func isUnchanged(s *schema.Schema, n *Node) bool {
	original, err := new(reader).openJSON(s, &Node{Kind: Leaf, Value: n.Value})
	if err != nil {
		return false
	}
	was, wasErr := original.JSON()
	is, isErr := n.JSON()
	return cmp.Or(wasErr, isErr) == nil && bytes.Equal(was, is)
}

// buildUntyped keeps the type that a value had. What a document wrote gets the types of an Unstructured.
func buildUntyped(s *schema.Schema, dst reflect.Value, n *Node) (err error) {
	value := n.Value
	switch {
	case n.Kind >= Object:
		t := objectType
		if value.IsValid() {
			t = value.Type()
		} else if n.Kind == List {
			t = listType
		}
		value = reflect.New(t).Elem()
		err = build(s, value, n)
	case !value.IsValid():
		value = reflect.Zero(dst.Type())
	case n.Line > 0 && value.Type() == numberType:
		number := json.Number(value.String())
		if i, err := number.Int64(); err == nil {
			value = reflect.ValueOf(i)
		} else if strings.ContainsAny(value.String(), ".eE") {
			value, err = Decode(schema.TypeOf(reflect.TypeFor[float64]()), n)
			if err != nil {
				return err
			}
		}
	}
	if !value.Type().AssignableTo(dst.Type()) {
		return n.Errorf("a document cannot fill this %s; set it in the base", dst.Type())
	}
	dst.Set(value)
	return err
}

func buildList(s *schema.Schema, dst reflect.Value, n *Node) error {
	if dst.SetZero(); dst.Kind() == reflect.Slice {
		dst.Set(reflect.MakeSlice(dst.Type(), len(n.Items), len(n.Items)))
	}
	if len(n.Items) > dst.Len() {
		return n.Errorf("the list is too long; write at most %d entries", dst.Len())
	}
	for i, item := range n.Items {
		if err := build(s, dst.Index(i), item); err != nil {
			return fieldpath.In(err, fieldpath.Index(i))
		}
	}
	return nil
}

func buildMap(s *schema.Schema, dst reflect.Value, n *Node) error {
	t := dst.Type()
	dst.Set(reflect.MakeMapWithSize(t, len(n.Items)))
	key, entry := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
	for _, item := range n.Items {
		if item.Key != nil && reflect.TypeOf(item.Key).AssignableTo(t.Key()) {
			key.Set(reflect.ValueOf(item.Key))
		} else if key.Kind() == reflect.String {
			key.SetString(item.Name)
		} else if decoded, err := DecodeKey(t, item); err == nil {
			key.Set(decoded)
		} else {
			return fieldpath.InField(err, item.Name)
		}
		if err := build(s, entry, item); err != nil {
			return fieldpath.InField(err, item.Name)
		}
		dst.SetMapIndex(key, entry)
	}
	return nil
}

func buildStruct(s *schema.Schema, dst reflect.Value, n *Node, g *schema.GoType) error {
	dst.SetZero()
	if original := n.Indirect(); (g.Skipped != nil || g.Pointers != nil) && original.IsValid() && original.Type() == g.Type {
		carryOver(dst, original, g)
	}
	if g.Content != nil {
		return buildMap(s, fieldOf(dst, g.Content), n)
	}
	for _, item := range n.Items {
		if f := g.ByName[item.Name]; f != nil {
			if err := build(s, fieldOf(dst, f), item); err != nil {
				return fieldpath.InField(err, item.Name)
			}
		}
	}
	return nil
}

// carryOver gives dst those fields of original that are not in the tree.
func carryOver(dst, original reflect.Value, g *schema.GoType) {
	dst.Set(original)
	// The tree's leaves may point into an embedded struct, so dst gets its own.
	for _, index := range g.Pointers {
		if pointer, err := dst.FieldByIndexErr(index); err == nil && !pointer.IsNil() {
			own := reflect.New(pointer.Type().Elem())
			own.Elem().Set(pointer.Elem())
			pointer.Set(own)
		}
	}
	for _, f := range g.Fields {
		if field, err := dst.FieldByIndexErr(f.Index); err == nil {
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

package tree

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// From returns the tree of a deep copy of value. A nil pointer is an empty value.
//
// A struct has a node for each field that encoding/json writes, and for each empty
// slice or map that is not nil. The entries of a map are sorted by name.
func From(s *schema.Schema, value any) (*Node, error) {
	return from(s, value, Copier{Entered: s.Entered})
}

// FromOverlay is From without the unexported fields.
func FromOverlay(s *schema.Schema, value any) (*Node, error) {
	return from(s, value, Copier{Entered: s.Entered, DropUnexported: true})
}

func from(s *schema.Schema, value any, c Copier) (*Node, error) {
	v := reflect.Indirect(reflect.ValueOf(value))
	if !v.IsValid() {
		v = reflect.Zero(reflect.TypeOf(value).Elem())
	}
	v, err := c.Copy(v)
	if err != nil {
		return nil, err
	}
	n, err := new(reader).read(s, v)
	n.Zero = IsUnset(v)
	return n, err
}

// allocator makes nodes in batches, which is several times as fast as singly.
type allocator struct {
	free    []Node
	pending []*Node // the items of all the objects and lists that are being read
}

func (a *allocator) newNode() *Node {
	const batch = 32
	if len(a.free) == 0 {
		a.free = make([]Node, batch)
	}
	n := &a.free[0]
	a.free = a.free[1:]
	return n
}

// take removes and returns the pending items from start on.
func (a *allocator) take(start int) []*Node {
	items := slices.Clone(a.pending[start:])
	a.pending = a.pending[:start]
	return items
}

// reader makes the tree of a value that has no cycle, and that nothing else uses.
type reader struct{ allocator }

func (r *reader) read(s *schema.Schema, v reflect.Value) (n *Node, err error) {
	n = r.newNode()
	untyped := v.Kind() == reflect.Interface
	for n.Value = v; v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface; v = v.Elem() {
		if v.Kind() == reflect.Interface {
			n.Value = v.Elem()
		}
	}
	n.Kind = Leaf
	var g *schema.GoType
	if v.Kind() == reflect.Struct {
		if g = schema.TypeOf(v.Type()); g.Content != nil && !s.IsWhole(g) {
			v, _ = v.FieldByIndexErr(g.Content.Index) // Behind a nil pointer, it is null.
		}
	}
	switch kind := v.Kind(); {
	case kind == reflect.Invalid, (kind == reflect.Map || kind == reflect.Slice) && v.IsNil():
		n.Kind, n.Zero = Null, untyped
	case kind == reflect.Map:
		n.Kind = Object
		err = r.mapEntries(s, n, v)
	case kind == reflect.Array, kind == reflect.Slice && !schema.TypeOf(v.Type()).Whole:
		n.Kind = List
		err = r.listEntries(s, n, v)
	case kind != reflect.Struct:
	case !s.IsWhole(g):
		n.Kind = Object
		err = r.structFields(s, n, v, g)
	case s.Loose && s.Kind != schema.Leaf:
		var content *Node
		if content, err = r.openJSON(s, n); err == nil {
			n.Kind, n.Items = content.Kind, content.Items
		}
	}
	return n, err
}

// openJSON returns the untyped data in the JSON form of a whole value, such as a RawExtension.
func (r *reader) openJSON(s *schema.Schema, whole *Node) (*Node, error) {
	text, err := whole.JSON()
	if err != nil {
		return nil, err
	}
	var data any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&data) != nil {
		return nil, tooDeep(0) // The text is valid, since it was just encoded.
	}
	return r.read(s, reflect.ValueOf(data))
}

func (r *reader) structFields(s *schema.Schema, n *Node, v reflect.Value, g *schema.GoType) error {
	start := len(r.pending)
	for _, f := range g.Fields {
		field, err := v.FieldByIndexErr(f.Index)
		if err != nil || f.OmitEmpty && field.Kind() != reflect.Struct && field.IsZero() {
			continue // The error says that an embedded pointer is nil.
		}
		item, err := r.read(s.Child(f.JSONName), field)
		if err != nil {
			return fieldpath.InField(err, f.JSONName)
		}
		item.Name, item.Hidden, item.Zero = f.JSONName, f.Hidden, item.Zero || IsUnset(field)
		r.pending = append(r.pending, item)
	}
	n.Items = r.take(start)
	return nil
}

func (r *reader) mapEntries(s *schema.Schema, n *Node, v reflect.Value) error {
	n.Items = make([]*Node, 0, v.Len())
	for it := v.MapRange(); it.Next(); {
		key := it.Key()
		name := KeyName(key)
		item, err := r.read(s.Child(name), it.Value())
		if err != nil {
			return fieldpath.InField(err, name)
		}
		if item.Name = name; key.Kind() != reflect.String {
			item.Key = key.Interface()
		}
		n.Items = append(n.Items, item)
	}
	slices.SortFunc(n.Items, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func (r *reader) listEntries(s *schema.Schema, n *Node, v reflect.Value) error {
	n.Items = make([]*Node, v.Len())
	for i := range n.Items {
		item, err := r.read(s.Elem, v.Index(i))
		if whole := item.Indirect(); err == nil && s.Keys != nil && item.Kind == Leaf && whole.Kind() == reflect.Struct {
			err = r.structFields(s.Elem, item, whole, schema.TypeOf(whole.Type())) // Its key may be among them.
		}
		if err != nil {
			return fieldpath.In(err, fieldpath.Index(i))
		}
		n.Items[i] = item
	}
	return nil
}

// KeyName returns the name that JSON gives a map's key.
func KeyName(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}
	if _, ownForm := key.Interface().(encoding.TextMarshaler); ownForm || key.CanInt() || key.CanUint() {
		return NewLeaf(key.Interface()).Text()
	}
	return fmt.Sprint(key)
}

// Text returns a leaf's string, or else its JSON form without quotes. For other nodes it returns "".
func (n *Node) Text() string {
	switch v := n.Indirect(); {
	case n == nil || n.Kind != Leaf:
		return ""
	case v.Kind() == reflect.String:
		return v.String()
	case v.CanInt() && v.Type().PkgPath() == "":
		return strconv.FormatInt(v.Int(), 10)
	}
	text, _ := n.JSON() // What has no JSON form has no text.
	return strings.Trim(string(text), `"`)
}

// IsUnset reports whether v is zero, an empty slice or map, or a struct of those.
// A Quantity that was parsed from "0" is set.
func IsUnset(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Struct:
		if v.Type() == immutable[0] && v.CanInterface() {
			return v.Interface().(time.Time).IsZero() // in any time zone
		}
		for i := range v.NumField() {
			if !IsUnset(v.Field(i)) {
				return false
			}
		}
		return true
	}
	return v.IsZero()
}

var (
	objectType = reflect.TypeFor[map[string]any]()
	listType   = reflect.TypeFor[[]any]()
)

// Refine returns the schema of an untyped place, given what the nodes hold there: a
// typed value, or an object of a built-in kind. The first node that tells decides.
func Refine(s *schema.Schema, nodes ...*Node) (_ *schema.Schema, err error) {
	for _, n := range nodes {
		if !s.Untyped || n == nil || n.Kind < Object {
			continue
		}
		if v := n.Indirect(); s.Go.Kind() == reflect.Interface && v.IsValid() && v.Type() != objectType && v.Type() != listType {
			if s, err = s.Holding(v.Type(), false); err != nil {
				return nil, err
			}
		}
		// Within untyped data, an apiVersion and a kind are more often a reference than an object.
		if s.Untyped && s.Go.Kind() != reflect.Interface {
			if t := schema.OfKind(n.Get("apiVersion").Text(), n.Get("kind").Text()); t != nil {
				return s.Holding(t, true)
			}
		}
	}
	return s, nil
}

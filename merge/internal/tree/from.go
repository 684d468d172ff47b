package tree

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// MaxDepth is how many pointers, maps and lists may nest. The API server's JSON
// decoder stops at the same depth.
const MaxDepth = 10_000

func tooDeep(line int) error {
	return fieldpath.OnLine(line, "nested deeper than the limit of %d levels; flatten it", MaxDepth)
}

// From returns the tree of value. A nil pointer is an empty value, and a cycle is an error.
// The leaves refer to the value's memory until Build copies them. Changing the tree
// does not change the value.
//
// A struct has a node for each field that encoding/json writes, and for each empty
// slice or map that is not nil. The entries of a map are sorted by name.
// The tree of an overlay lacks the unexported fields.
func (a *Arena) From(s *schema.Schema, value any, overlay bool) (*Node, error) {
	v := reflect.Indirect(reflect.ValueOf(value))
	if !v.IsValid() {
		v = reflect.Zero(reflect.TypeOf(value).Elem())
	}
	return (&reader{Arena: a, dropUnexported: overlay}).field(s, v)
}

// Copy returns an addressable deep copy of v. Unexported fields carry over by assignment,
// or come out zero in a struct that holds a lock. A whole value other than the struct
// entered is copied with its unexported state.
//
// share, if not nil, is asked whether to assign a pointer or an interface instead of
// copying it. atTop says that no pointer, map or slice leads to the value.
func Copy(v reflect.Value, entered reflect.Type, share func(v reflect.Value, atTop bool) (bool, error)) (reflect.Value, error) {
	s, out := schema.Untyped(map[reflect.Type]bool{entered: true}), reflect.New(v.Type()).Elem()
	n, err := (&reader{Arena: new(Arena), asInGo: true, share: share}).read(s, v)
	if err != nil {
		return out, err
	}
	return out, (&builder{root: s}).build(out, n)
}

type reader struct {
	*Arena
	dropUnexported bool
	asInGo         bool // It reads the fields that Go sees, and not those that JSON does.
	share          func(v reflect.Value, atTop bool) (bool, error)
	enclosing      []reflect.Value // the pointers, maps and slices that it is inside of
}

// field is read for a place where a zero value is not set.
func (r *reader) field(s *schema.Schema, v reflect.Value) (*Node, error) {
	n, err := r.read(s, v)
	if v.Kind() == reflect.Struct && n.Kind != Leaf && !s.TypeOf(v.Type()).Whole {
		// Its unexported fields may not be read, since a lock may guard them.
		n.Zero = !slices.ContainsFunc(n.Items, func(item *Node) bool { return !item.Zero })
	} else {
		n.Zero = n.Zero || IsUnset(v)
	}
	return n, err
}

// Values of these types are immutable, and known by their address.
var immutable = []reflect.Type{reflect.TypeFor[*time.Location](), reflect.TypeOf(numberType)}

func (r *reader) read(s *schema.Schema, v reflect.Value) (n *Node, err error) {
	n = r.NewNode()
	n.Kind, n.Value = Leaf, v
	depth := len(r.enclosing)
	untyped := v.Kind() == reflect.Interface
	for ; v.IsValid() && (v.Kind() != reflect.Struct || r.share != nil); v = v.Elem() {
		if r.share != nil {
			n.owned, err = r.share(v, len(r.enclosing) == 0)
		}
		if n.owned = n.owned || v.Kind() == reflect.Pointer && !v.IsNil() && slices.Contains(immutable, v.Type()); n.owned || err != nil {
			n.Value, r.enclosing = v, r.enclosing[:depth]
			return n, err
		}
		if err := r.enter(v); err != nil {
			return n, err
		}
		if v.Kind() == reflect.Interface {
			n.Value = v.Elem()
		} else if v.Kind() != reflect.Pointer {
			break
		}
	}
	var g *schema.GoType
	if v.Kind() == reflect.Struct {
		if g = s.TypeOf(v.Type()); g.Content != nil && !r.asInGo && !s.IsWhole(g) {
			v = g.Content.In(v) // Behind a nil pointer, it is null.
		}
	}
	switch kind := v.Kind(); {
	case kind == reflect.Invalid, (kind == reflect.Map || kind == reflect.Slice) && v.IsNil():
		n.Kind, n.Zero = Null, untyped
	case kind == reflect.Map:
		err = r.mapEntries(s, n, v)
	case kind == reflect.Struct && g.Type != quantityType:
		err = r.structFields(s, n, v, g)
	case kind == reflect.Array, kind == reflect.Slice && !s.TypeOf(v.Type()).Whole:
		n.Kind, n.Items = List, r.NewItems(v.Len())[:v.Len()]
		for i := range n.Items {
			if n.Items[i], err = r.read(s.Elem, v.Index(i)); err != nil {
				return n, fieldpath.In(err, fieldpath.Index(i))
			}
		}
	}
	r.enclosing = r.enclosing[:depth]
	return n, err
}

// enter notes a pointer, map or slice. It finds a cycle as Floyd's algorithm does, by
// looking only halfway back.
func (r *reader) enter(v reflect.Value) error {
	kind, depth := v.Kind(), len(r.enclosing)
	if kind != reflect.Pointer && kind != reflect.Map && kind != reflect.Slice || v.IsNil() {
		return nil
	}
	if r.enclosing = append(r.enclosing, v); depth == MaxDepth {
		return tooDeep(0)
	}
	if earlier := r.enclosing[depth/2]; depth > 0 && earlier.Type() == v.Type() && earlier.Pointer() == v.Pointer() && (kind != reflect.Slice || earlier.Len() == v.Len()) {
		return fieldpath.Errorf("the value contains itself; break the cycle, or make the field that points back unexported")
	}
	return nil
}

// structFields also reads the exported fields of a whole value, so that Build can
// copy them, and a list can be keyed by them.
func (r *reader) structFields(s *schema.Schema, n *Node, v reflect.Value, g *schema.GoType) error {
	start := len(r.pending)
	fields, whole := g.Fields, s.IsWhole(g)
	if whole || r.asInGo {
		fields = g.Direct
	}
	drop := r.dropUnexported
	if whole {
		r.dropUnexported = false
	} else if n.Kind = Object; drop && g.Skipped != nil {
		n.Value = reflect.Zero(n.Value.Type())
	}
	for _, f := range fields {
		field := f.In(v)
		if !field.IsValid() || f.PkgPath != "" || f.OmitEmpty && field.Kind() != reflect.Struct && field.IsZero() {
			continue
		}
		var item *Node
		var err error
		if schema.IsScalar(field.Kind()) {
			item = r.NewNode()
			item.Kind, item.Value, item.Zero = Leaf, field, !f.OmitEmpty && field.IsZero()
		} else if item, err = r.field(s.Child(f.JSONName), field); err != nil {
			return fieldpath.InField(err, f.JSONName)
		}
		item.Name, item.Hidden, item.Key = f.JSONName, f.Hidden, f
		r.pending = append(r.pending, item)
	}
	if n.Items, r.dropUnexported = r.take(start), drop; whole && s.Loose && s.Kind != schema.Leaf {
		return r.openJSON(s, n)
	}
	return nil
}

// openJSON gives a whole value, such as a RawExtension, the untyped data in its JSON form.
func (r *reader) openJSON(s *schema.Schema, n *Node) error {
	text, err := n.JSON()
	if err != nil {
		return err
	}
	var data any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&data) // The encoder has just checked the text.
	content, err := r.read(s, reflect.ValueOf(data))
	if content.Kind != Leaf {
		n.Kind, n.Items = content.Kind, content.Items
	}
	return err
}

func (r *reader) mapEntries(s *schema.Schema, n *Node, v reflect.Value) error {
	n.Kind, n.Items = Object, r.NewItems(v.Len())
	for it := v.MapRange(); it.Next(); {
		key := it.Key()
		name := KeyName(key)
		item, err := r.read(s.Child(name), it.Value())
		if err != nil {
			return fieldpath.InField(err, name)
		}
		if item.Name = name; key.Kind() != reflect.String {
			item.Key = key
		}
		n.Items = append(n.Items, item)
	}
	slices.SortFunc(n.Items, byName)
	return nil
}

func byName(a, b *Node) int { return strings.Compare(a.Name, b.Name) }

// KeyName returns the name that JSON gives a map's key.
func KeyName(key reflect.Value) string { return (&Node{Kind: Leaf, Value: key}).Text() }

// IsUnset reports whether v is zero, an empty slice or map, or a struct of those.
// A Quantity that was parsed from "0" is set.
func IsUnset(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() && v.CanInterface() {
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

package tree

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// maxDepth is how many pointers, maps and lists may nest. The API server's JSON
// decoder stops at the same depth.
const maxDepth = 10_000

const tooDeep = "nested deeper than the limit of %d levels; flatten it"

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
	r, n := reader{Walk: Walk{Arena: a}, dropUnexported: overlay}, a.newNode(nil, "")
	r.field(s, n, v)
	return n, r.Err
}

// Copy returns an addressable deep copy of v. Unexported fields are copied by assignment,
// or are left zero in a struct that holds a lock. A whole value is copied with its
// unexported state, unless its type is entered.
//
// share decides whether a pointer or an interface is assigned instead of copied. It may
// be nil. atTop says that no pointer, map or slice leads to the value.
func Copy(v reflect.Value, entered reflect.Type, share func(v reflect.Value, atTop bool) (bool, error)) (reflect.Value, error) {
	s, out := schema.Untyped(map[reflect.Type]bool{entered: true}), reflect.New(v.Type()).Elem()
	r, n := reader{Walk: Walk{Arena: new(Arena)}, asInGo: true, share: share}, new(Node)
	r.read(s, n, v)
	b := builder{Walk: r.Walk, root: s}
	b.build(out, n)
	return out, b.Err
}

// reader turns Go values into nodes.
type reader struct {
	Walk
	dropUnexported bool
	asInGo         bool // Read the fields that Go sees, and not those that encoding/json sees.
	share          func(v reflect.Value, atTop bool) (bool, error)
	enclosing      []reflect.Value // the pointers, maps and slices that lead to the current value
}

// field is read for a place where a zero value counts as not set.
func (r *reader) field(s *schema.Schema, n *Node, v reflect.Value) {
	r.read(s, n, v)
	if v.Kind() == reflect.Struct && n.Kind != Leaf && !s.TypeOf(v.Type()).Whole {
		// IsUnset would read the unexported fields, which a lock may guard.
		n.Zero = !slices.ContainsFunc(n.Items, func(item *Node) bool { return !item.Zero })
	} else {
		n.Zero = n.Zero || IsUnset(v)
	}
}

// Values of these types are immutable and are compared by address, so they are not copied.
var immutable = []reflect.Type{reflect.TypeFor[*time.Location](), reflect.TypeOf(numberType)}

// read fills n from v.
func (r *reader) read(s *schema.Schema, n *Node, v reflect.Value) {
	depth, untyped := len(r.enclosing), v.Kind() == reflect.Interface
	n.Kind, n.Value = Leaf, v
	if v.Kind() != reflect.Struct || r.share != nil {
		v = r.follow(n, v)
	}
	var g *schema.GoType
	if v.Kind() == reflect.Struct && !n.owned {
		if g = s.TypeOf(v.Type()); g.Content != nil && !r.asInGo && !s.IsWhole(g) {
			v = g.Content.In(v) // It is invalid if the Unstructured is embedded by a nil pointer.
		}
	}
	switch kind := v.Kind(); {
	case n.owned, r.Err != nil:
	case kind == reflect.Invalid, (kind == reflect.Map || kind == reflect.Slice) && v.IsNil():
		n.Kind, n.Zero = Null, untyped
	case kind == reflect.Map:
		r.mapEntries(s, n, v)
	case kind == reflect.Struct && g.Type != quantityType:
		r.structFields(s, n, v, g)
	case kind == reflect.Array, kind == reflect.Slice && !s.TypeOf(v.Type()).Whole:
		n.Kind, n.Items = List, slices.Grow(n.Items, v.Len())
		for i := range v.Len() {
			r.read(s.Elem, r.newItem(n, ""), v.Index(i))
		}
	}
	r.enclosing = r.enclosing[:depth]
}

// follow returns the value behind v's pointers and interfaces. It stops early at a
// value that must be shared, and marks n as owned then.
func (r *reader) follow(n *Node, v reflect.Value) reflect.Value {
	for ; v.IsValid() && r.Err == nil; v = v.Elem() {
		if r.share != nil {
			shared, err := r.share(v, len(r.enclosing) == 0)
			n.owned = r.Check(n, err) && shared
		}
		if n.owned || v.Kind() == reflect.Pointer && !v.IsNil() && slices.Contains(immutable, v.Type()) {
			n.Value, n.owned = v, true
			break
		}
		r.enter(n, v)
		if v.Kind() == reflect.Interface {
			n.Value = v.Elem()
		} else if v.Kind() != reflect.Pointer {
			break
		}
	}
	return v
}

// enter adds a pointer, map or slice to r.enclosing. It finds a cycle as Floyd's
// algorithm does, by comparing v only with the value halfway back.
func (r *reader) enter(n *Node, v reflect.Value) {
	kind, depth := v.Kind(), len(r.enclosing)
	if kind != reflect.Pointer && kind != reflect.Map && kind != reflect.Slice || v.IsNil() {
		return
	}
	r.enclosing = append(r.enclosing, v)
	switch earlier := r.enclosing[depth/2]; {
	case depth == maxDepth:
		r.Failf(n, tooDeep, maxDepth)
	case depth > 0 && earlier.Type() == v.Type() && earlier.Pointer() == v.Pointer() && (kind != reflect.Slice || earlier.Len() == v.Len()):
		r.Failf(n, "the value contains itself; break the cycle, or make the field that points back unexported")
	}
}

// structFields reads the fields of a struct. It also reads the exported fields of a whole
// value, so that Build can copy them and a list can be keyed by them.
func (r *reader) structFields(s *schema.Schema, n *Node, v reflect.Value, g *schema.GoType) {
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
		item := r.newItem(n, f.JSONName)
		item.Hidden, item.Key = f.Hidden, f
		if schema.IsScalar(field.Kind()) {
			item.Kind, item.Value, item.Zero = Leaf, field, !f.OmitEmpty && field.IsZero()
		} else {
			r.field(s.Child(f.JSONName), item, field)
		}
	}
	r.dropUnexported = drop
	if whole && s.Loose && s.Kind != schema.Leaf {
		r.openJSON(n)
	}
}

// openJSON replaces the items of a whole value, such as a RawExtension, with the
// untyped data in its JSON form.
func (r *reader) openJSON(n *Node) {
	text, err := n.JSON()
	if !r.Check(n, err) {
		return
	}
	// The encoder has just checked the text. It is no document, so it has no lines and no limit.
	content := r.EmptyLike(n)
	(&jsonReader{r.unlimited(), string(text) + " ", 0}).read(content)
	if content.Kind != Leaf {
		n.Kind, n.Items = content.Kind, content.Items
	}
}

func (r *reader) mapEntries(s *schema.Schema, n *Node, v reflect.Value) {
	n.Kind = Object
	for it := v.MapRange(); it.Next(); {
		key := it.Key()
		item := r.newItem(n, KeyName(key))
		r.read(s.Child(item.Name), item, it.Value())
		if key.Kind() != reflect.String {
			item.Key = key
		}
	}
	slices.SortFunc(n.Items, byName)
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

// Refine returns the schema of an untyped place, if one of the nodes holds a typed value
// or an object of a built-in kind. The first such node decides. Otherwise it returns s.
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

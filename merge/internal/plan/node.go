// Package plan compiles a Go type and the user's options into the rules that
// both Overlay and Patch follow.
package plan

import (
	"reflect"
	"slices"
	"sync"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Kind says how values of a type merge.
type Kind uint8

const (
	Scalar    Kind = iota // assigned; also functions and channels
	Whole                 // copied, never entered
	Pointer               // set when not nil
	Struct                // by field
	Map                   // by key
	List                  // replaced; also arrays
	KeyedList             // by Keys
	Set                   // as a union
	Dynamic               // an interface: by what it holds
	Raw                   // a whole value that merges as the untyped data in its JSON form, by Elem
)

// Node is the plan for one type at one place. Nodes of a recursive type form a
// cycle. A compiled Node is immutable and safe for concurrent use.
type Node struct {
	Type      reflect.Type
	Kind      Kind
	Atomic    bool // a Struct or Map that an overlay replaces
	Replace   bool // a document replaces it too
	Ordered   bool // a list that takes the layer's order
	Unbounded bool // see shape.Unbounded
	Decodes   bool // a document is handed to the type's unmarshal method
	Custom    bool // options apply at or below this node

	FromBase    *clone.Copier
	FromOverlay *clone.Copier // drops private fields

	Elem    *Node
	Fields  []*Field
	Skipped []string // private fields
	OneOfs  []OneOf
	Keys    []Key
	Entries
	// EnvValue is set on a list of environment variables, and reads an entry's value.
	EnvValue *Key

	// Twin is set on untyped data that merges as a Go type does, and is that type's plan.
	Twin *Node

	// Typed, if set, is an equivalent of the general overlay for this node.
	Typed TypedOverlay

	mends   []mend
	byName  map[string]*Field
	entries map[string]*Node // map entries that have options of their own
	dynamic *dynamic
}

// TypedOverlay lays *src over *dst, and detaches *dst from the base.
type TypedOverlay func(dst, src any, trail *clone.Trail) error

// Field is a field that takes part in merges. In a one-of of a map, it stands
// for an entry, and has only a Name.
type Field struct {
	shape.Field
	Node *Node
}

// Field finds a field by its JSON name. If an embedded pointer promotes the
// name, that pointer's field is returned.
func (n *Node) Field(name string) *Field { return n.field(name, nil) }

func (n *Node) field(name string, visited []*Node) *Field {
	if f, ok := n.byName[name]; ok || slices.Contains(visited, n) {
		return f
	}
	for _, f := range n.Fields {
		if f.Access != shape.Inline {
			continue
		}
		if inner := f.Node.Target(); inner.Kind == Map || inner.field(name, append(visited, n)) != nil {
			return f
		}
	}
	return nil
}

// FieldNames lists the JSON names of a struct's fields.
func (n *Node) FieldNames() []string {
	var names []string
	for _, f := range n.Fields {
		if f.Access == shape.Named {
			names = append(names, f.Name)
		}
	}
	return names
}

// Target looks through pointers.
func (n *Node) Target() *Node {
	for n.Kind == Pointer {
		n = n.Elem
	}
	return n
}

// Entry returns the plan for a map's entry.
func (n *Node) Entry(key reflect.Value) *Node {
	if len(n.entries) > 0 {
		if entry, ok := n.entries[key.String()]; ok {
			return entry
		}
	}
	return n.Elem
}

// NamedEntries returns the plans of the map entries that options name.
func (n *Node) NamedEntries() map[string]*Node { return n.entries }

// Unset reports whether an overlay's v leaves the base alone (rule 1).
func (n *Node) Unset(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.String, reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Pointer:
		return v.IsNil()
	case reflect.Interface:
		return IsNull(v)
	case reflect.Struct:
		if n.Kind == Whole || n.Kind == Raw {
			return shape.IsUnset(v)
		}
		return !slices.ContainsFunc(n.Fields, func(f *Field) bool { return !f.Node.Unset(f.In(v)) })
	}
	return v.IsZero()
}

// IsNull reports whether v is an interface that would be encoded as null.
func IsNull(v reflect.Value) bool {
	if v.Kind() != reflect.Interface {
		return false
	}
	switch held := v.Elem(); held.Kind() {
	case reflect.Invalid:
		return true
	case reflect.Pointer, reflect.Map, reflect.Slice:
		return held.IsNil()
	}
	return false
}

// dynamic compiles plans for what an interface turns out to hold.
type dynamic struct {
	compiler *compiler
	rules    *rules
	nodes    sync.Map // reflect.Type to *Node
}

// Holding returns the plan for a Dynamic node that holds a t.
func (n *Node) Holding(t reflect.Type) (*Node, error) {
	if held, ok := n.dynamic.nodes.Load(t); ok {
		return held.(*Node), nil
	}
	held, err := n.dynamic.compiler.compile(t, n.dynamic.rules.fitting(t), n.Twin)
	if err == nil {
		n.dynamic.nodes.Store(t, held)
	}
	return held, err
}

// Permuted returns a new slice with the entries of v at order.
func Permuted(v reflect.Value, order []int) reflect.Value {
	out := reflect.MakeSlice(v.Type(), len(order), len(order))
	for to, from := range order {
		out.Index(to).Set(v.Index(from))
	}
	return out
}

// Widen turns any map with string keys into a map[string]any, and any list into
// an []any, so that a map[string]string in untyped data merges with its like.
// It copies shallowly, and returns other values as they are.
func Widen(v reflect.Value) reflect.Value {
	switch t := v.Type(); {
	case t == reflect.TypeFor[map[string]any](), t == reflect.TypeFor[[]any](), shape.IsWhole(t):
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		wide := make(map[string]any, v.Len())
		for it := v.MapRange(); it.Next(); {
			wide[it.Key().String()] = it.Value().Interface()
		}
		return reflect.ValueOf(wide)
	case t.Kind() == reflect.Slice:
		wide := make([]any, v.Len())
		for i := range wide {
			wide[i] = v.Index(i).Interface()
		}
		return reflect.ValueOf(wide)
	}
	return v
}

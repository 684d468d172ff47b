// Package tree holds Go values and documents in one form: a tree of objects, lists
// and leaves. It reads a tree from a Go value, from JSON or from YAML, and builds a
// Go value from a tree.
package tree

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Kind is the shape of a Node.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Leaf      // a scalar or a whole value
	Object
	List
)

// Node is a value. A nil Node is an absent value, and the methods that only read accept it.
type Node struct {
	Kind Kind
	// Zero marks a value that an overlay does not set: a struct's field that is zero
	// or empty, or a null in untyped data.
	Zero bool
	// Hidden marks a field that is tagged json:"-".
	Hidden bool
	// MaybeText marks unquoted YAML that is read as a boolean or a number, but would be
	// written differently, such as no or 1.10. Its author may have meant a string.
	MaybeText bool
	// owned marks a leaf whose Value Build may use without copying it.
	owned bool
	Line  int32 // in a document, or 0

	// Parent, Position and Name say where the node was read. Errors take their path from them.
	Position int32
	Parent   *Node
	Name     string

	// Items are the fields of an Object or of a whole value, or the entries of a List.
	// Change an Object's items only through its methods, which keep the index current.
	Items []*Node
	// Value is the Go value that the node was read from, with its pointers. For an Object
	// or a List, Build takes only the type and the unexported fields from it.
	Value reflect.Value
	// Key is the *schema.GoField that the node was read from, or the reflect.Value
	// of a map key that is not a string. If it is nil, Build uses Name.
	Key any

	index      map[string]int // the positions of a large Object's items, from 1
	firstItems [2]*Node       // backs Items at first, which saves most nodes an allocation
}

// NewLeaf returns a leaf that holds value.
func NewLeaf(value any) *Node { return &Node{Kind: Leaf, Value: reflect.ValueOf(value), owned: true} }

// Children returns n.Items.
func (n *Node) Children() []*Node {
	if n == nil {
		return nil
	}
	return n.Items
}

// find returns the position of the first field with the name, or -1.
func (n *Node) find(name string) int {
	const searchUpTo = 16
	if n == nil || n.Kind == List {
		return -1
	}
	if len(n.Items) <= searchUpTo {
		for i, item := range n.Items {
			if item.Name == name {
				return i
			}
		}
		return -1
	}
	if n.index == nil {
		n.index = make(map[string]int, len(n.Items))
		for i, item := range slices.Backward(n.Items) {
			n.index[item.Name] = i + 1
		}
	}
	return n.index[name] - 1
}

// Get returns the field at a path of names, or nil.
func (n *Node) Get(path ...string) *Node {
	for _, name := range path {
		at := n.find(name)
		if at < 0 {
			return nil
		}
		n = n.Items[at]
	}
	return n
}

// Set replaces or adds the field with the name.
func (n *Node) Set(name string, field *Node) {
	field.Name = name
	if at := n.find(name); at >= 0 {
		n.Items[at] = field
	} else {
		n.add(field)
	}
}

func (n *Node) add(item *Node) {
	n.Items = append(n.Items, item)
	if n.index != nil {
		n.index[item.Name] = len(n.Items)
	}
}

// Delete removes fields.
func (n *Node) Delete(names ...string) {
	n.DeleteFunc(func(field *Node) bool { return slices.Contains(names, field.Name) })
}

// DeleteFunc removes the fields or entries for which remove is true. n may be nil.
func (n *Node) DeleteFunc(remove func(*Node) bool) {
	if n != nil {
		n.Items, n.index = slices.DeleteFunc(n.Items, remove), nil
	}
}

// Has reports whether a field has a value. An empty list does not count.
func (n *Node) Has(name string) bool {
	field := n.Get(name)
	return field != nil && field.Kind != Null && !field.Zero && (field.Kind != List || len(field.Items) > 0)
}

// Indirect returns Value without its pointers.
func (n *Node) Indirect() (v reflect.Value) {
	if n != nil {
		v = n.Value
	}
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	return v
}

var numberType = reflect.TypeFor[json.Number]()

// IsString reports whether n is a leaf that holds a string.
func (n *Node) IsString() bool {
	v := n.Indirect()
	return v.Kind() == reflect.String && v.Type() != numberType
}

// Text returns a leaf's string, or else its JSON form without quotes. For other nodes it returns "".
func (n *Node) Text() string {
	switch v := n.Indirect(); {
	case n == nil || n.Kind != Leaf:
		return ""
	case v.Kind() == reflect.String:
		return v.String()
	case v.CanInt() && v.Type().NumMethod() == 0:
		return strconv.FormatInt(v.Int(), 10)
	}
	text, _ := n.JSON() // A value without a JSON form has no text.
	return strings.Trim(string(text), `"`)
}

// TextOf returns the Text of a field.
func (n *Node) TextOf(name string) string { return n.Get(name).Text() }

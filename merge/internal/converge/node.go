package converge

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// The objects, the record and managedFields are all trees in JSON form. Their
// leaves hold a string, a bool or a json.Number. A nil node is an absent value.

// encode returns compact JSON with sorted names, exactly as encoding/json writes it.
// Digests are made of this text, and managedFields name entries by it.
func encode(n *tree.Node) string {
	text, _ := n.JSON() // Strings, booleans and numbers can always be encoded.
	var escaped bytes.Buffer
	json.HTMLEscape(&escaped, text)
	return escaped.String()
}

// normalize gives equal values the same JSON form, such as 5 for 5.0. It also adds the lists
// and maps that are empty but not nil in the Go value. omitempty drops those from the JSON,
// although their author wrote them out.
func normalize(inJSON, inGo *tree.Node) {
	if is(inGo, tree.Leaf) {
		inGo = nil // The fields of a whole value are not those of its JSON form.
	}
	inJSON.Line = 0 // Node.JSON does not sort the names of an object that has a line.
	if inJSON.Kind == tree.Leaf && !inJSON.IsString() && inJSON.Value.Kind() == reflect.String {
		inJSON.Value = reflect.ValueOf(json.Number(strings.TrimSuffix(inJSON.Text(), ".0")))
	}
	for i, item := range inJSON.Items {
		other := inGo.Get(item.Name)
		if inJSON.Kind == tree.List && i < len(inGo.Children()) {
			other = inGo.Items[i]
		}
		normalize(item, other)
	}
	for _, item := range inGo.Children() {
		switch {
		case inJSON.Kind != tree.Object || item.Hidden || get(inJSON, item.Name) != nil:
		case item.Kind >= tree.Object && item.Indirect().Kind() != reflect.Struct && len(item.Items) == 0:
			inJSON.Set(item.Name, item)
		case inGo.Indirect().Type() == reflect.TypeFor[map[string][]byte]():
			inJSON.Set(item.Name, tree.NewLeaf("")) // Some decoders turn an empty value of a Secret into nil.
		}
	}
}

// get is Node.Get, but returns nil for null.
func get(n *tree.Node, path ...string) *tree.Node {
	if n = n.Get(path...); is(n, tree.Null) {
		return nil
	}
	return n
}

func is(n *tree.Node, kind tree.Kind) bool { return n != nil && n.Kind == kind }

func isZero(n *tree.Node) bool {
	if is(n, tree.Leaf) {
		return n.Value.IsZero() || !n.IsString() && n.Text() == "0"
	}
	return len(n.Children()) == 0
}

func equal(a, b *tree.Node) bool {
	if a == nil || !is(b, a.Kind) || len(a.Items) != len(b.Items) {
		return a == b
	}
	for i, item := range a.Items {
		other := b.Items[i]
		if other.Name != item.Name {
			other = b.Get(item.Name)
		}
		if !equal(item, other) {
			return false
		}
	}
	return a.Kind != tree.Leaf || a.Value.Equal(b.Value)
}

func newObject() *tree.Node { return &tree.Node{Kind: tree.Object} }

func newList(entries ...*tree.Node) *tree.Node { return &tree.Node{Kind: tree.List, Items: entries} }

// child returns the object at a path of names, and adds the objects that are missing.
func child(object *tree.Node, path ...string) *tree.Node {
	for _, name := range path {
		if !is(object.Get(name), tree.Object) {
			object.Set(name, newObject())
		}
		object = object.Get(name)
	}
	return object
}

func textList(texts []string) *tree.Node {
	list := newList()
	for _, text := range texts {
		list.Items = append(list.Items, tree.NewLeaf(text))
	}
	return list
}

func texts(list *tree.Node) (all []string) {
	for _, entry := range list.Children() {
		all = append(all, entry.Text())
	}
	return all
}

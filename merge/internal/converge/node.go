package converge

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// The objects, the record and managedFields are all trees in JSON form. Their
// leaves hold a string, a bool or a json.Number. A nil node is an absent value.

// encode returns compact JSON with sorted names, exactly as encoding/json writes it.
// Digests are made of this text, and managedFields name entries by it.
func encode(n *tree.Node) string { return string(appendJSON(make([]byte, 0, 64), n)) }

func appendJSON(text []byte, n *tree.Node) []byte {
	items, brackets := n.Items, "[]"
	switch {
	case n.Kind == tree.Null:
		return append(text, "null"...)
	case n.IsString():
		return appendString(text, n.Text())
	case n.Kind == tree.Leaf:
		return fmt.Append(text, n.Value)
	case n.Kind == tree.Object:
		items, brackets = slices.SortedFunc(slices.Values(items), func(a, b *tree.Node) int { return strings.Compare(a.Name, b.Name) }), "{}"
	}
	text = append(text, brackets[0])
	for i, item := range items {
		if i > 0 {
			text = append(text, ',')
		}
		if n.Kind == tree.Object {
			text = append(appendString(text, item.Name), ':')
		}
		text = appendJSON(text, item)
	}
	return append(text, brackets[1])
}

func appendString(text []byte, s string) []byte {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < '-' || r > 'z' || r == '<' || r == '>' || r == '\\' }) {
		return append(append(append(text, '"'), s...), '"') // Nothing needs escaping.
	}
	quoted, _ := json.Marshal(s) // A string can always be encoded.
	return append(text, quoted...)
}

// normalize spells an object's JSON one way. It also adds the lists and maps that are empty
// but not nil in its Go value: omitempty drops them, although their author wrote them out.
func normalize(inJSON, inGo *tree.Node) {
	if is(inGo, tree.Leaf) {
		inGo = nil // The fields of a whole value are not those of its JSON form.
	}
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
			inJSON.Set(item.Name, tree.NewLeaf("")) // An empty value in a Secret is nil or not, by how it was decoded.
		}
	}
}

// get takes null for absent.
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

// child returns the object under name, which it adds if there is none.
func child(object *tree.Node, name string) *tree.Node {
	if !is(object.Get(name), tree.Object) {
		object.Set(name, newObject())
	}
	return object.Get(name)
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

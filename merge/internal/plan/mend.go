package plan

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Layer is what an overlay or a document says about one object.
type Layer interface {
	Sets(name string) bool
	// Keys returns the keys of a map, or the field key of each entry of a list.
	// The list may be in the entries of another, like containers.ports.
	Keys(name, key string) sets.Set[string]
}

// LayerOf returns the Layer that an overlay's struct or map is.
func LayerOf(v reflect.Value) Layer { return ObjectOf(v) }

// mend takes from a merged object what the base left there that contradicts the
// layer (rule 8). It changes no object that is valid and means what the layer said.
type mend struct {
	needs string   // a field without which there is nothing to mend
	twins []string // fields that are spellings of one setting
	run   func(merged Object, layer Layer)

	needed *Field
}

// HasMends reports whether rule 8 concerns n at all.
func (n *Node) HasMends() bool { return len(n.mends) > 0 }

// NeedsMending is a quick test that spares most objects a call to Mend.
func (n *Node) NeedsMending(merged reflect.Value) bool {
	for i := range n.mends {
		if isSet(n.mends[i].needed.Of(merged)) {
			return true
		}
	}
	return false
}

// Mend carries out rule 8 on a struct or a map that shares nothing with the inputs.
func (n *Node) Mend(merged reflect.Value, layer Layer) {
	for _, m := range n.mends {
		if isSet(m.needed.Of(merged)) {
			m.run(ObjectOf(merged), layer)
		}
	}
}

// Spellings returns name, and the other fields by which a layer can say what it says.
func (n *Node) Spellings(name string) []string {
	for _, m := range n.mends {
		if i := slices.Index(m.twins, name); i >= 0 {
			return slices.Concat(m.twins[i:], m.twins[:i])
		}
	}
	return []string{name}
}

func (n *Node) compileMends(builtin reflect.Type) {
	for _, m := range builtinMends[builtinName(builtin)] {
		if m.needed = n.byName[m.needs]; m.needed != nil && m.needed.Owner == builtin {
			n.mends = append(n.mends, m)
		}
	}
}

func (m mend) between(twins ...string) mend {
	m.twins = twins
	return m
}

// conflict keeps only the layer's of the fields, if broken reports that they
// cannot stand together. The first field must be set for that.
func conflict(broken func(Object) bool, fields ...string) mend {
	return mend{needs: fields[0], run: func(merged Object, layer Layer) {
		if broken(merged) && slices.ContainsFunc(fields, layer.Sets) {
			merged.Clear(slices.DeleteFunc(slices.Clone(fields), layer.Sets)...)
		}
	}}
}

// collection is a map, or a list with the field that its entries go by.
type collection struct{ name, key string }

// yields removes from c the base's entries that the layer has in other.
func (c collection) yields(other collection) mend {
	return mend{needs: c.name, run: func(merged Object, layer Layer) {
		if !layer.Sets(other.name) {
			return
		}
		moved := layer.Keys(other.name, other.key).Intersection(merged.Keys(c.name, c.key))
		if moved = moved.Difference(layer.Keys(c.name, c.key)).Delete(""); len(moved) > 0 {
			merged.remove(c.name, c.key, moved)
		}
	}}
}

// disjoint is for two collections that may not have a key in common. The first
// is the rarer.
func disjoint(a, b collection) mend {
	return mend{needs: a.name, run: func(merged Object, layer Layer) {
		a.yields(b).run(merged, layer)
		b.yields(a).run(merged, layer)
	}}
}

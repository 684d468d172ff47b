package apply

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// sameMeaning reports whether two values of a field mean the same. Either may be nil.
func sameMeaning(f *schema.Field, a, b *tree.Node) bool {
	// A field that is not a pointer cannot tell a zero from an absent value.
	plain := f.Declared != nil && f.Declared.Type.Kind() != reflect.Pointer && f.Kind != schema.Any
	isAbsent := func(n *tree.Node) bool {
		return n == nil || n.Hidden || n.Kind == tree.Null && f.Declared != nil ||
			n.Kind == tree.Leaf && (plain && isBlank(n) || f.Default != "" && n.Text() == f.Default)
	}
	switch {
	case isAbsent(a) && isAbsent(b):
		return true
	case isAbsent(a):
		return sameMeaning(f, b, nil)
	case isAbsent(b):
		if b = nil; a.Kind <= tree.Leaf || !plain && !slices.ContainsFunc(f.Builtin, func(t *schema.Builtin) bool { return t.EmptyMeansAbsent }) {
			return false
		}
	case a.Kind <= tree.Leaf || a.Kind != b.Kind:
		return tree.Meaning(f.Schema, a) == tree.Meaning(f.Schema, b)
	}
	if a.Kind == tree.List {
		return slices.EqualFunc(a.Items, b.Children(), func(a, b *tree.Node) bool { return sameMeaning(&schema.Field{Schema: f.Elem}, a, b) })
	}
	return !slices.ContainsFunc(sides{was: a, is: b}.names(), func(name string) bool { return !sameMeaning(f.Field(name), a.Get(name), b.Get(name)) })
}

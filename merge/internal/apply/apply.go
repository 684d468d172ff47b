// Package apply lays one tree over another, as a schema says, and checks locks.
// The tree underneath is the base. The tree on top, an overlay or a document, is the layer.
package apply

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// Overlay returns base with everything that the Go value overlay sets. It changes base.
func Overlay(arena *tree.Arena, s *schema.Schema, base *tree.Node, overlay any) (*tree.Node, error) {
	layer, err := arena.From(s, overlay, true)
	if err != nil || layer.Zero {
		return base, err
	}
	w := walker{Walk: tree.Walk{Arena: arena}}
	merged := w.value(s, base, layer)
	return merged, w.Err
}

// Patch is Overlay for a document. It checks the document against the schema as it goes.
func Patch(arena *tree.Arena, s *schema.Schema, base *tree.Node, text []byte) (*tree.Node, error) {
	w := walker{Walk: tree.Walk{Arena: arena}, document: true}
	if doc := w.Parse(text); doc != nil && doc.Kind != tree.Null {
		base = w.value(s, base, doc)
	}
	return base, w.Err
}

type walker struct {
	tree.Walk
	// document says that the layer was parsed from text. Such a layer may have
	// directives, values of the wrong type, and nulls that delete.
	document bool
}

// value returns layer laid over base. base may be nil, and is changed in place.
func (w *walker) value(s *schema.Schema, base, layer *tree.Node) *tree.Node {
	if base == nil && !w.document && !slices.ContainsFunc(layer.Items, needsMerging) {
		return layer
	}
	var merged *tree.Node
	if layer.Kind >= tree.Object {
		merged = w.startFrom(base, layer)
	}
	s, err := tree.Refine(s, merged, layer)
	switch {
	case !w.Check(layer, err):
	case w.document && (s.Kind == schema.Leaf || s.Decodes && s.Keys == nil || s.Kind == schema.Any && layer.Kind <= tree.Leaf):
		return w.decodeLeaf(s, base, layer)
	case w.document && !w.hasShape(s, layer):
	case layer.Kind == tree.Object && s.Kind != schema.Leaf:
		w.object(s, merged, layer)
		return merged
	case layer.Kind == tree.List && s.Keys != nil:
		w.keyedList(s, merged, layer)
		return merged
	case layer.Kind == tree.List && w.document:
		w.replaceList(s, merged, layer)
		return merged
	case base != nil && base.Kind != tree.Null && layer.Kind == tree.Null && layer.Indirect().IsValid() && (s.Keys != nil || s.Kind == schema.Map && !s.Atomic):
		return base // A nil map or list adds nothing.
	}
	return layer
}

// needsMerging reports whether an overlay's item can be changed by a merge even if the base has nothing there.
func needsMerging(item *tree.Node) bool {
	return item.Kind != tree.Leaf || item.Zero || item.Name == ""
}

// startFrom returns base if layer can merge into it, and otherwise an empty node of the layer's kind.
func (w *walker) startFrom(base, layer *tree.Node) *tree.Node {
	if base != nil && (base.Kind == layer.Kind || base.Kind == tree.Null && isStruct(base)) {
		// The types differ only within untyped data, or if the layer is a document.
		sameType := base.Value.IsValid() && layer.Value.IsValid() && base.Value.Type() == layer.Value.Type()
		if sameType || w.document || !isStruct(base) && !isStruct(layer) {
			if base.Kind, base.Zero = layer.Kind, false; !sameType && !isStruct(base) {
				base.Value = reflect.Value{} // A map[string]string becomes a map[string]any.
			}
			return base
		}
	}
	return w.EmptyLike(layer)
}

func isStruct(n *tree.Node) bool {
	return n.Value.IsValid() && schema.Indirect(n.Value.Type()).Kind() == reflect.Struct
}

func (w *walker) object(s *schema.Schema, merged, layer *tree.Node) {
	switch {
	case w.document:
		layer = w.readDirectives(s, merged, layer)
	case s.Atomic:
		merged.DeleteFunc(func(*tree.Node) bool { return true })
		merged.Items = append(merged.Items, layer.Items...)
		return
	case s.Is("core.EnvVar") && !layer.Has("value") && !layer.Has("valueFrom") && layer.Has("name"):
		merged.Delete("value", "valueFrom") // That is how a Go value says that the variable is empty.
	}
	for i := 0; i < len(s.OneOfs) && len(merged.Items) > 0; i++ {
		ResolveOneOf(s, &s.OneOfs[i], merged, layer)
	}
	for _, field := range layer.Items {
		if field.Zero || !w.document && s.Loose && merged.Get(field.Name) != nil && isImplied(s.Fields[field.Name], field) {
			continue
		}
		value := field
		if w.document || field.Kind != tree.Leaf {
			value = w.value(s.Child(field.Name), merged.Get(field.Name), field)
			value.Key = field.Key
		}
		merged.Set(field.Name, value)
	}
	ResolveConflicts(s, merged, layer)
}

// isImplied reports whether untyped data may have a field only because the data was converted
// from a struct. The JSON of a struct has some fields even when they are zero, such as targetPort: 0.
func isImplied(f *schema.Field, value *tree.Node) bool {
	if f == nil || f.Declared == nil || f.Declared.Type.Kind() == reflect.Pointer || f.Kind != schema.Leaf && !f.Atomic || f.Kind == schema.List {
		return false
	}
	return (f.Go.Kind() == reflect.Struct || !f.Declared.OmitEmpty) && isBlank(value)
}

// isBlank reports whether n holds nothing but zeros.
func isBlank(n *tree.Node) bool {
	for _, item := range n.Items {
		if n.Kind == tree.List || !isBlank(item) {
			return false
		}
	}
	text := n.Text()
	return text == "" || !n.IsString() && (text == "0" || text == "false")
}

// Package apply lays one tree over another, as a schema says, and checks locks.
// An overlay and a document go through the same walk.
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
	return (&walker{arena: arena}).value(s, base, layer, nil)
}

// Patch is Overlay for a document, which it checks against the schema as it goes.
func Patch(arena *tree.Arena, s *schema.Schema, base *tree.Node, text []byte) (*tree.Node, error) {
	w := &walker{arena: arena, document: true, budget: new(tree.Budget)}
	doc, err := arena.Parse(text, w.budget)
	if err != nil || doc.Kind == tree.Null {
		return base, err
	}
	return w.value(s, base, doc, nil)
}

type walker struct {
	arena *tree.Arena
	// document says that the layer was parsed. It may then have directives, wrong
	// types and nulls that delete.
	document bool
	budget   *tree.Budget
}

// value returns layer laid over base, which may be nil and is changed in place.
// order is the $setElementOrder for a list, or nil.
func (w *walker) value(s *schema.Schema, base, layer, order *tree.Node) (*tree.Node, error) {
	if base == nil && !w.document && !slices.ContainsFunc(layer.Items, needsMerging) {
		return layer, nil
	}
	var merged *tree.Node
	if layer.Kind >= tree.Object {
		merged = w.startFrom(base, layer)
	}
	s, err := tree.Refine(s, merged, layer)
	if err != nil {
		return nil, err
	}
	if w.document {
		if s.Kind == schema.Leaf || s.Decodes && s.Keys == nil || s.Kind == schema.Any && layer.Kind <= tree.Leaf {
			return decodeLeaf(s, base, layer)
		}
		if err := w.checkShape(s, layer); err != nil {
			return nil, err
		}
	}
	switch {
	case layer.Kind == tree.Object && s.Kind != schema.Leaf:
		return merged, w.object(s, merged, layer)
	case layer.Kind == tree.List && s.Keys != nil:
		return merged, w.keyedList(s, merged, layer, order)
	case layer.Kind == tree.List && w.document:
		return merged, w.replaceList(s, merged, layer, order)
	case base != nil && base.Kind != tree.Null && layer.Kind == tree.Null && layer.Indirect().IsValid() && (s.Keys != nil || s.Kind == schema.Map && !s.Atomic):
		return base, nil // A nil map or list adds nothing.
	}
	return layer, nil
}

// needsMerging reports whether an overlay's item may come out changed even where the base has nothing.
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
	empty := w.arena.NewNode()
	empty.Kind, empty.Hidden, empty.Items = layer.Kind, layer.Hidden, w.arena.NewItems(len(layer.Items))
	if layer.Value.IsValid() {
		empty.Value = reflect.Zero(layer.Value.Type())
	}
	return empty
}

func isStruct(n *tree.Node) bool {
	return n.Value.IsValid() && schema.Indirect(n.Value.Type()).Kind() == reflect.Struct
}

func (w *walker) object(s *schema.Schema, merged, layer *tree.Node) (err error) {
	fields := layer
	switch {
	case w.document:
		if fields, err = w.readDirectives(s, merged, layer); err != nil {
			return err
		}
	case s.Atomic:
		merged.DeleteFunc(func(*tree.Node) bool { return true })
		merged.Items = append(merged.Items, layer.Items...)
		return nil
	case s.Is("core.EnvVar") && !layer.Has("value") && !layer.Has("valueFrom") && layer.Has("name"):
		merged.Delete("value", "valueFrom") // That is how a Go value says that the variable is empty.
	}
	for i := 0; i < len(s.OneOfs) && len(merged.Items) > 0; i++ {
		ResolveOneOf(s, &s.OneOfs[i], merged, fields)
	}
	for _, field := range fields.Items {
		if field.Zero || !w.document && s.Loose && merged.Get(field.Name) != nil && isImplied(s.Fields[field.Name], field) {
			continue
		}
		if field.Kind == tree.Leaf && !w.document {
			merged.Set(field.Name, field)
			continue
		}
		var order *tree.Node
		if fields != layer {
			order = layer.Get(orderDirective + "/" + field.Name)
		}
		value, err := w.value(s.Child(field.Name), merged.Get(field.Name), field, order)
		if err != nil {
			return layer.In(err, field.Name, 0)
		}
		value.Key = field.Key
		merged.Set(field.Name, value)
	}
	ResolveConflicts(s, merged, fields)
	return nil
}

// isImplied reports whether untyped data may have a field only because it was converted
// from a struct, whose JSON has that field even when it is zero, like targetPort: 0.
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

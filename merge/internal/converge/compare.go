package converge

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// matches reports whether live equals want, apart from the server's defaults. With
// mayExtend, live may also have more entries in maps and at the end of lists.
func (p place) matches(live, want *tree.Node, mayExtend bool) bool {
	switch {
	case want.Kind == tree.Null:
		return p.name != "" || is(live, tree.Null) // A field that is null is not set, but an entry of a list is.
	case p.asksForDefault(want):
		return true
	case live == nil && (p.omitEmpty && isZero(want) || p.parentType == "meta.TypeMeta"):
		return true // Protobuf leaves out the kind of a claim template.
	case live == nil && p.isBuiltinValue() && p.Kind == schema.Struct:
		live = newObject()
	}
	if want.Kind == tree.Leaf {
		return is(live, tree.Leaf) && (equal(live, want) || p.meansSame(live, want))
	}
	if !is(live, want.Kind) {
		return false
	}
	if want.Kind == tree.List {
		for i, entry := range want.Items {
			if i >= len(live.Items) || !p.entry().matches(live.Items[i], entry, mayExtend) {
				return false
			}
		}
		return mayExtend || len(live.Items) == len(want.Items)
	}
	return !slices.ContainsFunc(want.Items, func(field *tree.Node) bool {
		return !p.field(field.Name).matches(get(live, field.Name), field, mayExtend)
	}) && !slices.ContainsFunc(live.Items, func(field *tree.Node) bool {
		return !mayExtend && field.Kind != tree.Null && get(want, field.Name) == nil && p.field(field.Name).hasNoDefault()
	})
}

// meansSame reports whether two scalars are spellings of one value, like 0.5 and 500m.
func (p place) meansSame(live, want *tree.Node) bool {
	stored := want
	if p.Kind == schema.Leaf && p.Go.Whole {
		if value, err := tree.Decode(p.Go, want); err == nil {
			if quantity, ok := value.Value.Addr().Interface().(*resource.Quantity); ok {
				quantity.RoundUp(resource.Milli) // The server rounds requests and limits in this way.
			}
			stored = value
		}
	}
	meaning := tree.Meaning(p.Schema, live)
	return meaning == tree.Meaning(p.Schema, want) || meaning == tree.Meaning(p.Schema, stored)
}

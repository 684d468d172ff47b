package apply

import (
	"cmp"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// ResolveOneOf removes from object the members of o that cannot stay beside what
// layer sets. It runs before the layer's fields are merged in.
func ResolveOneOf(s *schema.Schema, o *schema.OneOf, object, layer *tree.Node) {
	var current, choice string
	if o.Discriminator != "" {
		current, choice = object.TextOf(o.Discriminator), layer.TextOf(o.Discriminator)
	}
	if choice != "" && choice != current {
		for _, m := range o.Members {
			if !slices.Contains(m.Choices, choice) {
				object.Delete(m.Name)
			}
		}
		if o.Discriminator == "type" && s.Is("core.ServiceSpec") {
			switchServiceType(object, choice)
		}
	}
	var picked []*schema.Member
	for i := range o.Members {
		if m := &o.Members[i]; !o.Dependent && layer.Has(m.Name) {
			picked = append(picked, m)
		}
	}
	if picked == nil {
		return
	}
	for _, m := range o.Members {
		if object.Get(m.Name) != nil && !slices.ContainsFunc(picked, func(p *schema.Member) bool { return cmp.Or(p.Group, p.Name) == cmp.Or(m.Group, m.Name) }) {
			object.Delete(m.Name)
		}
	}
	if choice == "" && current != "" && len(picked) == 1 && !slices.Contains(picked[0].Choices, current) {
		object.Set(o.Discriminator, tree.NewLeaf(picked[0].Choices[0]))
	}
}

package merge

import (
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// planFor compiles the options for Sync's walk, with the schema of a built-in kind if there is one.
func planFor(t reflect.Type, kind reflect.Type, opts []Option) (*plan.Node, error) {
	var rules []plan.Rule
	if kind != nil {
		rules = append(rules, plan.Rule{Name: plan.WithSchema, Type: kind})
	}
	if _, err := schemaFor(t, opts); err != nil {
		return nil, err
	}
	for _, o := range opts {
		r := plan.Rule{Name: o.rule.Option, Path: o.path, Fields: o.rule.Keys, Type: o.rule.Type, Chooser: o.rule.OneOf.Discriminator, Members: map[string]string{}}
		for _, m := range o.rule.OneOf.Members {
			r.Fields = append(r.Fields, m.Name)
			for _, choice := range m.Choices {
				r.Name, r.Members[choice] = plan.WithDiscriminator, m.Name
			}
		}
		if r.Name != "" {
			rules = append(rules, r)
		}
	}
	return plan.Compile(t, rules, nil)
}

package schema

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// Rule is what one option or tag says about the place at Path.
type Rule struct {
	Option string // the name of the function that makes it
	Path   fieldpath.Path
	Keys   []string
	OneOf  OneOf
	Type   reflect.Type

	// A weak rule applies only if no other does. A rule for * is weak for an entry that another rule names.
	weak bool
	// namesEnv says that the path ends in a field called env. An untyped list there holds environment variables.
	namesEnv bool
}

// The options.
const (
	WithKey          = "WithKey"
	WithSet          = "WithSet"
	WithReplace      = "WithReplace"
	WithGranular     = "WithGranular"
	WithOverlayOrder = "WithOverlayOrder"
	WithOneOf        = "WithOneOf"
	WithSchema       = "WithSchema"
	WithEntered      = "WithEntered"

	// atomic comes from a tag or from Kubernetes. It is like WithReplace, but applies only to overlays.
	atomic = "atomic"
)

var allEntries = fieldpath.Step{Kind: fieldpath.AllEntries}

// normalize checks a rule, and makes its path end at the place that it concerns.
func (r *Rule) normalize() error {
	for _, step := range r.Path {
		if step.Kind > fieldpath.AllEntries {
			return fieldpath.Errorf("%s names single entries of a list with %s, which only WithLocked can; write [] for all of them", r.Option, step)
		}
	}
	switch {
	case r.Option == WithKey && len(r.Keys) == 0:
		return fieldpath.Errorf("WithKey(%q): no key is given; name the fields that identify an entry", r.Path)
	case r.Option == WithOneOf && len(r.OneOf.Members) < 2 && (r.OneOf.Discriminator == "" || r.OneOf.Members == nil):
		return fieldpath.Errorf("the one-of at %q has no choice; name at least two members, or a discriminator and a member", r.Path)
	}
	if r.Type != nil {
		r.Type = Indirect(r.Type)
		if kind := r.Type.Kind(); r.Option == WithEntered && !HasExported(r.Type) || kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice {
			return fieldpath.Errorf("%s[%s]: the type has no exported fields; name a struct, like corev1.PodSpec", r.Option, r.Type)
		}
	}
	if last := len(r.Path) - 1; last >= 0 && r.Path[last].InList() && r.Option != WithReplace && r.Option != WithGranular {
		r.Path = r.Path[:last]
		if r.Option == WithSchema && r.Type.Kind() != reflect.Slice {
			r.Type = reflect.SliceOf(r.Type)
		}
	}
	r.namesEnv = len(r.Path) > 0 && r.Path[len(r.Path)-1].Name == "env"
	return nil
}

// choose returns the rule for the current place that one of the options made, or nil.
func (c *compiler) choose(rules []Rule, options ...string) (chosen *Rule) {
	for _, r := range rules {
		switch {
		case len(r.Path) > 0 || !slices.Contains(options, r.Option):
		case chosen == nil || chosen.weak && !r.weak:
			chosen = &r
		case chosen.weak == r.weak && !reflect.DeepEqual(*chosen, r):
			c.failf("%s and another option both say how this field merges; keep one of them", r.Option)
		}
	}
	return chosen
}

// below returns the rules for one field of an object, or for all of its other fields.
func below(rules []Rule, step fieldpath.Step) (inner []Rule) {
	for _, r := range rules {
		if len(r.Path) > 0 && (r.Path[0] == step || r.Path[0].Kind == fieldpath.AllFields) {
			r.weak = r.weak || r.Path[0] != step
			r.Path = r.Path[1:]
			inner = append(inner, r)
		}
	}
	return inner
}

// inside returns the rules that reach into a place. Those for the entries of a list
// are among them, since a path may leave out the [].
func inside(rules []Rule) (inner []Rule) {
	for _, r := range rules {
		if len(r.Path) > 0 && r.Path[0].InList() {
			r.Path = r.Path[1:]
		} else if len(r.Path) == 0 && r.Option != WithOneOf {
			continue
		}
		inner = append(inner, r)
	}
	return inner
}

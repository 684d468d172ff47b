package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Rule is one of the user's options. Name says which.
type Rule struct {
	Name    string
	Path    string
	Fields  []string          // keys, or members
	Chooser string            // a discriminator
	Members map[string]string // by the discriminator's value
	Type    reflect.Type
}

// The names of rules are those of the functions that make them.
const (
	WithKey           = "WithKey"
	WithSet           = "WithSet"
	WithOneOf         = "WithOneOf"
	WithDiscriminator = "WithDiscriminator"
	WithEntered       = "WithEntered"
	WithSchema        = "WithSchema"
	WithOverlayOrder  = "WithOverlayOrder"
	WithReplace       = "WithReplace"
	WithGranular      = "WithGranular"
	WithLocked        = "WithLocked"
)

// rules is a tree of the options that apply at and below one path. A list and
// its entries share a path. A nil *rules is empty.
type rules struct {
	strategy
	name     string
	entries  strategy // of a keyed list
	ordered  bool
	schema   reflect.Type
	oneOfs   []oneOfSpec
	children map[string]*rules
}

// strategy is what an option, a tag or Kubernetes' schema says about a field.
type strategy struct {
	keys     []string
	set      bool
	atomic   bool
	replace  bool // atomic in a document too
	granular bool // not atomic, though its type is
}

func (s strategy) isZero() bool { return s.keys == nil && !s.set && !s.atomic && !s.granular }

func (r *rules) add(rule Rule) error {
	steps, entries, ok := splitPath(rule.Path)
	if !ok {
		return fault.New("%s: the path %q is malformed; write JSON names with dots, like spec.containers[].env", rule.Name, rule.Path)
	}
	for _, step := range steps {
		if r.children == nil {
			r.children = map[string]*rules{}
		}
		if r.children[step] == nil {
			r.children[step] = &rules{name: step}
		}
		r = r.children[step]
	}
	if problem := r.apply(rule, entries); problem != "" {
		return fault.New("%s(%q): %s", rule.Name, rule.Path, problem)
	}
	return nil
}

func (r *rules) apply(rule Rule, entries bool) (problem string) {
	distinct := slices.Compact(slices.Sorted(slices.Values(rule.Fields)))
	if len(distinct) < len(rule.Fields) || slices.Contains(distinct, "") {
		return "a field name is empty or repeated; name each field once"
	}
	var s strategy
	switch rule.Name {
	case WithKey:
		if len(rule.Fields) == 0 {
			return "no key is given; name the fields that identify an entry"
		}
		s.keys = rule.Fields
	case WithSet:
		s.set = true
	case WithReplace:
		s.atomic, s.replace = true, true
	case WithGranular:
		s.granular = true
	case WithOverlayOrder:
		r.ordered = true
		return ""
	case WithSchema:
		schema := indirect(rule.Type)
		if kind := schema.Kind(); kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice {
			return "the schema has no fields; name a struct, like corev1.PodSpec"
		} else if entries && kind != reflect.Slice {
			schema = reflect.SliceOf(schema)
		}
		if r.schema != nil && r.schema != schema {
			return "another option already gives this field a schema; keep one of them"
		}
		r.schema = schema
		return ""
	case WithOneOf:
		if len(rule.Fields) < 2 {
			return "a one-of needs a choice; name at least two members"
		}
		r.oneOfs = append(r.oneOfs, either(rule.Fields...))
		return ""
	case WithDiscriminator:
		if rule.Chooser == "" || len(rule.Members) == 0 {
			return "name the discriminator, and the member for at least one of its values"
		}
		r.oneOfs = append(r.oneOfs, chosenBy(rule.Chooser, rule.Members))
		return ""
	}
	said := &r.strategy
	if entries && (s.atomic || s.granular) {
		said = &r.entries
	}
	if !said.isZero() && !reflect.DeepEqual(*said, s) {
		return "another option already says how this field merges; keep one of them"
	}
	*said = s
	return ""
}

// splitPath also reports whether the path ends in [], and so means a list's entries.
func splitPath(path string) (steps []string, entries, ok bool) {
	if path == "" {
		return nil, false, true
	}
	const escapedDot = "\x00"
	for _, step := range strings.Split(strings.ReplaceAll(path, `\.`, escapedDot), ".") {
		step, entries = strings.CutSuffix(step, "[]")
		if step == "" || strings.ContainsAny(step, "[]") {
			return nil, false, false
		}
		steps = append(steps, strings.ReplaceAll(step, escapedDot, "."))
	}
	return steps, entries, true
}

func (r *rules) child(name string) *rules {
	if r == nil {
		return nil
	}
	return r.children[name]
}

// over adds to the rules of one map entry those for all entries. Where both say
// how a field merges, r comes first.
func (r *rules) over(all *rules) *rules {
	if all == nil || all.keys != nil && (r.atomic || r.set) { // then no list entries are left to merge
		return r
	}
	both := &rules{
		strategy: r.strategy, name: r.name, entries: r.entries, ordered: r.ordered || all.ordered, schema: cmp.Or(r.schema, all.schema),
		oneOfs: slices.Concat(all.oneOfs, r.oneOfs), children: map[string]*rules{},
	}
	if r.isZero() {
		both.strategy = all.strategy
	}
	if r.entries.isZero() {
		both.entries = all.entries
	}
	maps.Copy(both.children, all.children)
	for name, child := range r.children {
		both.children[name] = child.over(all.children[name])
	}
	return both
}

// forEntries returns the part of a list's rules that concerns its entries.
func (r *rules) forEntries() *rules {
	if r == nil || r.entries.isZero() && !r.reachesInside() {
		return nil
	}
	return &rules{strategy: r.entries, oneOfs: r.oneOfs, children: r.children}
}

func (r *rules) reachesInside() bool { return r != nil && len(r.oneOfs)+len(r.children) > 0 }

// fitting drops the rules that make no sense for the t found in an interface.
// Untyped data may hold anything at a path, and that is not the option's fault.
func (r *rules) fitting(t reflect.Type) *rules {
	if r == nil {
		return nil
	}
	fit := *r
	switch t.Kind() {
	case reflect.Slice:
		if fit.granular = false; r.keys == nil {
			return &rules{strategy: fit.strategy, ordered: r.ordered && r.set}
		}
	case reflect.Map, reflect.Struct, reflect.Pointer:
		fit.keys, fit.set, fit.entries, fit.ordered = nil, false, strategy{}, false
	default:
		return nil
	}
	return &fit
}

// tagStrategy reads the tags that strategic merge patch reads.
func tagStrategy(tag reflect.StructTag, t reflect.Type) strategy {
	strategies := strings.Split(tag.Get("patchStrategy"), ",")
	key := tag.Get("patchMergeKey")
	t = indirect(t)
	switch {
	case slices.Contains(strategies, "replace"):
		return strategy{atomic: true}
	case t.Kind() != reflect.Slice || key == "" && !slices.Contains(strategies, "merge"):
		return strategy{}
	case key == "" || isScalar(indirect(t.Elem())):
		return strategy{set: true}
	}
	if full := schemaKey(indirect(t.Elem())); len(full) > 0 && full[0] == key { // a tag can name only one field
		return strategy{keys: full}
	}
	return strategy{keys: strings.Split(key, ",")}
}

// indirect looks through pointers, short of a named one, which may point to itself.
func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	return t
}

func isScalar(t reflect.Type) bool {
	return t.Kind() == reflect.String || t.Kind() >= reflect.Bool && t.Kind() <= reflect.Float64
}

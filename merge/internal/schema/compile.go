package schema

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// Compile returns the schema of t, which is a struct, a map or a pointer to a struct.
func Compile(t reflect.Type, options []Rule) (*Schema, error) {
	root := t
	if t.Kind() == reflect.Pointer {
		root = t.Elem()
	}
	if root.Kind() != reflect.Struct && t.Kind() != reflect.Map {
		return nil, fieldpath.Errorf("cannot merge values of type %s; use a struct, a map or a pointer to a struct", t)
	}
	entered := map[reflect.Type]bool{root: IsOwnStruct(root)}
	var rules []Rule
	for _, r := range options {
		if err := r.normalize(); err != nil {
			return nil, err
		}
		if r.Option == WithEntered || r.Option == WithSchema && IsOwnStruct(r.Type) {
			entered[r.Type] = true
		}
		if r.Option != WithEntered {
			rules = append(rules, r)
		}
	}
	return compile(entered, place{typ: root}, rules)
}

// IsOwnStruct reports whether t is a user's struct with exported fields. At the top
// level, such a struct merges by field even if it has its own JSON form.
func IsOwnStruct(t reflect.Type) bool {
	return HasExported(t) && !strings.HasPrefix(t.PkgPath(), "k8s.io/")
}

// compiler keeps its first error, so its methods return none.
type compiler struct {
	untyped *Schema
	plain   map[place]*Schema // the schemas that no option alters, for reuse
	err     error
}

// place is all that a schema depends on when no option applies.
type place struct {
	typ      reflect.Type
	loose    bool
	strategy *Rule // from a tag or from Kubernetes' schema
}

var anyType = reflect.TypeFor[any]()

// Untyped returns the schema of a place about which nothing is known.
func Untyped(entered map[reflect.Type]bool) *Schema {
	s := &Schema{Go: TypeOf(anyType), Untyped: true, Entered: entered}
	s.Values, s.Elem = s, s
	return s
}

func compile(entered map[reflect.Type]bool, p place, rules []Rule) (*Schema, error) {
	untyped := Untyped(entered)
	c := compiler{untyped: untyped, plain: map[place]*Schema{{typ: anyType}: untyped}}
	s := c.compile(p, rules)
	return s, c.err
}

// fail records an error at the current place, or at the steps below it.
func (c *compiler) fail(err error, steps ...fieldpath.Step) {
	c.err = cmp.Or(c.err, fieldpath.In(err, steps...))
}

func (c *compiler) failf(format string, args ...any) { c.fail(fieldpath.Errorf(format, args...)) }

// child compiles the place one step below the current one.
func (c *compiler) child(step fieldpath.Step, p place, rules []Rule) *Schema {
	if c.err != nil {
		return c.untyped
	}
	s := c.compile(p, rules)
	c.err = fieldpath.In(c.err, step)
	return s
}

func (c *compiler) compile(p place, rules []Rule) *Schema {
	p.typ = Indirect(p.typ)
	if s := c.plain[p]; s != nil && rules == nil {
		return s
	}
	s := &Schema{Go: TypeOf(p.typ), Loose: p.loose, Values: c.untyped, Elem: c.untyped, Entered: c.untyped.Entered}
	if rules == nil {
		c.plain[p] = s
	}
	if described := c.choose(rules, WithSchema); described != nil {
		c.describe(s, described.Type)
	}
	strategy := c.choose(rules, WithKey, WithSet, WithReplace, WithGranular)
	s.ByOption = strategy != nil
	strategy = cmp.Or(strategy, p.strategy, &Rule{})
	s.Replace = strategy.Option == WithReplace
	s.Atomic = s.Replace || strategy.Option == atomic || strategy.Option != WithGranular && builtinOf(s.Go.Type).Atomic
	s.Ordered = c.choose(rules, WithOverlayOrder) != nil
	s.Decodes = s.Go.Decodes && s.Go.Content == nil && !s.Entered[s.Go.Type]
	s.Kind = s.kind()

	treatedAsList := strategy.Option == WithKey || strategy.Option == WithSet || s.Ordered ||
		slices.ContainsFunc(rules, func(r Rule) bool { return len(r.Path) > 0 && r.Path[0].InList() })
	switch {
	case s.Kind == Any, strategy.Option == WithGranular && s.Kind == Leaf && holdsJSON(s.Go):
		s.Kind, s.Loose, s.Decodes = Any, s.Kind == Leaf, false
		c.untypedPlace(s, strategy, rules)
	case treatedAsList && s.Kind != List:
		c.failf("an option or tag treats this %s as a list; correct the path, or remove it", s.Go)
	case s.Kind == Struct:
		c.structFields(s, rules)
	case s.Kind == Map:
		c.mapEntries(s, rules)
	case strategy.Option == WithGranular:
		c.failf("WithGranular names this %s, which has no fields to merge by; for a list, use WithKey or WithSet", s.Go)
	case s.Kind == List:
		c.list(s, strategy, rules)
	case inside(rules) != nil:
		c.fail(s.NoParts("an option"))
	}
	return s
}

func (s *Schema) kind() Kind {
	switch kind := s.Go.Kind(); {
	case s.IsWhole(s.Go):
	case kind == reflect.Interface:
		return Any
	case kind == reflect.Map, s.Go.Content != nil:
		return Map
	case kind == reflect.Struct:
		return Struct
	case kind == reflect.Slice, kind == reflect.Array:
		return List
	}
	return Leaf
}

// holdsJSON reports whether g is a struct like RawExtension.
func holdsJSON(g *GoType) bool {
	return g.Kind() == reflect.Struct && g.Decodes && implements[json.Marshaler](g.Type)
}

// describe applies WithSchema, which names the type t.
func (c *compiler) describe(s *Schema, t reflect.Type) {
	holder := s.Go
	if holder.Kind() == reflect.Slice {
		holder = TypeOf(Indirect(holder.Elem()))
		if t.Kind() != reflect.Slice {
			t = reflect.SliceOf(t)
		}
	}
	if holder.Kind() != reflect.Interface && holder.Kind() != reflect.Map && !holdsJSON(holder) && s.Go.Type != t {
		c.failf("WithSchema names this %s, which has a type already; name an Unstructured, a map or a RawExtension", s.Go)
	}
	s.Go, s.Loose = TypeOf(t), true
}

// NoParts is the error for a path that reaches into a Leaf.
func (s *Schema) NoParts(subject string) error {
	if s.Go.Whole {
		return fieldpath.Errorf("%s reaches into the whole value %s; add WithSchema, WithGranular or WithEntered, or correct the path", subject, s.Go)
	}
	return fieldpath.Errorf("%s names a part that this %s does not have; correct the path", subject, s.Go)
}

// NoSuchField is the error for an option or a tag that names a field which g lacks.
func (g *GoType) NoSuchField(name string) error {
	return fieldpath.InField(fieldpath.Errorf("an option or tag names this field, but %s has no such field; %s", g, fieldpath.Suggest(name, g.Names())), name)
}

func (c *compiler) structFields(s *Schema, rules []Rule) {
	if s.Go.Unreachable != nil {
		c.failf("%s embeds the unexported %s by pointer or under a JSON name, where it cannot be set; export that type, or make it a named field", s.Go, s.Go.Unreachable.Type)
	}
	for _, r := range rules {
		if len(r.Path) > 0 && s.Go.ByName[r.Path[0].Name] == nil {
			c.fail(s.Go.NoSuchField(cmp.Or(r.Path[0].Name, "*")))
		}
	}
	s.Fields = map[string]*Field{}
	for _, f := range s.Go.Fields {
		step, owner := fieldpath.Field(f.JSONName), builtinOf(f.Owner)
		child := c.child(step, place{f.Type, s.Loose, fieldStrategy(owner, f)}, below(rules, step))
		s.Fields[step.Name] = &Field{child, f, owner.Defaults[step.Name], owner.Spellings[step.Name]}
		if owner.Name != "" && !s.Is(owner.Name) {
			s.Builtin = append(s.Builtin, &owner)
			s.addBuiltinOneOfs(owner)
		}
	}
	c.addOneOfs(s, rules)
}

// objectMeta applies Kubernetes' rules to the metadata of an Unstructured of any kind.
var objectMeta = Rule{Option: WithSchema, Path: fieldpath.Path{fieldpath.Field("metadata")}, Type: reflect.TypeFor[metav1.ObjectMeta](), weak: true}

func (c *compiler) mapEntries(s *Schema, rules []Rule) {
	values := anyType
	if s.Go.Kind() == reflect.Map {
		values = s.Go.Elem()
	}
	s.Untyped = values == anyType
	if s.Untyped && s.rules == nil {
		s.rules = slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return r.Option == WithSchema && len(r.Path) == 0 })
	}
	if s.Go.Content != nil {
		rules = append(slices.Clip(rules), objectMeta)
	}
	entry := func(step fieldpath.Step) *Schema {
		return c.child(step, place{typ: values, loose: s.Loose}, below(rules, step))
	}
	s.Values, s.Fields = entry(fieldpath.Step{Kind: fieldpath.AllFields}), map[string]*Field{}
	for _, r := range rules {
		if len(r.Path) > 0 && r.Path[0].Kind == fieldpath.OneField && s.Fields[r.Path[0].Name] == nil {
			s.Fields[r.Path[0].Name] = &Field{Schema: entry(r.Path[0])}
		}
	}
	c.addOneOfs(s, rules)
}

// untypedPlace prepares s for an object and for a list of objects, since untyped data may hold either.
func (c *compiler) untypedPlace(s *Schema, strategy *Rule, rules []Rule) {
	inner := inside(rules)
	s.rules = rules
	c.mapEntries(s, inner)
	replace := c.choose(inner, WithReplace) != nil
	s.Elem = &Schema{
		Go: c.untyped.Go, Untyped: true, Atomic: replace, Replace: replace, ByOption: replace, Entered: s.Entered, rules: inner,
		Fields: s.Fields, Values: s.Values, OneOfs: s.OneOfs, Elem: c.untyped,
	}
	c.setKeys(s, strategy, c.untyped.Go)
}

func (c *compiler) list(s *Schema, strategy *Rule, rules []Rule) {
	entry := TypeOf(Indirect(s.Go.Elem()))
	if keys := entry.asEntry().Key; strategy.Option == "" && keys != nil && s.Go.Kind() == reflect.Slice {
		strategy = keyedBy(keys...)
	}
	c.setKeys(s, strategy, entry)
	inner := inside(rules)
	switch {
	case s.Keys != nil:
	case slices.ContainsFunc(inner, func(r Rule) bool { return !r.weak }):
		c.failf("an option reaches into this list, whose entries are never merged; give the list a key with WithKey")
	case s.Ordered && !s.Replace:
		c.failf("WithOverlayOrder names a list that is replaced whole; give the list a key with WithKey, or remove the option")
	default:
		inner = nil
	}
	s.Elem = c.child(allEntries, place{typ: entry.Type, loose: s.Loose}, inner)
}

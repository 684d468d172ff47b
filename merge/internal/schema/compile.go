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
	return newCompiler(entered).compile(place{typ: root}, rules)
}

// IsOwnStruct reports whether t is a user's struct with exported fields. At the top
// level, such a struct is entered even if it has its own JSON form.
func IsOwnStruct(t reflect.Type) bool {
	return HasExported(t) && !strings.HasPrefix(t.PkgPath(), "k8s.io/")
}

type compiler struct {
	entered map[reflect.Type]bool
	plain   map[place]*Schema // the schemas that no option alters
	untyped *Schema
}

// place is all that a schema depends on when no option applies.
type place struct {
	typ      reflect.Type
	loose    bool
	strategy *Rule // from a tag or from Kubernetes' schema
	isEnv    bool  // The field is called env.
}

var anyType = reflect.TypeFor[any]()

// Untyped returns the schema of a place about which nothing is known.
func Untyped(entered map[reflect.Type]bool) *Schema {
	s := &Schema{Go: TypeOf(anyType), Untyped: true, Entered: entered}
	s.Values, s.Elem = s, s
	return s
}

func newCompiler(entered map[reflect.Type]bool) *compiler {
	untyped := Untyped(entered)
	return &compiler{entered, map[place]*Schema{{typ: anyType}: untyped}, untyped}
}

func (c *compiler) compile(p place, rules []Rule) (*Schema, error) {
	p.typ = Indirect(p.typ)
	if s := c.plain[p]; s != nil && rules == nil {
		return s, nil
	}
	s := &Schema{Go: TypeOf(p.typ), Loose: p.loose, Values: c.untyped, Elem: c.untyped, Entered: c.entered}
	if rules == nil {
		c.plain[p] = s
	}
	described, schemaErr := choose(rules, WithSchema)
	strategy, strategyErr := choose(rules, WithKey, WithSet, WithReplace, WithGranular)
	if err := cmp.Or(schemaErr, strategyErr); err != nil {
		return nil, err
	}
	if described != nil {
		if err := s.describeBy(described.Type); err != nil {
			return nil, err
		}
	}
	s.ByOption = strategy != nil
	strategy = cmp.Or(strategy, p.strategy, &Rule{})
	s.Replace = strategy.Option == WithReplace
	s.Atomic = s.Replace || strategy.Option == atomic || strategy.Option != WithGranular && isAtomicStruct(s.Go.Type)
	s.Ordered = slices.ContainsFunc(rules, func(r Rule) bool { return len(r.Path) == 0 && r.Option == WithOverlayOrder })
	s.Decodes = s.Go.Decodes && s.Go.Content == nil && !c.entered[s.Go.Type]
	s.Kind = s.kind()
	if s.Kind == Any || strategy.Option == WithGranular && s.Kind == Leaf && holdsJSON(s.Go) {
		s.Kind, s.Loose, s.Decodes = Any, s.Kind == Leaf, false
		return s, c.untypedPlace(s, strategy, rules, p.isEnv)
	}
	if err := s.checkFit(strategy, rules); err != nil {
		return nil, err
	}
	switch s.Kind {
	case Struct:
		return s, c.structFields(s, rules)
	case Map:
		return s, c.mapEntries(s, rules)
	case List:
		return s, c.list(s, strategy, rules, p.isEnv)
	}
	return s, nil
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

// describeBy carries out WithSchema.
func (s *Schema) describeBy(t reflect.Type) error {
	holder := s.Go
	if holder.Kind() == reflect.Slice {
		holder = TypeOf(Indirect(holder.Elem()))
		if t.Kind() != reflect.Slice {
			t = reflect.SliceOf(t)
		}
	}
	if holder.Kind() != reflect.Interface && holder.Kind() != reflect.Map && !holdsJSON(holder) && s.Go.Type != t {
		return fieldpath.Errorf("WithSchema names this %s, which has a type already; name an Unstructured, a map or a RawExtension", s.Go)
	}
	s.Go, s.Loose = TypeOf(t), true
	return nil
}

// checkFit refuses rules that cannot apply to the place.
func (s *Schema) checkFit(strategy *Rule, rules []Rule) error {
	forList := strategy.Option == WithKey || strategy.Option == WithSet || s.Ordered ||
		slices.ContainsFunc(rules, func(r Rule) bool { return len(r.Path) > 0 && r.Path[0].InList() })
	switch {
	case forList && s.Kind != List:
		return fieldpath.Errorf("an option or tag treats this %s as a list; correct the path, or remove it", s.Go)
	case strategy.Option == WithGranular && s.Kind != Struct && s.Kind != Map:
		return fieldpath.Errorf("WithGranular names this %s, which has no fields to merge by; for a list, use WithKey or WithSet", s.Go)
	case s.Kind == Leaf && inside(rules) != nil:
		return s.NoParts("an option")
	}
	return nil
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

func (c *compiler) structFields(s *Schema, rules []Rule) error {
	if s.Go.Unreachable != nil {
		return fieldpath.Errorf("%s embeds the unexported %s by pointer or under a JSON name, where it cannot be set; export that type, or make it a named field", s.Go, s.Go.Unreachable.Type)
	}
	for _, r := range rules {
		if len(r.Path) > 0 && s.Go.ByName[r.Path[0].Name] == nil {
			return s.Go.NoSuchField(cmp.Or(r.Path[0].Name, "*"))
		}
	}
	s.Fields = map[string]*Field{}
	for _, f := range s.Go.Fields {
		name, owner := f.JSONName, BuiltinName(f.Owner)
		inner := below(rules, fieldpath.Field(name))
		child, err := c.compile(place{f.Type, s.Loose, fieldStrategy(f), name == "env" && inner != nil}, inner)
		if err != nil {
			return fieldpath.InField(err, name)
		}
		s.Fields[name] = &Field{child, f, defaults[owner+"."+name]}
		if owner != "" && !s.Is(owner) {
			s.Builtin = append(s.Builtin, owner)
			s.OneOfs = append(s.OneOfs, builtinOneOfs(s.Go, f.Owner)...)
		}
	}
	return s.addOneOfs(rules)
}

func (s *Schema) addOneOfs(rules []Rule) error {
	for _, r := range rules {
		if r.Option != WithOneOf || len(r.Path) > 0 {
			continue
		}
		s.OneOfs = append(s.OneOfs, r.OneOf)
		if s.Kind != Struct {
			continue
		}
		for _, m := range append(slices.Clone(r.OneOf.Members), Member{Name: r.OneOf.Discriminator}) {
			if m.Name != "" && s.Fields[m.Name] == nil {
				return s.Go.NoSuchField(m.Name)
			}
		}
		if f := s.Fields[r.OneOf.Discriminator]; f != nil && f.Go.Kind() != reflect.String && f.Kind != Any {
			return fieldpath.InField(fieldpath.Errorf("a %s cannot be a discriminator; name a string field", f.Go), r.OneOf.Discriminator)
		}
	}
	return nil
}

// objectMeta gives every Unstructured the rules of its metadata, whatever its kind.
var objectMeta = Rule{Option: WithSchema, Path: fieldpath.Path{fieldpath.Field("metadata")}, Type: reflect.TypeFor[metav1.ObjectMeta](), weak: true}

func (c *compiler) mapEntries(s *Schema, rules []Rule) (err error) {
	values := anyType
	if s.Go.Kind() == reflect.Map {
		values = s.Go.Elem()
	}
	if s.Untyped = values == anyType; s.Untyped && s.rules == nil {
		s.rules = slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return r.Option == WithSchema && len(r.Path) == 0 })
	}
	if s.Go.Content != nil {
		rules = append(slices.Clip(rules), objectMeta)
	}
	all := fieldpath.Step{Kind: fieldpath.AllFields}
	if s.Values, err = c.compile(place{typ: values, loose: s.Loose}, below(rules, all)); err != nil {
		return fieldpath.In(err, all)
	}
	s.Fields = map[string]*Field{}
	for _, r := range rules {
		if len(r.Path) == 0 || r.Path[0].Kind != fieldpath.OneField || s.Fields[r.Path[0].Name] != nil {
			continue
		}
		step := r.Path[0]
		child, err := c.compile(place{typ: values, loose: s.Loose, isEnv: step.Name == "env"}, below(rules, step))
		if err != nil {
			return fieldpath.In(err, step)
		}
		s.Fields[step.Name] = &Field{Schema: child}
	}
	return s.addOneOfs(rules)
}

// untypedPlace prepares for an object and for a list of objects, since untyped data may hold either.
func (c *compiler) untypedPlace(s *Schema, strategy *Rule, rules []Rule, isEnv bool) error {
	inner := inside(rules)
	s.rules = rules
	if err := c.mapEntries(s, inner); err != nil {
		return err
	}
	replace := slices.ContainsFunc(inner, func(r Rule) bool { return len(r.Path) == 0 && r.Option == WithReplace })
	s.Elem = &Schema{
		Go: c.untyped.Go, Untyped: true, Atomic: replace, Replace: replace, ByOption: replace, Entered: c.entered, rules: inner,
		Fields: s.Fields, Values: s.Values, OneOfs: s.OneOfs, Elem: c.untyped,
	}
	return s.setKeys(strategy, c.untyped.Go, isEnv)
}

func (c *compiler) list(s *Schema, strategy *Rule, rules []Rule, isEnv bool) (err error) {
	entry := TypeOf(Indirect(s.Go.Elem()))
	if keys := usualKey(entry.builtinPart()); strategy.Option == "" && keys != nil && s.Go.Kind() == reflect.Slice {
		strategy = keyedBy(keys...)
	}
	if err := s.setKeys(strategy, entry, isEnv); err != nil {
		return err
	}
	inner := inside(rules)
	switch {
	case s.Keys != nil:
	case slices.ContainsFunc(inner, func(r Rule) bool { return !r.weak }):
		return fieldpath.Errorf("an option reaches into this list, whose entries are never merged; give the list a key with WithKey")
	case s.Ordered && !s.Replace:
		return fieldpath.Errorf("WithOverlayOrder names a list that is replaced whole; give the list a key with WithKey, or remove the option")
	default:
		inner = nil
	}
	s.Elem, err = c.compile(place{typ: entry.Type, loose: s.Loose}, inner)
	return fieldpath.In(err, allEntries)
}

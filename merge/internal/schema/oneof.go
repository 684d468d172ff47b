package schema

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// OneOf is a group of fields that exclude each other, or that depend on a discriminator.
type OneOf struct {
	Members       []Member
	Discriminator string
	// Dependent members neither exclude each other nor imply a value of the discriminator.
	Dependent bool
	// AllFieldsBut stands for Members in builtin.yaml. If it is not nil, every other field of the type
	// is a member, also those that later versions add. The value RollingUpdate allows the member rollingUpdate.
	AllFieldsBut []string `yaml:"allFieldsBut"`
}

// Member is one field of a OneOf.
type Member struct {
	Name    string
	Group   string   // Members of the same group may be set together. Most have none.
	Choices []string // The values of the discriminator that allow the member.
}

// Either returns a OneOf of the given members.
func Either(names ...string) (o OneOf) {
	for _, name := range names {
		o.Members = append(o.Members, Member{Name: name})
	}
	return o
}

// ChosenBy returns a OneOf whose discriminator allows one member for each of its values.
func ChosenBy(discriminator string, members map[string]string) OneOf {
	choices := map[string][]string{}
	for _, choice := range slices.Sorted(maps.Keys(members)) {
		choices[members[choice]] = append(choices[members[choice]], choice)
	}
	delete(choices, "")
	o := OneOf{Discriminator: discriminator}
	for _, name := range slices.Sorted(maps.Keys(choices)) {
		o.Members = append(o.Members, Member{Name: name, Choices: choices[name]})
	}
	return o
}

// addBuiltinOneOfs adds the one-ofs among those fields of s that owner declares.
func (s *Schema) addBuiltinOneOfs(owner Builtin) {
	for _, o := range owner.OneOfs {
		for _, f := range s.Go.Fields {
			if name := f.JSONName; o.AllFieldsBut != nil && BuiltinName(f.Owner) == owner.Name && !slices.Contains(o.AllFieldsBut, name) {
				o.Members = append(o.Members, Member{Name: name, Choices: []string{strings.ToUpper(name[:1]) + name[1:]}})
			}
		}
		s.OneOfs = append(s.OneOfs, o)
	}
}

// addOneOfs adds the one-ofs that options give s.
func (c *compiler) addOneOfs(s *Schema, rules []Rule) {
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
				c.fail(s.Go.NoSuchField(m.Name))
			}
		}
		if f := s.Fields[r.OneOf.Discriminator]; f != nil && f.Go.Kind() != reflect.String && f.Kind != Any {
			c.fail(fieldpath.Errorf("a %s cannot be a discriminator; name a string field", f.Go), fieldpath.Field(r.OneOf.Discriminator))
		}
	}
}

package schema

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// setKeys makes a list keyed or a set, if strategy says so.
func (c *compiler) setKeys(s *Schema, strategy *Rule, entry *GoType) {
	if strategy.Option == WithSet {
		if !canBeKey(entry) {
			c.failf("a list of %s cannot be a set; name its key with a patchMergeKey tag or WithKey, or use WithReplace", entry)
		}
		s.Keys = []Key{{}}
	}
	if strategy.Option != WithKey {
		return
	}
	for i, name := range strategy.Keys {
		key, err := compileKey(entry, name, i)
		c.fail(err, allEntries)
		s.Keys = append(s.Keys, key)
	}
	builtin := entry.asEntry()
	s.Env = slices.Equal(strategy.Keys, []string{"name"}) && (builtin.Name == "core.EnvVar" || strategy.namesEnv && entry.Kind() != reflect.Struct)
	s.Repeats = s.Env
	if builtin.Name != "" {
		s.setUniques(builtin, sets.New(strategy.Keys...))
	}
}

// KeyDefault returns what an empty field stands for, at a position in a key.
func KeyDefault(name string, position int) string {
	if name == "protocol" && position > 0 {
		return "TCP"
	}
	return ""
}

func compileKey(entry *GoType, name string, position int) (Key, error) {
	key := Key{Name: name, Path: strings.Split(name, "."), Default: KeyDefault(name, position)}
	g, omitEmpty := entry, false
	for _, step := range key.Path {
		t := anyType
		switch f := g.ByName[step]; {
		case g.Kind() == reflect.Interface, g.Content != nil:
		case g.Kind() == reflect.Map:
			t = g.Elem()
		case f != nil:
			t, omitEmpty = f.Type, omitEmpty || f.OmitEmpty
		case len(g.Fields) > 0:
			return key, g.NoSuchField(step)
		default:
			return key, fieldpath.Errorf("a %s has no field %q to be keyed by; use WithSet or WithReplace for this list", g, step)
		}
		key.Nullable = t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface
		g = TypeOf(Indirect(t))
	}
	if !canBeKey(g) {
		return key, fieldpath.InField(fieldpath.Errorf("a %s cannot be a key; name a string, number or boolean, like metadata.name", g), name)
	}
	// In an apply configuration, even required fields are pointers. So a table says which of Kubernetes' keys are optional.
	if builtin := entry.asEntry(); slices.Contains(builtin.Key, name) {
		key.Optional = builtin.KeyIsOptional
	} else {
		key.Optional = position > 0 && key.Nullable || builtin.Name != "" && omitEmpty
	}
	key.Optional = key.Optional || key.Default != ""
	return key, nil
}

func canBeKey(g *GoType) bool {
	return IsScalar(g.Kind()) || g.Kind() == reflect.Interface || g.Whole && g.Decodes
}

// setUniques applies Kubernetes' rules to a list of built-in entries. The list's keys may be
// other than the usual ones.
func (s *Schema) setUniques(entry Builtin, keys sets.Set[string]) {
	isKey := func(u Unique) bool { return keys.Equal(sets.New(u.Fields...)) }
	s.Repeats = entry.Key == nil || entry.KeyMayRepeat || !keys.HasAll(entry.Key...)
	s.Uniques = slices.DeleteFunc(slices.Clone(entry.Uniques), isKey)
	s.Hints = s.Uniques
	if usual := (Unique{Fields: entry.Key, Identifies: true}); entry.Key != nil && !isKey(usual) {
		s.Hints = append(s.Hints, usual)
		if !entry.KeyMayRepeat {
			s.Uniques = s.Hints
		}
	}
}

func keyedBy(keys ...string) *Rule { return &Rule{Option: WithKey, Keys: keys} }

var (
	asSet    = &Rule{Option: WithSet}
	replaced = &Rule{Option: atomic}
)

// fieldStrategy returns what Kubernetes' schema or a field's tags say about it, or nil.
// The tags are those that strategic merge patch reads.
func fieldStrategy(owner Builtin, f *GoField) *Rule {
	strategies, key := strings.Split(f.Tag.Get("patchStrategy"), ","), f.Tag.Get("patchMergeKey")
	switch {
	case owner.Fields[f.JSONName] != nil:
		return owner.Fields[f.JSONName]
	case slices.Contains(strategies, "replace"):
		return replaced
	case Indirect(f.Type).Kind() != reflect.Slice:
		return nil
	}
	entry := Indirect(Indirect(f.Type).Elem())
	switch b := builtinOf(entry); {
	case key != "" && IsScalar(entry.Kind()), key == "" && slices.Contains(strategies, "merge"):
		return asSet
	case b.Key != nil && !b.KeyOnlyInUsersLists && (key == b.Key[0] || strings.HasPrefix(f.Owner.PkgPath(), applyConfigurations)):
		return keyedBy(b.Key...) // A tag can name only one field, and an apply configuration has no tags.
	case key != "":
		return keyedBy(strings.Split(key, ",")...)
	case owner.Name != "":
		return replaced
	}
	return nil
}

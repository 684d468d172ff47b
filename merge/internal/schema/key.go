package schema

import (
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// setKeys makes a list keyed or a set, if strategy says so.
func (c *compiler) setKeys(s *Schema, strategy *Rule, entry *GoType, isEnv bool) {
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
	s.Entries = entriesOf(entry.builtinPart(), strategy.Keys)
	if slices.Equal(strategy.Keys, byName) && (BuiltinName(entry.builtinPart()) == "core.EnvVar" || isEnv && entry.Kind() != reflect.Struct) {
		s.Env, s.Repeats = true, true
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
	if builtin := BuiltinName(entry.builtinPart()); slices.Contains(usualKey(entry.builtinPart()), name) {
		key.Optional = keyless.Has(builtin)
	} else {
		key.Optional = position > 0 && key.Nullable || builtin != "" && omitEmpty
	}
	key.Optional = key.Optional || key.Default != ""
	return key, nil
}

func canBeKey(g *GoType) bool {
	return IsScalar(g.Kind()) || g.Kind() == reflect.Interface || g.Whole && g.Decodes
}

// entriesOf returns Kubernetes' rules for a list of entries with the given keys,
// which may be other than the usual ones.
func entriesOf(entry reflect.Type, keys []string) Entries {
	name, usual := BuiltinName(entry), usualKey(entry)
	if name == "" {
		return Entries{}
	}
	isKey := func(u Unique) bool { return sets.New(keys...).Equal(sets.New(u.Fields...)) }
	e := Entries{
		Repeats: usual == nil || repeatable.Has(name) || !sets.New(keys...).HasAll(usual...),
		Uniques: slices.DeleteFunc(slices.Clone(alsoUnique[name]), isKey),
	}
	e.Hints = slices.Clone(e.Uniques)
	if u := (Unique{Fields: usual, Identifies: true}); usual != nil && !isKey(u) {
		e.Hints = append(e.Hints, u)
		if !repeatable.Has(name) {
			e.Uniques = append(e.Uniques, u)
		}
	}
	return e
}

// fieldStrategy returns what Kubernetes' schema or a field's tags say about it, or nil.
// The tags are those that strategic merge patch reads.
func fieldStrategy(f *GoField) *Rule {
	owner, versioned := builtinNames(f.Owner)
	for _, name := range []string{owner, versioned} {
		if strategy := builtinFields[name+"."+f.JSONName]; strategy != nil {
			return strategy
		}
	}
	strategies, key := strings.Split(f.Tag.Get("patchStrategy"), ","), f.Tag.Get("patchMergeKey")
	if slices.Contains(strategies, "replace") {
		return replaced
	}
	if Indirect(f.Type).Kind() != reflect.Slice {
		return nil
	}
	entry := Indirect(Indirect(f.Type).Elem())
	switch full := schemaKey(entry); {
	case key != "" && IsScalar(entry.Kind()), key == "" && slices.Contains(strategies, "merge"):
		return asSet
	case full != nil && (key == full[0] || strings.HasPrefix(f.Owner.PkgPath(), applyConfigurations)):
		return keyedBy(full...) // A tag can name only one field, and an apply configuration has no tags.
	case key != "":
		return keyedBy(strings.Split(key, ",")...)
	case owner != "":
		return replaced
	}
	return nil
}

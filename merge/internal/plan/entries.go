package plan

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Entries is what Kubernetes says about a keyed list of built-in entries,
// beyond its key.
type Entries struct {
	Repeats  bool     // entries may share a key
	Additive bool     // an entry says all that one with fewer fields says
	Named    bool     // each entry needs a name, unless it is the only one
	Uniques  []Unique // other than the key
	Hints    []Unique // what tells apart entries with one key
}

// Unique is fields whose values no two entries of a list may share.
type Unique struct {
	Fields []string
	// Identifies says that entries with these values are the same entry.
	Identifies bool
}

// Text returns the values in entry, or "" if it lacks the first.
func (u Unique) Text(entry reflect.Value) string {
	object := ObjectOf(entry)
	parts := make([]string, len(u.Fields))
	for i, name := range u.Fields {
		if parts[i] = cmp.Or(object.Text(name), defaultOf(name, i)); parts[0] == "" || parts[0] == "0" && object.get(name).Kind() != reflect.String {
			return ""
		}
	}
	return JoinKey(parts)
}

func entriesOf(entry reflect.Type, keys []string) Entries {
	name, usual := builtinName(entry), usualKey(entry)
	if name == "" {
		return Entries{}
	}
	inKey := func(u Unique) bool { return sets.New(keys...).HasAll(u.Fields...) }
	e := Entries{
		Repeats:  usual == nil || repeatable.Has(name) || !inKey(Unique{Fields: usual}),
		Additive: additive.Has(name),
		Named:    name == "core.ServicePort",
	}
	isKey := func(u Unique) bool { return len(u.Fields) == len(keys) && inKey(u) }
	e.Uniques = slices.DeleteFunc(slices.Clone(alsoUnique[name]), isKey)
	e.Hints = slices.Clone(e.Uniques)
	if u := (Unique{Fields: usual, Identifies: true}); usual != nil && !isKey(u) {
		e.Hints = append(e.Hints, u)
		if !repeatable.Has(name) {
			e.Uniques = append(e.Uniques, u)
		}
	}
	return e
}

// optionalInKubernetes reports whether a built-in entry may leave out key.
func optionalInKubernetes(entry reflect.Type, key Key) bool {
	name := builtinName(entry)
	if name == "" || slices.Contains(usualKey(entry), key.Name) {
		return keyless.Has(name)
	}
	for _, f := range key.fields {
		if strings.Contains(f.Tag.Get("json"), ",omitempty") {
			return true
		}
	}
	return false
}

// Package applied is the annotation in which Sync remembers which fields it
// has set. The format is stored in users' clusters; docs/sync.md describes it.
package applied

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Kind says how a value was set.
type Kind uint8

const (
	Scalar Kind = iota
	Whole       // an object or a list, as one value
	Object      // by field
	List        // by entry
)

// Set says which parts of one value were set. Nil means none.
type Set struct {
	Kind    Kind
	Shape   string          // of a Whole: a digest of the paths within it
	Fields  map[string]*Set // of an Object
	Keys    []string        // of a List: the fields that identify an entry, or none for scalars
	Entries []Entry         // of a List
}

// Entry is one entry of a List.
type Entry struct {
	ID string // see IDs
	*Set
}

// Is reports whether s is not nil, and of the given kind.
func (s *Set) Is(kind Kind) bool { return s != nil && s.Kind == kind }

// Field returns what was set of an Object's field.
func (s *Set) Field(name string) *Set {
	if s == nil {
		return nil
	}
	return s.Fields[name]
}

// Digest returns the first 48 bits of the SHA-256 of a JSON tree's text.
func Digest(tree any) string {
	sum := sha256.Sum256(appendJSON(make([]byte, 0, 64), tree))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

func appendJSON(text []byte, tree any) []byte {
	encoded, _ := json.Marshal(tree) // What was decoded from JSON can be encoded.
	return append(text, encoded...)
}

// appendString is appendJSON without its cost for a name that needs no escaping.
func appendString(text []byte, s string) []byte {
	if strings.ContainsFunc(s, func(r rune) bool {
		return r < ' ' || r > '~' || r == '"' || r == '\\' || r == '<' || r == '>' || r == '&'
	}) {
		return appendJSON(text, s)
	}
	return append(append(append(text, '"'), s...), '"')
}

const version = "v1"

// Encode returns the annotation's text. Equal sets give equal texts, whatever
// the order of their entries.
func Encode(s *Set) string {
	document := Set{Kind: Object, Fields: map[string]*Set{version: s}}
	return string(document.appendTo(nil))
}

func (s *Set) appendTo(text []byte) []byte {
	switch s.Kind {
	case Whole:
		return appendString(text, s.Shape)
	case Object:
		text = append(text, '{')
		for i, name := range slices.Sorted(maps.Keys(s.Fields)) {
			if i > 0 {
				text = append(text, ',')
			}
			text = s.Fields[name].appendTo(append(appendString(text, name), ':'))
		}
		return append(text, '}')
	case List:
		text = appendJSON(append(text, '['), append([]string{}, s.Keys...))
		return append(s.groups().appendTo(append(text, ',')), ']')
	}
	return append(text, '1')
}

// groups names each distinct Set of a List by the IDs of the entries that have it.
func (s *Set) groups() *Set {
	type group struct {
		set *Set
		ids []string
	}
	byText := map[string]*group{}
	var current *group
	for _, e := range s.Entries {
		if current == nil || !current.set.sameAs(e.Set) { // Neighbours are mostly alike.
			text := string(e.appendTo(nil))
			if byText[text] == nil {
				byText[text] = &group{set: e.Set}
			}
			current = byText[text]
		}
		current.ids = append(current.ids, e.ID)
	}
	groups := &Set{Kind: Object, Fields: make(map[string]*Set, len(byText))}
	for _, g := range byText {
		slices.Sort(g.ids)
		groups.Fields[strings.Join(g.ids, " ")] = g.set
	}
	return groups
}

func (s *Set) sameAs(other *Set) bool {
	return s.Kind == other.Kind && s.Shape == other.Shape && maps.EqualFunc(s.Fields, other.Fields, (*Set).sameAs) &&
		slices.Equal(s.Keys, other.Keys) &&
		slices.EqualFunc(s.Entries, other.Entries, func(a, b Entry) bool { return a.ID == b.ID && a.sameAs(b.Set) })
}

// Decode reads an annotation's text. It returns nil if that is damaged
// anywhere, or of an unknown version.
func Decode(text string) *Set {
	var document map[string]any
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		return nil
	}
	if s := fromTree(document[version]); s.Is(Object) {
		return s
	}
	return nil
}

func fromTree(tree any) *Set {
	switch tree := tree.(type) {
	case float64:
		return &Set{Kind: Scalar}
	case string:
		return &Set{Kind: Whole, Shape: tree}
	case map[string]any:
		s := &Set{Kind: Object, Fields: make(map[string]*Set, len(tree))}
		for name, field := range tree {
			if s.Fields[name] = fromTree(field); s.Fields[name] == nil {
				return nil
			}
		}
		return s
	case []any:
		if len(tree) == 2 {
			return listFromTree(tree[0], fromTree(tree[1]))
		}
	}
	return nil
}

func listFromTree(keys any, groups *Set) *Set {
	names, ok := keys.([]any)
	if !ok || !groups.Is(Object) {
		return nil
	}
	s := &Set{Kind: List}
	for _, name := range names {
		key, ok := name.(string)
		if !ok {
			return nil
		}
		s.Keys = append(s.Keys, key)
	}
	for _, ids := range slices.Sorted(maps.Keys(groups.Fields)) {
		for _, id := range strings.Fields(ids) {
			s.Entries = append(s.Entries, Entry{id, groups.Fields[ids]})
		}
	}
	return s
}

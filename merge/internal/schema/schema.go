// Package schema says how each place in a value merges. A place is a position such as
// spec.containers[].env. The package compiles a Schema from a Go type, its tags,
// Kubernetes' rules and the user's options.
//
// A Schema describes a place and not a Go type. So the same rules serve an object in
// its typed form, as an apply configuration and as untyped data.
package schema

import (
	"reflect"
	"slices"
	"sync"
)

// Kind is the shape that a place has.
type Kind uint8

// The kinds.
const (
	Any    Kind = iota // whatever untyped data holds there
	Leaf               // a scalar or a whole value
	Struct             // an object with known fields
	Map                // an object with any keys
	List
)

// Schema says how one place merges. It is immutable and safe for concurrent use.
// The schemas of a recursive type form a cycle.
type Schema struct {
	Kind Kind
	// Go is the type that describes the place, without pointers.
	Go *GoType
	// Builtin holds the Kubernetes types that declare a Struct's fields.
	Builtin []*Builtin
	// Untyped is set on Any, and on a Map whose values are Any.
	Untyped bool
	// Loose says that the data is untyped, and that the type in Go only describes it.
	// Such data may have more fields than the type, and its leaves keep their JSON types.
	Loose bool
	// Decodes says that a document is handed to the type's own unmarshal method.
	Decodes bool
	Atomic  bool // An overlay replaces the object.
	Replace bool // A document replaces it too.
	// ByOption says that an option chose how the place merges, and not a tag or Kubernetes.
	ByOption bool

	// Fields holds the fields of a Struct, and the entries of a Map that options name.
	Fields map[string]*Field
	Values *Schema // the other entries of an object
	OneOfs []OneOf

	Elem *Schema // the entries of a list
	// Keys identify a list's entries. A list without keys is replaced whole.
	// A set has one Key with no Path.
	Keys    []Key
	Ordered bool     // The list follows the order of the overlay or document.
	Repeats bool     // Entries may share a key.
	Env     bool     // Entries are environment variables, which refer to earlier ones.
	Uniques []Unique // Fields other than the key whose values no two entries may share.
	Hints   []Unique // Fields that tell apart entries with the same key.

	// Entered holds the structs that merge by field although they are whole values.
	Entered map[reflect.Type]bool

	rules []Rule   // what the options say at and below an Untyped place
	held  sync.Map // heldType to *Schema
}

// Field is a named place in an object.
type Field struct {
	*Schema
	// Declared is nil for the entry of a map.
	Declared *GoField
	// Default is the text of the value that Kubernetes takes for an absent field, if known.
	Default string
	// OtherSpelling is another field by which a layer can say the same thing, or "".
	OtherSpelling string
}

// Child returns the schema of an object's field. It never returns nil.
func (s *Schema) Child(name string) *Schema {
	if f := s.Fields[name]; f != nil {
		return f.Schema
	}
	return s.Values
}

// Field is like Child, and adds what the object declares about the field.
func (s *Schema) Field(name string) *Field {
	if f := s.Fields[name]; f != nil {
		return f
	}
	return &Field{Schema: s.Values}
}

// Is reports whether the place has the fields of a Kubernetes type, like core.PodSpec.
func (s *Schema) Is(builtin string) bool {
	return slices.ContainsFunc(s.Builtin, func(b *Builtin) bool { return b.Name == builtin })
}

// IsSet reports whether a list merges as a union of scalars.
func (s *Schema) IsSet() bool { return len(s.Keys) == 1 && s.Keys[0].Path == nil }

// TypeOf is the function [TypeOf], but is faster if t is the type of the place.
func (s *Schema) TypeOf(t reflect.Type) *GoType {
	if s.Go.Type == t {
		return s.Go
	}
	return TypeOf(t)
}

// IsWhole reports whether values of g are leaves.
func (s *Schema) IsWhole(g *GoType) bool { return g.Whole && !s.Entered[g.Type] }

type heldType struct {
	reflect.Type
	loose bool
}

// Holding returns the schema of an Untyped place that holds a value of type t.
// With loose, the place holds untyped data, and t only describes it.
func (s *Schema) Holding(t reflect.Type, loose bool) (*Schema, error) {
	key := heldType{t, loose}
	if known, ok := s.held.Load(key); ok {
		return known.(*Schema), nil
	}
	held, err := compile(s.Entered, place{typ: t, loose: loose}, s.rules)
	if err == nil {
		s.held.Store(key, held)
	}
	return held, err
}

// Key is one part of what identifies a list's entry.
type Key struct {
	Name     string   // like metadata.name
	Path     []string // Name, split at its dots
	Default  string   // what an empty value stands for
	Optional bool     // An entry may lack it.
	Nullable bool     // Its Go type tells a zero from an absent value.
}

// Unique is a group of fields whose values no two entries of a list may share.
type Unique struct {
	Fields []string
	// Identifies says that entries with the same values are the same entry.
	Identifies bool
}

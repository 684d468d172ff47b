package schema

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// GoType holds the facts about a Go type that are slow to get from reflection.
type GoType struct {
	reflect.Type
	// Whole values are copied as one and never entered: byte slices, structs with their
	// own JSON or text form, and structs with only unexported fields and no lock.
	Whole   bool
	Decodes bool // It has an UnmarshalJSON or UnmarshalText method.
	HasLock bool // Assigning it would copy a lock.

	// The rest describes a struct, with the fields of embedded structs in their place.

	Fields   []*GoField          // those that take part in a merge
	ByName   map[string]*GoField // the same fields
	Skipped  []string            // unexported fields, and those whose JSON name another field takes
	Pointers [][]int             // embedded pointers, outermost first
	// Content is the map of an Unstructured, which stands for the struct that holds it.
	Content *GoField
	// Unreachable is an embedded field that encoding/json sees and reflection may not set.
	Unreachable *GoField
	// Direct lists fields as Go sees them. It replaces only an embedded unexported
	// struct by its fields, since reflection can set the exported ones among them.
	Direct []*GoField
	// HasState says that a Whole struct has a lock, or unexported fields that refer to memory.
	HasState bool
	// CopyMethods holds those of DeepCopyInto, DeepCopy and Clone that a pointer to the struct has.
	CopyMethods []reflect.Method
}

// GoField is a field of a struct.
type GoField struct {
	reflect.StructField
	JSONName  string       // the name in its tag, or else its Go name
	Owner     reflect.Type // the struct that declares it
	OwnerName string       // the BuiltinName of Owner
	Struct    *GoType      // the struct that Index starts from
	Hidden    bool         // It is tagged json:"-".
	OmitEmpty bool         // It is tagged omitempty or omitzero.
	Quoted    bool         // It is tagged json:",string".
	tagged    bool
}

var (
	unstructuredType = reflect.TypeFor[unstructured.Unstructured]()
	goTypes          sync.Map // reflect.Type to *GoType
)

// TypeOf describes t. It does not look through pointers.
func TypeOf(t reflect.Type) *GoType {
	if known, ok := goTypes.Load(t); ok {
		return known.(*GoType)
	}
	g := &GoType{Type: t, Whole: isWhole(t), Decodes: decodesItself(t), HasLock: hasLock(t), ByName: map[string]*GoField{}}
	if t.Kind() == reflect.Struct {
		g.Direct = directFields(t, nil)
		all := g.promote(g.Direct, []reflect.Type{t})
		for _, f := range all {
			if slices.ContainsFunc(all, f.yieldsTo) {
				g.Skipped = append(g.Skipped, f.JSONName)
				continue
			}
			g.Fields, g.ByName[f.JSONName] = append(g.Fields, f), f
		}
		for _, f := range slices.Concat(g.Direct, g.Fields) {
			f.Struct, g.HasState = g, g.HasState || g.HasLock || !f.IsExported() && refersToMemory(f.Type)
		}
		if len(g.Fields) == 1 && g.Fields[0].Owner == unstructuredType {
			g.Content = g.Fields[0]
		}
		// The names must be constants, or else the linker keeps every method of every type in the program.
		pointer := reflect.PointerTo(t)
		into, _ := pointer.MethodByName("DeepCopyInto")
		deep, _ := pointer.MethodByName("DeepCopy")
		clone, _ := pointer.MethodByName("Clone")
		g.CopyMethods = slices.DeleteFunc([]reflect.Method{into, deep, clone}, func(m reflect.Method) bool { return m.Name == "" })
	}
	goTypes.Store(t, g)
	return g
}

func directFields(t reflect.Type, prefix []int) (fields []*GoField) {
	for i := range t.NumField() {
		f := &GoField{StructField: t.Field(i), Owner: t, OwnerName: BuiltinName(t)}
		tag := f.Tag.Get("json")
		name, flags, _ := strings.Cut(tag, ",")
		if f.Hidden = tag == "-"; f.Hidden {
			name = ""
		}
		f.Index, f.JSONName, f.tagged = append(slices.Clone(prefix), i), cmp.Or(name, f.Name), name != ""
		f.OmitEmpty, f.Quoted = strings.Contains(flags, "omit"), strings.Contains(flags, "string")
		opened := f.Anonymous && !f.IsExported() && f.Type.Kind() == reflect.Struct
		if !opened || f.tagged {
			fields = append(fields, f)
		}
		if opened {
			for _, inner := range directFields(f.Type, f.Index) {
				inner.Hidden = inner.Hidden || f.Hidden
				fields = append(fields, inner)
			}
		}
	}
	return fields
}

// promote returns the exported fields, with those of embedded structs in their place.
func (g *GoType) promote(fields []*GoField, enclosing []reflect.Type) (promoted []*GoField) {
	for _, f := range fields {
		target := Indirect(f.Type)
		embeds := f.Anonymous && !f.Hidden && HasExported(target)
		switch {
		case !f.IsExported():
			g.Skipped = append(g.Skipped, f.JSONName)
			if embeds {
				g.Unreachable = f
			}
		case embeds && !f.tagged && !isWhole(target) && !slices.Contains(enclosing, target):
			if target != f.Type {
				g.Pointers = append(g.Pointers, f.Index)
			}
			promoted = append(promoted, g.promote(directFields(target, f.Index), append(enclosing, target))...)
		default:
			promoted = append(promoted, f)
		}
	}
	return promoted
}

// yieldsTo is encoding/json's rule for fields of one name: the shallowest wins,
// then the tagged one, and a tie hides both.
func (f *GoField) yieldsTo(rival *GoField) bool {
	switch {
	case rival == f || rival.JSONName != f.JSONName:
		return false
	case rival.Hidden != f.Hidden:
		return f.Hidden
	case len(rival.Index) != len(f.Index):
		return len(rival.Index) < len(f.Index)
	}
	return rival.tagged || !f.tagged
}

// In returns the field of struct v. It is invalid if an embedded pointer is nil.
func (f *GoField) In(v reflect.Value) reflect.Value {
	if len(f.Index) == 1 {
		return v.Field(f.Index[0])
	}
	v, _ = v.FieldByIndexErr(f.Index)
	return v
}

// Names lists the fields that a document or a path can name.
func (g *GoType) Names() (names []string) {
	for _, f := range g.Fields {
		if !f.Hidden {
			names = append(names, f.JSONName)
		}
	}
	return names
}

func isWhole(t reflect.Type) bool {
	if t.Kind() == reflect.Slice {
		// As in encoding/json, enums with their own form make a list and not base64.
		return t.Elem().Kind() == reflect.Uint8 && !encodesItself(t.Elem())
	}
	return t.Kind() == reflect.Struct && t != unstructuredType &&
		(encodesItself(t) || decodesItself(t) || !HasExported(t) && t.Size() > 0 && !hasLock(t))
}

func encodesItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func decodesItself(t reflect.Type) bool {
	return implements[json.Unmarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// HasExported reports whether t is a struct with an exported field, promoted or its own.
func HasExported(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)
}

func hasLock(t reflect.Type) bool {
	switch {
	case t.Kind() == reflect.Array:
		return hasLock(t.Elem())
	case t.Kind() != reflect.Struct || t.PkgPath() == "sync/atomic":
		return false
	case t.PkgPath() == "sync", implements[sync.Locker](t) && !t.Implements(reflect.TypeFor[sync.Locker]()):
		return true
	}
	return slices.ContainsFunc(directFields(t, nil), func(f *GoField) bool { return hasLock(f.Type) })
}

func refersToMemory(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		return slices.ContainsFunc(directFields(t, nil), func(f *GoField) bool { return refersToMemory(f.Type) })
	}
	return !IsScalar(t.Kind()) && t != reflect.TypeFor[*time.Location]()
}

// Indirect looks through pointers. It stops at a pointer type that points to itself.
func Indirect(t reflect.Type) reflect.Type {
	const maxPointers = 8
	for i := 0; i < maxPointers && t.Kind() == reflect.Pointer; i++ {
		t = t.Elem()
	}
	return t
}

// IsScalar reports whether k is a string, a number or a boolean.
func IsScalar(k reflect.Kind) bool {
	return k == reflect.String || k >= reflect.Bool && k <= reflect.Complex128
}

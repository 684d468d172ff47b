package shape

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Access says how a field shows from outside its package.
type Access uint8

const (
	Named       Access = iota // under its JSON name
	Omitted                   // exported, and tagged json:"-"
	Inline                    // an embedded pointer or whole value without a JSON name
	Shadowed                  // exported, but another field takes its JSON name
	Private                   // unexported
	Unreachable               // encoding/json sees it, but reflection may not set it
)

// Field is a field of a struct, or of a struct embedded in it by value.
type Field struct {
	Name   string // the JSON name, or else the Go name
	Access Access
	Index  []int
	Type   reflect.Type
	Tag    reflect.StructTag
	Owner  reflect.Type // the struct that declares it
	Quoted bool         // tagged json:",string"

	tagged bool
}

// In returns the field of struct v.
func (f *Field) In(v reflect.Value) reflect.Value {
	for _, i := range f.Index {
		v = v.Field(i)
	}
	return v
}

// Step is the field's part of a path.
func (f *Field) Step() string {
	if f.Access == Inline {
		return ""
	}
	return f.Name
}

// Fields lists all fields of struct t, with those of embedded structs in their
// place. An embedded struct for which whole reports true stays one field.
func Fields(t reflect.Type, whole func(reflect.Type) bool) []Field {
	fields := collect(t, nil, whole)
	rivals := map[string][]Field{}
	for _, f := range fields {
		if f.Access == Named {
			rivals[f.Name] = append(rivals[f.Name], f)
		}
	}
	for i, f := range fields {
		if f.Access == Named && slices.ContainsFunc(rivals[f.Name], f.yieldsTo) {
			fields[i].Access = Shadowed
		}
	}
	return fields
}

// yieldsTo is encoding/json's rule for fields of one name: the shallowest wins,
// then the tagged one, and a tie hides both.
func (f *Field) yieldsTo(rival Field) bool {
	if len(rival.Index) != len(f.Index) {
		return len(rival.Index) < len(f.Index)
	}
	return !slices.Equal(rival.Index, f.Index) && (rival.tagged || !f.tagged)
}

func collect(t reflect.Type, prefix []int, whole func(reflect.Type) bool) []Field {
	var fields []Field
	for i := range t.NumField() {
		sf := t.Field(i)
		tag := sf.Tag.Get("json")
		name, flags, _ := strings.Cut(tag, ",")
		f := Field{
			Name: name, Index: append(slices.Clone(prefix), i), Type: sf.Type, Tag: sf.Tag, Owner: t,
			Quoted: slices.Contains(strings.Split(flags, ","), "string"), tagged: name != "",
		}
		if name == "" || tag == "-" {
			f.Name = sf.Name
		}
		target := sf.Type
		if target.Kind() == reflect.Pointer {
			target = target.Elem()
		}
		embedded := sf.Anonymous && target.Kind() == reflect.Struct && tag != "-"
		promotes := embedded && HasExported(target)
		switch {
		case promotes && name == "" && target == sf.Type && (!sf.IsExported() || !whole(target)) && target != Unstructured:
			fields = append(fields, collect(target, f.Index, whole)...)
			continue
		case promotes && !sf.IsExported():
			f.Access = Unreachable
		case !sf.IsExported():
			f.Access = Private
		case tag == "-":
			f.Access = Omitted
		case embedded && name == "", t == Unstructured:
			f.Access = Inline
		}
		fields = append(fields, f)
	}
	return fields
}

// Unbounded reports whether values of t can nest without end, and so contain
// themselves: t reaches an interface or a recursive type by exported fields.
func Unbounded(t reflect.Type) bool { return unbounded(t, map[reflect.Type]bool{}) }

var unboundedTypes sync.Map // reflect.Type to bool

func unbounded(t reflect.Type, visiting map[reflect.Type]bool) (result bool) {
	if known, ok := unboundedTypes.Load(t); ok {
		return known.(bool)
	}
	if visiting[t] {
		return true
	}
	visiting[t] = true
	switch t.Kind() {
	case reflect.Interface:
		result = true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		result = unbounded(t.Elem(), visiting)
	case reflect.Struct:
		for i := 0; i < t.NumField() && !result; i++ {
			f := t.Field(i)
			result = (f.IsExported() || f.Anonymous) && unbounded(f.Type, visiting)
		}
	}
	unboundedTypes.Store(t, result)
	return result
}

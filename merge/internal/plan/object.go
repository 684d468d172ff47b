package plan

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Object reads and writes the fields of a struct or the entries of a map by
// their JSON names. So one rule serves a typed object, its apply configuration
// and its untyped form. What is not there reads as empty, and is not written.
type Object struct{ v reflect.Value }

// ObjectOf looks through pointers and interfaces.
func ObjectOf(v reflect.Value) Object {
	if v = unwrap(v); v.IsValid() && v.Type() == shape.Unstructured {
		v = v.Field(0)
	}
	return Object{v}
}

func (o Object) isMap() bool {
	return o.v.Kind() == reflect.Map && o.v.Type().Key().Kind() == reflect.String
}

func (o Object) key(name string) reflect.Value {
	return reflect.ValueOf(name).Convert(o.v.Type().Key())
}

func (o Object) get(name string) reflect.Value {
	if o.isMap() {
		return o.v.MapIndex(o.key(name))
	}
	if o.v.Kind() == reflect.Struct {
		if f, ok := namedField(o.v.Type(), name); ok {
			return f.In(o.v)
		}
	}
	return reflect.Value{}
}

// Sets reports whether the field has a value.
func (o Object) Sets(name string) bool { return isSet(o.get(name)) }

func isSet(v reflect.Value) bool {
	if v.Kind() == reflect.Interface && v.Elem().Kind() == reflect.String {
		v = v.Elem()
	}
	return v.IsValid() && !shape.IsUnset(v) && !IsNull(v)
}

// Text returns a string or a number as it would be written, else "". The name may
// be nested, like metadata.name.
func (o Object) Text(name string) string {
	if outer, inner, nested := strings.Cut(name, "."); nested {
		return ObjectOf(o.get(outer)).Text(inner)
	}
	return textOf(o.get(name))
}

func textOf(v reflect.Value) string {
	switch v = unwrap(v); {
	case v.Kind() == reflect.String:
		return v.String()
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint(), v.CanFloat(), v.Kind() == reflect.Bool:
		return fmt.Sprint(v)
	case v.IsValid() && v.Type() == reflect.TypeFor[intstr.IntOrString]():
		either := v.Interface().(intstr.IntOrString)
		return either.String()
	}
	return ""
}

// Keys returns the keys of a map, or the field key of each entry of a list.
func (o Object) Keys(name, key string) sets.Set[string] {
	keys := sets.New[string]()
	if v := unwrap(o.get(name)); v.Kind() == reflect.Map {
		for it := v.MapRange(); it.Next(); {
			if !IsNull(it.Value()) {
				keys.Insert(it.Key().String())
			}
		}
	}
	for _, entry := range o.entries(name) {
		keys.Insert(ObjectOf(entry).Text(key))
	}
	return keys
}

// MapKeys returns the names in an object that is a map.
func (o Object) MapKeys() []string {
	var names []string
	if o.isMap() {
		for _, key := range o.v.MapKeys() {
			names = append(names, key.String())
		}
	}
	return names
}

func (o Object) entries(name string) []reflect.Value {
	var entries []reflect.Value
	name, inner, nested := strings.Cut(name, ".")
	if list := unwrap(o.get(name)); list.Kind() == reflect.Slice {
		for i := range list.Len() {
			if nested {
				entries = append(entries, ObjectOf(list.Index(i)).entries(inner)...)
			} else {
				entries = append(entries, list.Index(i))
			}
		}
	}
	return entries
}

// set removes the field if value is invalid.
func (o Object) set(name string, value reflect.Value) {
	switch field := o.get(name); {
	case o.isMap() && !o.v.IsNil():
		o.v.SetMapIndex(o.key(name), value)
	case !field.CanSet():
	case value.IsValid():
		field.Set(value)
	default:
		field.SetZero()
	}
}

// Clear removes fields.
func (o Object) Clear(names ...string) {
	for _, name := range names {
		o.set(name, reflect.Value{})
	}
}

// SetText sets a field that can hold a string.
func (o Object) SetText(name, text string) {
	if o.isMap() {
		o.set(name, textAs(o.v.Type().Elem(), text))
	} else if field := o.get(name); field.IsValid() {
		o.set(name, textAs(field.Type(), text))
	}
}

func textAs(t reflect.Type, text string) reflect.Value {
	switch v := reflect.ValueOf(text); {
	case t.Kind() == reflect.Pointer:
		p := reflect.New(t.Elem())
		p.Elem().Set(textAs(t.Elem(), text))
		return p
	case v.CanConvert(t):
		return v.Convert(t)
	}
	return reflect.Zero(t)
}

// remove deletes the entries with the given keys, as Keys reads them.
func (o Object) remove(name, key string, doomed sets.Set[string]) {
	v := unwrap(o.get(name))
	if v.Kind() != reflect.Slice {
		Object{v}.Clear(doomed.UnsortedList()...)
		return
	}
	kept := reflect.MakeSlice(v.Type(), 0, v.Len())
	for _, entry := range o.entries(name) {
		if !doomed.Has(ObjectOf(entry).Text(key)) {
			kept = reflect.Append(kept, entry)
		}
	}
	o.set(name, kept)
}

var namedFields sync.Map // reflect.Type to map[string]*shape.Field

func namedField(t reflect.Type, name string) (*shape.Field, bool) {
	if t.Kind() != reflect.Struct {
		return nil, false
	}
	known, ok := namedFields.Load(t)
	if !ok {
		fields := map[string]*shape.Field{}
		for _, f := range shape.Fields(t, shape.IsWhole) {
			if f.Access == shape.Named {
				fields[f.Name] = &f
			}
		}
		known, _ = namedFields.LoadOrStore(t, fields)
	}
	f, ok := known.(map[string]*shape.Field)[name]
	return f, ok
}

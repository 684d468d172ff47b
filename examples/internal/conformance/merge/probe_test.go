package merge_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/safereconcile/safereconcile/merge"
)

// How a field merges is one of these, or a list's keys joined by commas.
const (
	granular = "by field"
	replaced = "whole"
	set      = "as a set"
)

// overlay merges values whose type is known only at run time.
func overlay(t *testing.T, base, layer reflect.Value) reflect.Value {
	t.Helper()
	type box struct{ Value any }
	result, err := merge.Overlay(box{base.Interface()}, box{layer.Interface()})
	if err != nil {
		t.Fatalf("%s: %v", base.Type(), err)
	}
	return reflect.ValueOf(result.Value)
}

func isWhole(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t == reflect.TypeFor[[]byte]() || t.Kind() == reflect.Struct && reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// fieldsOf returns a struct's fields by JSON name, the inlined ones included.
func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous {
			for name, inner := range fieldsOf(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				fields[name] = inner
			}
		} else if name != "-" && name != "" {
			fields[name] = f
		}
	}
	return fields
}

// sample returns a value in which every scalar differs from that of another n.
// It is not zero, if n is 1. Lists and maps in structs are given one zero entry.
func sample(t reflect.Type, n int) reflect.Value {
	v := reflect.New(t).Elem()
	if t == reflect.TypeFor[time.Time]() {
		v.Set(reflect.ValueOf(time.Unix(int64(n), 0)))
	}
	switch t.Kind() {
	case reflect.String:
		v.SetString(fmt.Sprint("sample", n))
	case reflect.Bool:
		v.SetBool(n == 1)
	case reflect.Int32, reflect.Int64:
		v.SetInt(int64(n))
	case reflect.Pointer:
		v.Set(sample(t.Elem(), n).Addr())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		if strings.HasSuffix(t.Elem().Name(), "ApplyConfiguration") {
			v.SetLen(0) // a zero entry would lack its key
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(sample(t.Key(), n), reflect.Zero(t.Elem()))
	case reflect.Struct:
		for f, field := range v.Fields() {
			if f.IsExported() {
				field.Set(sample(f.Type, n))
			}
		}
	}
	return v
}

// probe finds out how one field of a struct merges.
type probe struct {
	t     *testing.T
	owner reflect.Type
	field reflect.StructField
}

func (p probe) holding(value reflect.Value) reflect.Value {
	owner := reflect.New(p.owner).Elem()
	owner.FieldByIndex(p.field.Index).Set(value)
	return owner
}

func (p probe) merged(base, layer reflect.Value) reflect.Value {
	return overlay(p.t, p.holding(base), p.holding(layer)).FieldByIndex(p.field.Index)
}

func (p probe) list(entries ...reflect.Value) reflect.Value {
	return reflect.Append(reflect.Zero(p.field.Type), entries...)
}

func (p probe) mapRule() string {
	if p.merged(sample(p.field.Type, 1), sample(p.field.Type, 2)).Len() == 1 {
		return replaced
	}
	return granular
}

func (p probe) structRule() string {
	if p.merged(sample(p.field.Type, 1), reflect.New(p.field.Type.Elem())).Elem().IsZero() {
		return replaced
	}
	return granular
}

func (p probe) listRule() string {
	entry := p.field.Type.Elem()
	if p.merged(p.list(sample(entry, 1), sample(entry, 2)), p.list(sample(entry, 1))).Len() == 1 {
		return replaced
	}
	if entry.Kind() != reflect.Struct {
		return set
	}
	// A key is a field that tells two entries apart by itself. A port is also known
	// by its name, or by being the only one, so those are ruled out.
	var keys []string
	for name, f := range fieldsOf(entry) {
		one, other := sample(entry, 1), sample(entry, 1)
		if label, ok := fieldsOf(entry)["name"]; ok && name != "name" {
			one.FieldByIndex(label.Index).Set(blank(label.Type))
			other.FieldByIndex(label.Index).Set(blank(label.Type))
		}
		other.FieldByIndex(f.Index).Set(sample(f.Type, 2))
		if p.merged(p.list(one, sample(entry, 3)), p.list(other)).Len() == 3 {
			keys = append(keys, name)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, ",")
}

func (p probe) emptyKeyMeans(key, text string) bool {
	entry := p.field.Type.Elem()
	explicit, empty := sample(entry, 1), sample(entry, 1)
	explicit.FieldByIndex(fieldsOf(entry)[key].Index).SetString(text)
	empty.FieldByIndex(fieldsOf(entry)[key].Index).SetZero()
	return p.merged(p.list(explicit), p.list(empty)).Len() == 1
}

func blank(t reflect.Type) reflect.Value {
	if t.Kind() == reflect.Pointer {
		return reflect.New(t.Elem())
	}
	return reflect.Zero(t)
}

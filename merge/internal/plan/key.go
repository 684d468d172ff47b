package plan

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Key is one part of what identifies a list's entry. In a set it has no Path,
// and reads the entry itself.
type Key struct {
	Name     string   // like metadata.name
	Path     []string // Name, split
	Default  string   // what an empty value stands for
	Optional bool     // an entry may lack it
	// PlainString says that a string in a document is the key's Text as it stands.
	PlainString bool
	// Direct is String or Int for a plain field of the entry with such a value.
	Direct reflect.Kind

	fields []shape.Field // along Path, as far as types are known
}

func (n *Node) compileKeys(names []string, r *rules) error {
	entry := indirect(n.Type.Elem())
	for i, name := range names {
		key, t, err := compileKey(entry, name)
		if err != nil {
			return fault.InEntries(err)
		}
		key.Default = defaultOf(name, i)
		// In an apply configuration, required fields are pointers too.
		nullable := (t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface) && !slices.Contains(usualKey(entry), name)
		key.Optional = key.Default != "" || i > 0 && nullable || optionalInKubernetes(entry, key)
		key.PlainString = t.Kind() == reflect.Interface || t.Kind() == reflect.String && !shape.DecodesItself(t)
		if n.Type.Elem().Kind() == reflect.Struct && len(key.Path) == 1 && len(key.fields) == 1 {
			if t.Kind() == reflect.String {
				key.Direct = reflect.String
			} else if reflect.Zero(t).CanInt() {
				key.Direct = reflect.Int
			}
		}
		n.Keys = append(n.Keys, key)
	}
	n.Entries = entriesOf(entry, names)
	untypedEnv := r != nil && r.name == "env" && entry.Kind() != reflect.Struct
	if slices.Equal(names, byName) && (builtinName(entry) == "core.EnvVar" || untypedEnv) {
		value, _, err := compileKey(entry, "value")
		n.EnvValue, n.Repeats = &value, true
		return err
	}
	return nil
}

func defaultOf(name string, position int) string {
	if name == "protocol" && position > 0 {
		return string(corev1.ProtocolTCP)
	}
	return ""
}

// compileKey also returns the key's type.
func compileKey(t reflect.Type, name string) (Key, reflect.Type, error) {
	key := Key{Name: name, Path: strings.Split(name, ".")}
	for _, step := range key.Path {
		switch t = indirect(t); {
		case t.Kind() == reflect.Interface:
			return key, t, nil
		case t == shape.Unstructured:
			return key, reflect.TypeFor[any](), nil
		case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
			t = t.Elem()
			key.fields = append(key.fields, shape.Field{})
		case t.Kind() != reflect.Struct || shape.IsWhole(t) && !shape.HasExported(t):
			return key, nil, fault.New("a %s has no field %q to be keyed by; use WithSet or WithReplace for this list", t, step)
		default:
			f, ok := namedField(t, step)
			if !ok {
				var known []string
				for _, f := range shape.Fields(t, shape.IsWhole) {
					if f.Access == shape.Named {
						known = append(known, f.Name)
					}
				}
				return key, nil, noSuchField(step, t, known)
			}
			t = f.Type
			key.fields = append(key.fields, *f)
		}
	}
	if !canBeKey(indirect(t)) {
		return key, nil, fault.InField(fault.New("a %s cannot be a key; name a string, number or boolean, like metadata.name", t), name)
	}
	return key, t, nil
}

func canBeKey(t reflect.Type) bool {
	return isScalar(t) || t.Kind() == reflect.Interface || shape.IsWhole(t) && shape.DecodesItself(t)
}

// In returns the key's value in entry, or the invalid Value if it has none.
func (k *Key) In(entry reflect.Value) reflect.Value {
	if k.Direct != reflect.Invalid {
		return k.fields[0].In(entry)
	}
	v := unwrap(entry)
	for i, step := range k.Path {
		if v.IsValid() && v.Type() == shape.Unstructured {
			v = v.Field(0)
		}
		switch {
		case v.Kind() == reflect.Struct && i < len(k.fields):
			v = k.fields[i].In(v)
		case v.Kind() == reflect.Struct:
			f, ok := namedField(v.Type(), step)
			if !ok {
				return reflect.Value{}
			}
			v = f.In(v)
		case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
			v = v.MapIndex(reflect.ValueOf(step).Convert(v.Type().Key()))
		default:
			return reflect.Value{}
		}
		v = unwrap(v)
	}
	return v
}

// unwrap looks through pointers and interfaces. It gives up on a cycle of them,
// which the walk then reports.
func unwrap(v reflect.Value) reflect.Value {
	for i := 0; i < 8 && (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface); i++ {
		v = v.Elem()
	}
	return v
}

// String returns the key's value in entry if that is a string, else "".
func (k *Key) String(entry reflect.Value) string {
	if v := k.In(entry); v.Kind() == reflect.String {
		return v.String()
	}
	return ""
}

// Text returns the key's value in entry, in a form that is equal for equal values.
func (k *Key) Text(entry reflect.Value) (string, error) {
	const notAString = "\x00"
	switch v := k.In(entry); {
	case !v.IsValid():
		return k.Default, nil
	case v.Kind() == reflect.String && v.Type() == reflect.TypeFor[json.Number]():
		return notAString + v.String(), nil
	case v.Kind() == reflect.String:
		return cmp.Or(v.String(), k.Default), nil
	case v.CanInt():
		return notAString + strconv.FormatInt(v.Int(), 10), nil
	case v.CanFloat() && v.Float() == math.Trunc(v.Float()):
		return notAString + strconv.FormatFloat(v.Float(), 'f', -1, 64), nil
	default:
		text, err := Encode(v)
		return notAString + text, err
	}
}

// Identity returns what identifies an entry of a KeyedList or Set, and its parts
// if there are several.
func (n *Node) Identity(entry reflect.Value) (id string, parts []string, err error) {
	if len(n.Keys) == 1 {
		id, err = n.Keys[0].Text(entry)
		return id, nil, err
	}
	parts = make([]string, len(n.Keys))
	for i := range n.Keys {
		if parts[i], err = n.Keys[i].Text(entry); err != nil {
			return "", nil, err
		}
	}
	return JoinKey(parts), parts, nil
}

// JoinKey makes one text of a key's parts, such that different parts never give the same.
func JoinKey(parts []string) string {
	joined := make([]byte, 0, 64)
	for _, part := range parts {
		joined = append(binary.AppendUvarint(joined, uint64(len(part))), part...)
	}
	return string(joined)
}

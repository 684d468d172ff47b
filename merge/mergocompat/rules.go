package mergocompat

import (
	"fmt"
	"reflect"

	"dario.cat/mergo"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

type transformer = func(dst, src reflect.Value) error

// rules are the transformers that correct mergo, behind the caller's own.
//
// mergo calls them only for a destination that is not nil, which suits: it
// fills a nil one with src's value as it is. It also calls them for unexported
// fields, and inside interfaces with a src of another type.
type rules struct {
	user    mergo.Transformers
	entered reflect.Type
	handles map[reflect.Type]bool // pointer types of which the copies hold an original

	override     bool
	clearsValues bool // an empty src overrides
	clearsSlices bool
}

func newRules(config mergo.Config, root reflect.Type) *rules {
	r := &rules{user: config.Transformers, handles: map[reflect.Type]bool{}, override: config.Overwrite}
	if schema.IsOwnStruct(root) {
		r.entered = root
	}

	// The options for empty values are unexported to mergo, so watch what they do.
	type probe struct {
		Value int
		Slice []int
	}
	config.Transformers, config.AppendSlice = nil, false
	p := probe{1, []int{1}}
	_ = mergo.Merge(&p, probe{}, use(config)) // Two values of one plain type cannot fail.
	r.clearsValues, r.clearsSlices = p.Value == 0, len(p.Slice) == 0
	return r
}

// Transformer implements mergo.Transformers.
func (r *rules) Transformer(t reflect.Type) func(dst, src reflect.Value) error {
	switch user := r.usersFor(t); {
	case user != nil:
		return user
	case r.isWhole(t):
		return r.mergeWhole
	case r.isLeafPointer(t):
		return r.mergePointer
	case t.Kind() == reflect.Map && (r.isWhole(t.Elem()) || r.isLeafPointer(t.Elem())):
		// mergo judges map entries itself, whatever their transformer did.
		return r.mergeMap
	}
	return nil
}

func (r *rules) usersFor(t reflect.Type) transformer {
	if r.user == nil {
		return nil
	}
	return r.user.Transformer(t)
}

func (r *rules) isWhole(t reflect.Type) bool {
	if t.Kind() == reflect.Slice {
		return t.Elem() == reflect.TypeFor[byte]() // A list of small enums is a list.
	}
	return t != r.entered && schema.TypeOf(t).Whole
}

func (r *rules) isLeafPointer(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && (schema.IsScalar(t.Elem().Kind()) || r.isWhole(t.Elem()) || r.handles[t])
}

func (r *rules) mergeWhole(dst, src reflect.Value) error {
	clears := r.clearsValues || r.clearsSlices && dst.Kind() == reflect.Slice
	if dst.Type() != src.Type() || !r.override && !tree.IsUnset(dst) || !clears && tree.IsUnset(src) {
		return nil
	}
	if dst.CanSet() {
		dst.Set(src)
	} else if dst.Kind() == reflect.Struct {
		// An embedded unexported struct can be written only by its exported fields.
		for i := range dst.NumField() {
			if field := dst.Field(i); field.CanSet() {
				field.Set(src.Field(i))
			}
		}
	}
	return nil
}

func (r *rules) mergePointer(dst, src reflect.Value) error {
	if dst.Type() != src.Type() || !dst.CanInterface() && r.handles[dst.Type()] {
		return nil
	}
	elem := dst.Type().Elem()
	switch user := r.usersFor(elem); {
	case src.IsNil():
		if r.clearsValues && dst.CanSet() {
			dst.SetZero()
		}
	case user != nil:
		return user(dst.Elem(), src.Elem())
	case dst.Equal(src):
	case r.handles[dst.Type()] && !isOpaque(schema.TypeOf(elem)) && !r.isWhole(elem) && (r.override || dst.CanSet()):
		return fmt.Errorf("mergocompat: dst and src each have a %s, whose unexported state cannot be copied for the merge; leave one of them nil", dst.Type())
	case !r.override:
	case dst.CanSet():
		dst.Set(src)
	case dst.Elem().CanSet() && !r.handles[dst.Type()]:
		// A list entry under WithSliceDeepCopy.
		dst.Elem().Set(src.Elem())
	}
	return nil
}

func (r *rules) mergeMap(dst, src reflect.Value) error {
	if !dst.CanInterface() || src.Kind() != reflect.Map {
		return nil
	}
	if src.Len() > 0 && (src.Type().Key() != dst.Type().Key() || src.Type().Elem() != dst.Type().Elem()) {
		return fmt.Errorf("mergocompat: an interface holds a %s in dst and a %s in src: %w", dst.Type(), src.Type(), mergo.ErrDifferentArgumentsTypes)
	}
	for it := src.MapRange(); it.Next(); {
		if !r.override && it.Value().Kind() == reflect.Slice && it.Value().IsNil() {
			continue // As in mergo, filling adds no key for a nil list.
		}
		entry, err := r.mergeEntry(dst.MapIndex(it.Key()), it.Value())
		if err != nil {
			return err
		}
		dst.SetMapIndex(it.Key(), entry)
	}
	if r.clearsValues {
		for _, key := range dst.MapKeys() {
			if src.Len() == 0 || !src.MapIndex(key).IsValid() {
				dst.SetMapIndex(key, reflect.Value{})
			}
		}
	}
	return nil
}

func (r *rules) mergeEntry(dst, src reflect.Value) (reflect.Value, error) {
	isPointer := src.Kind() == reflect.Pointer
	switch {
	case !dst.IsValid(), dst.Kind() != reflect.Struct && dst.IsNil():
		return src, nil
	case isPointer && src.IsNil():
		return dst, nil
	case !isPointer && r.override && r.usersFor(src.Type()) == nil:
		return src, nil // As in mergo, an entry overrides by being present, even if zero.
	}
	entry := reflect.New(dst.Type()).Elem()
	entry.Set(dst)
	err := r.Transformer(entry.Type())(entry, src)
	return entry, err
}

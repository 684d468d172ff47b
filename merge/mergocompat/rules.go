package mergocompat

import (
	"fmt"
	"reflect"

	"dario.cat/mergo"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

type transformer = func(dst, src reflect.Value) error

// rules are the transformers that correct mergo. The caller's transformers come first.
//
// mergo calls a transformer only if the destination is not nil. That is enough, since
// mergo fills a nil destination with src's value unchanged. mergo also calls transformers
// for unexported fields. Inside an interface, it may pass a src of another type.
type rules struct {
	user    mergo.Transformers
	entered reflect.Type          // dst's own type, if it merges by field even with a JSON form of its own
	handles map[reflect.Type]bool // the pointer types of the handles in dst and src

	override     bool
	clearsValues bool // An empty value in src overrides.
	clearsSlices bool // An empty slice in src overrides.
}

func newRules(config mergo.Config, root reflect.Type) *rules {
	r := &rules{user: config.Transformers, handles: map[reflect.Type]bool{}, override: config.Overwrite}
	if schema.IsOwnStruct(root) {
		r.entered = root
	}

	// mergo keeps the options for empty values in unexported fields, so a trial merge reveals them.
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
		// mergo overwrites a map's entry by its own rules, after the entry's transformer has run.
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
	if dst.Type() == src.Type() && (r.override || tree.IsUnset(dst)) && (clears || !tree.IsUnset(src)) {
		r.assign(dst, src)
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
		// This is an entry of a list, under WithSliceDeepCopy.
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
		return src, nil // As in mergo, an entry that is present overrides, even if it is zero.
	}
	entry := reflect.New(dst.Type()).Elem()
	entry.Set(dst)
	err := r.Transformer(entry.Type())(entry, src)
	return entry, err
}

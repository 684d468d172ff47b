package mergocompat

import (
	"fmt"
	"reflect"

	"dario.cat/mergo"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Merge is [mergo.Merge] with the exceptions that the package lists. It fills
// the empty parts of the struct, map or slice that dst points to from src, or
// with [mergo.WithOverride] lets src win. src is of that type, or points to it.
//
// The errors of mergo and of transformers are returned as they are.
func Merge(dst, src any, opts ...func(*mergo.Config)) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("mergocompat: mergo, an option or a transformer panicked on %T: %s", dst, text.OneLine(fmt.Sprint(r), 300))
		}
	}()
	target, source, err := resolve(dst, src)
	if err != nil {
		return err
	}
	var config mergo.Config
	for _, opt := range opts {
		opt(&config)
	}
	rules := newRules(config, target.Type())
	merged, err := rules.copyOf("dst", target)
	if err != nil {
		return err
	}
	if source, err = rules.copyOf("src", source); err != nil {
		return err
	}
	err = mergo.Merge(merged.Addr().Interface(), source.Addr().Interface(), use(config), mergo.WithTransformers(rules))
	if err != nil {
		return err
	}
	if target.Kind() == reflect.Map && !target.IsNil() && !merged.IsNil() {
		// Callers pass the address of a parameter or of GetLabels' result, and
		// rely on the map itself changing.
		target.Clear()
		for it := merged.MapRange(); it.Next(); {
			target.SetMapIndex(it.Key(), it.Value())
		}
		return nil
	}
	assign(target, merged, rules)
	return nil
}

// use turns a Config, some of whose fields are unexported, back into an option.
func use(config mergo.Config) func(*mergo.Config) {
	return func(c *mergo.Config) { *c = config }
}

// resolve gives mergo's errors, in mergo's order, before anything is copied.
func resolve(dst, src any) (target, source reflect.Value, err error) {
	if dst != nil && reflect.TypeOf(dst).Kind() != reflect.Pointer {
		return target, source, mergo.ErrNonPointerArgument
	}
	target, source = reflect.Indirect(reflect.ValueOf(dst)), reflect.Indirect(reflect.ValueOf(src))
	switch kind := target.Kind(); {
	case dst == nil || src == nil:
		err = mergo.ErrNilArguments
	case kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice:
		err = mergo.ErrNotSupported
	case !source.IsValid(): // mergo panics here.
		err = mergo.ErrNilArguments
	case target.Type() != source.Type():
		err = mergo.ErrDifferentArgumentsTypes
	}
	return target, source, err
}

// assign sets dst to merged, but spares dst's locks, which the caller may hold,
// and the unexported fields beside them, which the copy left out.
func assign(dst, merged reflect.Value, r *rules) {
	switch t := dst.Type(); {
	case !schema.TypeOf(t).HasLock || r.isWhole(t):
		dst.Set(merged)
	case t.Kind() == reflect.Array:
		for i := range dst.Len() {
			assign(dst.Index(i), merged.Index(i), r)
		}
	default:
		for _, f := range schema.TypeOf(t).Direct {
			if f.IsExported() {
				assign(dst.FieldByIndex(f.Index), merged.FieldByIndex(f.Index), r)
			}
		}
	}
}

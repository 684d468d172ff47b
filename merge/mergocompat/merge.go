package mergocompat

import (
	"fmt"
	"reflect"

	"dario.cat/mergo"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// Merge is [mergo.Merge], with the exceptions that the package overview lists.
// dst points to a struct, a map or a slice. src has that type, or points to it.
// Merge fills the empty parts of dst from src. With [mergo.WithOverride], the values
// of src also replace those of dst.
//
// The errors of mergo and of transformers are returned unchanged.
func Merge(dst, src any, opts ...func(*mergo.Config)) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("mergocompat: mergo, an option or a transformer panicked on %T: %s", dst, text.OneLine(fmt.Sprint(r), 300))
		}
	}()
	target, source := reflect.Indirect(reflect.ValueOf(dst)), reflect.Indirect(reflect.ValueOf(src))
	if !source.IsValid() {
		src = nil // mergo panics on a nil pointer, but returns an error for nil.
	}
	if src == nil || !target.CanSet() || target.Type() != source.Type() {
		return mergo.Merge(dst, src) // It refuses these arguments before it writes anything.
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
		// A caller may pass the address of a parameter, or of the result of GetLabels.
		// It then relies on the map itself changing.
		target.Clear()
		for it := merged.MapRange(); it.Next(); {
			target.SetMapIndex(it.Key(), it.Value())
		}
		return nil
	}
	rules.assign(target, merged)
	return nil
}

// use turns a Config back into an option, with its unexported fields.
func use(config mergo.Config) func(*mergo.Config) {
	return func(c *mergo.Config) { *c = config }
}

// assign sets dst to src, as far as reflection can set dst. It leaves out dst's locks,
// which the caller may hold, and the unexported fields beside them, which src lacks.
func (r *rules) assign(dst, src reflect.Value) {
	switch t := dst.Type(); {
	case dst.CanSet() && (!schema.TypeOf(t).HasLock || r.isWhole(t)):
		dst.Set(src)
	case t.Kind() == reflect.Array:
		for i := range dst.Len() {
			r.assign(dst.Index(i), src.Index(i))
		}
	default:
		for _, f := range schema.TypeOf(t).Direct {
			if f.IsExported() {
				r.assign(dst.FieldByIndex(f.Index), src.FieldByIndex(f.Index))
			}
		}
	}
}

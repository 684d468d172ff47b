package merge

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/utils/lru"

	"github.com/safereconcile/safereconcile/merge/internal/apply"
	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
)

// compiled is the result of compiling a type and its options.
type compiled struct {
	schema *schema.Schema
	locks  []fieldpath.Path
}

// The cache is bounded, since options can be computed at run time.
var cache = lru.New(1024)

type cacheKey struct {
	typ     reflect.Type
	options string
}

// schemaFor returns the schema of t, and ignores locks.
func schemaFor(t reflect.Type, opts []Option) (*schema.Schema, error) {
	c, err := compile(t, slices.DeleteFunc(slices.Clone(opts), func(o Option) bool { return o.locks != nil }))
	return c.schema, err
}

func compile(t reflect.Type, opts []Option) (*compiled, error) {
	key, c := cacheKey{typ: t}, &compiled{}
	for _, o := range opts {
		key.options += fmt.Sprintf("%q%q%q%#v%p", o.rule.Option, o.path, slices.Concat(o.rule.Keys, o.locks), o.rule.OneOf, o.rule.Type)
	}
	if known, ok := cache.Get(key); ok {
		return known.(*compiled), nil
	}
	var rules []schema.Rule
	var err error
	for _, o := range opts {
		if o.rule.Path, err = fieldpath.Parse(o.path); err != nil {
			return c, err
		}
		if o.rule.Option != "" {
			rules = append(rules, o.rule)
		}
	}
	if c.schema, err = schema.Compile(t, rules); err != nil {
		return c, err
	}
	for _, o := range opts {
		for _, written := range o.locks {
			path, err := fieldpath.Parse(written)
			if err = cmp.Or(err, apply.ValidateLock(c.schema, path)); err != nil {
				return c, err
			}
			c.locks = append(c.locks, path)
		}
	}
	cache.Add(key, c)
	return c, nil
}

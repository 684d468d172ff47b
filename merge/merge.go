package merge

import (
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/overlay"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Overlay returns base with everything that overlay sets laid over it, by the
// rules in the package documentation. T is a struct, a map, or a pointer to a
// struct. A nil pointer is an empty value, and is returned only with an error.
func Overlay[T any](base, overlay T, opts ...Option) (T, error) {
	c, err := compile(reflect.TypeFor[T](), opts)
	if err != nil {
		return failed[T](err)
	}
	return overlayOne(c, base, overlay)
}

// Merger merges values of one type with fixed options. It is safe for
// concurrent use. The zero Merger has no options.
type Merger[T any] struct{ compiled *compiled }

// New returns a Merger, or an error if T or an option cannot work. Call it at
// start-up, to learn of that before the first reconcile.
func New[T any](opts ...Option) (*Merger[T], error) {
	c, err := compile(reflect.TypeFor[T](), opts)
	if err != nil {
		return nil, publish(err)
	}
	return &Merger[T]{compiled: c}, nil
}

// Overlay lays each of overlays over base in turn, as the function [Overlay]
// does. With none, it returns a deep copy of base. With several, an error says
// which of them caused it.
func (m *Merger[T]) Overlay(base T, overlays ...T) (T, error) {
	c, err := m.compile()
	if err != nil {
		return failed[T](err)
	}
	if len(overlays) == 0 {
		overlays = make([]T, 1)
	}
	for i, layer := range overlays {
		if base, err = overlayOne(c, base, layer); err != nil {
			if len(overlays) > 1 {
				for e := publish(err); e != nil; e = e.next {
					e.Layer = i + 1
				}
			}
			break
		}
	}
	return base, err
}

func (m *Merger[T]) compile() (*compiled, error) {
	if m == nil || m.compiled == nil {
		return compile(reflect.TypeFor[T](), nil)
	}
	return m.compiled, nil
}

func overlayOne[T any](c *compiled, base, layer T) (T, error) {
	c, err := c.forKind(base, layer)
	if err != nil {
		return failed[T](err)
	}
	// One allocation for all that reflection makes escape.
	work := &struct {
		result, layer T
		trail         clone.Trail
	}{layer: layer}
	dst, err := shallowCopy(c.plan, &work.result, base)
	if err != nil {
		return failed[T](err)
	}
	src := reflect.Indirect(reflect.ValueOf(&work.layer).Elem())
	if !src.IsValid() {
		src = reflect.New(dst.Type()).Elem()
	}
	if err := overlay.Apply(c.plan.Target(), dst, src, &work.trail); err != nil {
		return failed[T](err)
	}
	return checkLocks(c, base, work.result)
}

// shallowCopy sets *result to a shallow copy of base, and returns the struct or
// map in it.
func shallowCopy[T any](n *plan.Node, result *T, base T) (reflect.Value, error) {
	*result = base
	dst := reflect.ValueOf(result).Elem()
	if n.Kind != plan.Pointer {
		return dst, n.FromBase.Sanitize(dst)
	}
	src := dst.Elem()
	dst.Set(reflect.New(n.Elem.Type))
	if !src.IsValid() {
		return dst.Elem(), nil
	}
	return dst.Elem(), n.Elem.FromBase.Assign(dst.Elem(), src)
}

func failed[T any](err error) (T, error) {
	var zero T
	return zero, publish(err)
}

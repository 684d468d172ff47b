package clone

import (
	"reflect"
	"sync"
	"time"

	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Copier copies values of one type. It is immutable and safe for concurrent use.
type Copier struct {
	variant
	flat      bool // Assign alone makes a deep copy
	piecewise bool // Assign must leave something out, so it goes field by field
	unbounded bool

	elem   *Copier
	fields []field // the exported ones
	deep   []field // those of them that are not flat
	typed  func(pointer any)
	opaque opaqueCopy
}

type variant struct {
	typ         reflect.Type
	dropPrivate bool
}

type field struct {
	shape.Field
	copier *Copier
}

// For returns the Copier of t.
func For(t reflect.Type) *Copier { return cached(variant{typ: t}) }

// WithoutPrivate returns a Copier of t that leaves private fields zero, except
// in whole values.
func WithoutPrivate(t reflect.Type) *Copier { return cached(variant{typ: t, dropPrivate: true}) }

var copiers sync.Map // variant to *Copier

func cached(v variant) *Copier {
	if c, ok := copiers.Load(v); ok {
		return c.(*Copier)
	}
	b := builder{copiers: map[variant]*Copier{}}
	c := b.build(v)
	for i := 0; i < len(b.references); i++ {
		ref := b.references[i]
		ref.elem = b.build(variant{ref.typ.Elem(), ref.dropPrivate})
	}
	// Published only now that all of them are complete.
	for v, c := range b.copiers {
		copiers.Store(v, c)
	}
	return c
}

type builder struct {
	copiers map[variant]*Copier
	// Pointers, slices and maps get their elem last. A type can recur only
	// through those, so a struct never sees a half-built Copier in a field.
	references []*Copier
}

// Values of these types are immutable, and known by their address.
var shared = map[reflect.Type]bool{
	reflect.TypeFor[time.Time]():           true,
	reflect.TypeFor[*time.Location]():      true,
	reflect.TypeOf(reflect.TypeFor[int]()): true,
}

func (b *builder) build(v variant) *Copier {
	if c, ok := copiers.Load(v); ok {
		return c.(*Copier)
	}
	if c, ok := b.copiers[v]; ok {
		return c
	}
	c := &Copier{variant: v, unbounded: shape.Unbounded(v.typ)}
	b.copiers[v] = c
	if !c.unbounded {
		c.typed = typedCopies[v.typ]
	}
	switch kind := v.typ.Kind(); {
	case shared[v.typ]:
		c.flat = true
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map:
		b.references = append(b.references, c)
	case kind == reflect.Array:
		c.elem = b.build(variant{v.typ.Elem(), v.dropPrivate})
		c.flat, c.piecewise = c.elem.flat, c.elem.piecewise
	case kind == reflect.Struct:
		b.buildStruct(c)
	case kind != reflect.Interface:
		c.flat = true
	}
	return c
}

func (b *builder) buildStruct(c *Copier) {
	whole := shape.IsWhole(c.typ)
	dropPrivate := c.dropPrivate && !whole
	c.piecewise = shape.HoldsLock(c.typ)
	privateMemory := false
	for _, f := range shape.Fields(c.typ, shape.IsWhole) {
		private := f.Access == shape.Private || f.Access == shape.Unreachable
		if private || dropPrivate && f.Access == shape.Shadowed {
			privateMemory = privateMemory || refersToMemory(f.Type)
			c.piecewise = c.piecewise || dropPrivate
			continue
		}
		copier := b.build(variant{f.Type, dropPrivate})
		c.piecewise = c.piecewise || copier.piecewise
		c.fields = append(c.fields, field{f, copier})
		if !copier.flat {
			c.deep = append(c.deep, field{f, copier})
		}
	}
	if whole && (privateMemory || c.piecewise) {
		c.opaque = opaqueCopyOf(c.typ, c.piecewise)
	}
	c.flat = len(c.deep) == 0 && c.opaque == nil
}

func refersToMemory(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return !shared[t]
	case reflect.Array:
		return refersToMemory(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if refersToMemory(t.Field(i).Type) {
				return true
			}
		}
	}
	return false
}

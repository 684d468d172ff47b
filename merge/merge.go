package merge

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/apply"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// Overlay returns base with everything that overlay sets laid over it. The package
// documentation has the rules. T is a struct, a map, or a pointer to a struct.
// A nil pointer counts as an empty value. The result is a nil pointer only with an error.
func Overlay[T any](base, overlay T, opts ...Option) (T, error) {
	return (&Merger[T]{opts: opts}).Overlay(base, overlay)
}

// Patch returns base with the JSON or YAML document doc laid over it. The document needs
// only the fields that it changes. The rules are those of [Overlay], with these differences:
//
//   - false, 0 and "" override the base's value, and null deletes it.
//   - [] clears a list that has no key. It does not change a keyed list or a set,
//     because CRD schemas make people write "containers: []".
//   - Atomic structs and maps, such as selectors, merge by field, unless
//     [WithReplace] names them.
//   - A map with its own unmarshal method is replaced.
//   - The directives $patch: delete, $patch: replace, $retainKeys, $setElementOrder
//     and $deleteFromPrimitiveList work. A directive may name a port by its number alone.
//     That means the only port with the number, or else the TCP port.
//
// The document may be UTF-8, or UTF-16 with a byte order mark. It may have comments,
// anchors, << and a --- at either end. An empty document changes nothing. Unquoted YAML
// gets the types that kubectl gives it: no is false, and 0644 is octal.
//
// Patch returns an [*Error], with the path and the line, for each of these:
//
//   - an unknown field or directive; in untyped data, a key like $ref is allowed;
//   - a key that occurs twice where Kubernetes forbids that, or an entry without its key;
//   - a value of the wrong type, or a bad quantity;
//   - an unquoted no or 1.10 for a string field, or over a string in untyped data;
//   - a // comment in JSON, or several documents.
//
// Documents may come from people you do not trust, so there are two limits. A document may
// be 4 MiB long. It may expand to 64 MiB in memory, counting its aliases, its comments and
// the structs that it fills. That is about 200,000 numbers, or 30,000 environment
// variables. In unquoted YAML, each comma, colon or bracket may count as a value, so put
// a very long table in quotes or in a block.
func Patch[T any](base T, doc []byte, opts ...Option) (T, error) {
	return (&Merger[T]{opts: opts}).Patch(base, doc)
}

// Merger merges values of one type with fixed options. It is safe for
// concurrent use. The zero Merger has no options.
type Merger[T any] struct {
	opts     []Option
	compiled *compiled // nil unless New made the Merger
}

// New returns a Merger, or an error if T or an option cannot work. Call it at
// start-up, so that such a mistake shows before the first reconcile.
func New[T any](opts ...Option) (*Merger[T], error) {
	c, err := compile(reflect.TypeFor[T](), opts)
	if err != nil {
		return nil, publish(err)
	}
	return &Merger[T]{compiled: c}, nil
}

// Overlay lays each of overlays over base in turn, as the function [Overlay]
// does. With no overlays, it returns a deep copy of base. With several, an error's
// Layer says which overlay caused it.
func (m *Merger[T]) Overlay(base T, overlays ...T) (_ T, err error) {
	if len(overlays) == 0 {
		overlays = make([]T, 1)
	}
	for i, overlay := range overlays {
		base, err = merge(m, base, apply.Overlay, any(overlay))
		if err != nil {
			for e := publish(err); e != nil && len(overlays) > 1; e = e.next {
				e.Layer = i + 1
			}
			break
		}
	}
	return base, err
}

// Patch lays doc over base, as the function [Patch] does.
func (m *Merger[T]) Patch(base T, doc []byte) (T, error) {
	return merge(m, base, apply.Patch, doc)
}

// merge turns base into a tree, lets layOver change it, builds the result and checks the locks.
func merge[T, Layer any](m *Merger[T], base T, layOver func(*tree.Arena, *schema.Schema, *tree.Node, Layer) (*tree.Node, error), layer Layer) (result T, err error) {
	c := m.compiled
	if c == nil {
		if c, err = compile(reflect.TypeFor[T](), m.opts); err != nil {
			return result, publish(err)
		}
	}
	arena := new(tree.Arena)
	defer arena.Release()
	merged, err := arena.From(c.schema, base, false)
	if err == nil {
		merged, err = layOver(arena, c.schema, merged, layer)
	}
	var value reflect.Value
	if err == nil {
		value, err = tree.Build(c.schema, merged, reflect.TypeFor[T]())
	}
	if err == nil && c.locks != nil {
		err = c.checkLocks(arena, base, value.Interface())
	}
	if err != nil {
		return result, publish(err)
	}
	return value.Interface().(T), nil
}

func (c *compiled) checkLocks(arena *tree.Arena, base, result any) error {
	was, wasErr := arena.From(c.schema, base, false)
	is, isErr := arena.From(c.schema, result, false)
	if err := cmp.Or(wasErr, isErr); err != nil {
		return err
	}
	breaches, err := apply.Breaches(c.schema, c.locks, was, is)
	if err != nil || breaches == nil {
		return err
	}
	var first *Error
	for _, b := range slices.Backward(breaches) {
		first = &Error{Path: b.Path, Reason: b.Reason, Locked: true, next: first}
	}
	return first
}

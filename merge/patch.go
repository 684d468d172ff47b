package merge

import (
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/patch"
)

// Patch returns base with the sparse JSON or YAML document doc laid over it.
// Keys, order and one-ofs are as in [Overlay], but whatever is written counts:
//
//   - false, 0 and "" override, and null deletes.
//   - [] clears a list that is replaced whole. It leaves a keyed list or a set
//     alone, because CRD schemas make people write "containers: []".
//   - Atomic structs and maps, such as selectors, merge by field, unless
//     [WithReplace] names them.
//   - A map with its own unmarshal method is replaced, like a whole value.
//   - The directives $patch: delete, $patch: replace, $retainKeys,
//     $setElementOrder and $deleteFromPrimitiveList work. In them, a port given by
//     number alone is the only entry with that number, else the TCP one.
//
// The document may be UTF-8, or UTF-16 with a byte order mark, and may have
// comments, anchors, << and a --- at either end. An empty one changes nothing.
// Unquoted YAML is typed as kubectl types it: no is false, and 0644 is octal.
//
// What is wrong or ambiguous is an [*Error] with its path and line: an unknown
// field or directive, a key that occurs twice where Kubernetes forbids it, a wrong
// type, an unquoted no or 1.10 where a string belongs, an entry without its key,
// a bad quantity, a // comment in JSON, several documents. In untyped data, a
// string is taken to belong where the base has one, and a key like $ref is data.
//
// Documents may come from people you do not trust. One is refused before it costs
// much if it passes a limit:
//
//   - 8 MiB, nested 10,000 deep, with 250,000 keys and values. In YAML, those are
//     counted by punctuation, in strings too, and a comment counts as four.
//   - Aliases may add 50,000 values and 1 MiB of text.
//   - The deepest indentation times the number of comments may be 20 million.
//   - Applying it may take about 12 MiB plus 64 times its size, and at most 64 MiB.
func Patch[T any](base T, doc []byte, opts ...Option) (T, error) {
	c, err := compile(reflect.TypeFor[T](), opts)
	if err != nil {
		return failed[T](err)
	}
	return patchOne(c, base, doc)
}

// Patch lays doc over base, as the function [Patch] does.
func (m *Merger[T]) Patch(base T, doc []byte) (T, error) {
	c, err := m.compile()
	if err != nil {
		return failed[T](err)
	}
	return patchOne(c, base, doc)
}

func patchOne[T any](c *compiled, base T, doc []byte) (T, error) {
	tree, err := document.Parse(doc)
	if err != nil {
		return failed[T](err)
	}
	if c, err = c.forKind(base); err != nil {
		return failed[T](err)
	}
	var result T
	n := c.plan
	dst, err := shallowCopy(n, &result, base)
	if err == nil {
		err = n.Target().FromBase.Detach(dst, new(clone.Trail))
	}
	if err == nil {
		err = patch.Apply(n.Target(), dst, &tree, len(doc))
	}
	if err != nil {
		return failed[T](err)
	}
	return checkLocks(c, base, result)
}

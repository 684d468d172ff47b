package clone

import (
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// MaxDepth is how many pointers, maps and lists may nest. The API server's JSON
// decoder stops at the same depth.
const MaxDepth = 10_000

// Trail holds the pointers, maps and lists that a walk is inside of, to notice
// cycles and excessive nesting. The zero value is ready to use.
type Trail struct{ inside map[Mark]struct{} }

// Mark is one entry of a Trail.
type Mark struct {
	address uintptr
	length  int
	typ     reflect.Type
	copying bool
}

// Enter notes that a merge descends into v, a pointer, map or slice.
func (t *Trail) Enter(v reflect.Value) (Mark, error) { return t.enter(v, false) }

// A copy may meet a value that the merge around it is inside of without there
// being a cycle, since base and overlay may share memory; so their marks differ.
func (t *Trail) enter(v reflect.Value, copying bool) (Mark, error) {
	m := Mark{address: v.Pointer(), typ: v.Type(), copying: copying}
	if v.Kind() == reflect.Slice {
		m.length = v.Len()
	}
	if _, ok := t.inside[m]; ok {
		return m, fault.New("the value contains itself; break the cycle, or make the field that points back private")
	}
	if len(t.inside) >= MaxDepth {
		return m, fault.New("nested deeper than the limit of %d levels; flatten the value", MaxDepth)
	}
	if t.inside == nil {
		t.inside = map[Mark]struct{}{}
	}
	t.inside[m] = struct{}{}
	return m, nil
}

// Leave undoes Enter.
func (t *Trail) Leave(m Mark) { delete(t.inside, m) }

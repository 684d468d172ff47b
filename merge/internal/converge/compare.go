package converge

import (
	"math"
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// covers reports whether live is want with the server's defaults. Written says
// that want has been sent to the server before.
func (w *walker) covers(p place, live, want any, written bool) bool {
	if live == nil {
		return want == nil || w.dropped(p, want, written)
	}
	switch want := want.(type) {
	case map[string]any:
		object, ok := live.(map[string]any)
		return ok && w.coversFields(p, object, want, written)
	case []any:
		list, ok := live.([]any)
		if !ok || len(list) != len(want) {
			return false
		}
		for i, entry := range want {
			if !w.covers(w.entry(p, entry), list[i], entry, written) {
				return false
			}
		}
		return true
	}
	return equal(live, want) || p.node != nil && (p.node.Decodes || p.is(plan.Whole)) && sameOnceDecoded(p.node, live, want)
}

func (w *walker) coversFields(p place, live, want map[string]any, written bool) bool {
	for name := range want {
		_, have := w.read(p, live, name)
		at, value := w.read(p, want, name)
		// A false that is sent gets no default, though it does not count as set.
		if w.sets(at, value) && !w.covers(at, have, value, written) || value == false && have == true {
			return false
		}
	}
	for name := range live {
		if !p.mayDefault(name) && !w.sets(w.read(p, want, name)) && w.sets(w.read(p, live, name)) {
			return false
		}
	}
	return true
}

// dropped reports whether want is a value that the server does not return.
func (w *walker) dropped(p place, want any, written bool) bool {
	if p.role == untyped {
		// It may be a pointer, so only a write can tell.
		return isZero(want) && w.builtinKind && written
	}
	return p.implied || isZero(want) && p.builtin && !p.pointer
}

// sameOnceDecoded compares two spellings of a scalar, like 0.5 and 500m.
func sameOnceDecoded(n *plan.Node, live, want any) bool {
	have, wanted := reflect.New(n.Type).Interface(), reflect.New(n.Type).Interface()
	if transcode(live, have) != nil || transcode(want, wanted) != nil {
		return false
	}
	if q, ok := wanted.(*resource.Quantity); ok && isOrdinary(q) && isOrdinary(have.(*resource.Quantity)) {
		exact := q.Equal(*have.(*resource.Quantity))
		q.RoundUp(resource.Milli) // as the server does with requests and limits
		return exact || q.Equal(*have.(*resource.Quantity))
	}
	live, errLive := toTree(have)
	want, errWant := toTree(wanted)
	return errLive == nil && errWant == nil && equal(live, want)
}

// isOrdinary is false for the likes of 1e999999999, which take minutes to compare.
func isOrdinary(q *resource.Quantity) bool {
	return math.Abs(q.AsApproximateFloat64()) < math.MaxFloat64
}

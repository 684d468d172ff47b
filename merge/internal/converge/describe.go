package converge

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// sets reports whether value says anything. This is rule 1 of Overlay, read from JSON.
func (w *walker) sets(p place, value any) bool {
	switch {
	case value == nil:
		return false
	case p.role != inStruct || p.pointer:
		return true
	case p.spelledOut && (!p.builtin || value == false):
		// Someone wrote this zero out. In its own types the server takes any
		// other zero for an absent field, and may put a default in its place.
		return true
	case p.is(plan.Whole) && p.node.Type.Kind() == reflect.Struct:
		zero, err := toTree(reflect.New(p.node.Type).Interface())
		return err != nil || !equal(value, zero)
	case p.builtin && p.node.Type == reflect.TypeFor[metav1.LabelSelector]():
		return true // Empty, it selects everything.
	}
	if object, ok := value.(map[string]any); ok && p.is(plan.Struct) {
		for name, field := range object {
			if w.sets(w.field(p, name, field), field) {
				return true
			}
		}
		return false
	}
	return !isZero(value)
}

var scalar = &applied.Set{Kind: applied.Scalar}

// describe returns what is to be remembered of a value that is set.
func (w *walker) describe(p place, value any) *applied.Set {
	if isScalar(value) {
		return scalar
	}
	s := &applied.Set{Kind: p.kind(value)}
	switch s.Kind {
	case applied.Whole:
		s.Shape = applied.Digest(w.shape(p, value))
	case applied.Object:
		s.Fields = w.describeFields(p, value.(map[string]any))
	case applied.List:
		list := value.([]any)
		s.Keys = p.keys()
		for i, id := range applied.IDs(s.Keys, list) {
			s.Entries = append(s.Entries, applied.Entry{ID: id, Set: w.describe(w.entry(p, list[i]), list[i])})
		}
	}
	return s
}

func (w *walker) describeFields(p place, object map[string]any) map[string]*applied.Set {
	fields := make(map[string]*applied.Set, len(object))
	for name := range object {
		if at, value := w.read(p, object, name); w.sets(at, value) {
			fields[name] = w.describe(at, value)
		}
	}
	return fields
}

// shape returns value without what is not set, and with 1 for every scalar.
func (w *walker) shape(p place, value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields := map[string]any{}
		for name := range value {
			if at, field := w.read(p, value, name); w.sets(at, field) {
				fields[name] = w.shape(at, field)
			}
		}
		return fields
	case []any:
		entries := make([]any, len(value))
		for i, entry := range value {
			entries[i] = w.shape(w.entry(p, entry), entry)
		}
		return entries
	}
	return 1
}

// read returns an object's field and its place.
func (w *walker) read(p place, object map[string]any, name string) (place, any) {
	value, present := object[name]
	at := w.field(p, name, value)
	if present && value == nil && !at.spelledOut && at.role == inCollection && at.node.Type == reflect.TypeFor[[]byte]() {
		return at, "" // An empty value in a Secret is nil or not, by how it was decoded.
	}
	return at, value
}

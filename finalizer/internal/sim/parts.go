package sim

import (
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
)

// withStatusOf gives obj the status of source, without copying it.
func withStatusOf(obj, source Object) Object {
	if u, ok := obj.(runtime.Unstructured); ok {
		content := u.UnstructuredContent()
		delete(content, "status")
		if status, ok := source.(runtime.Unstructured).UnstructuredContent()["status"]; ok {
			content["status"] = status
		}
		return obj
	}
	to, from := reflect.ValueOf(obj).Elem(), reflect.ValueOf(source).Elem()
	if at := layoutOf(to.Type()).status; at >= 0 {
		to.Field(at).Set(from.Field(at))
	}
	return obj
}

// compare tells whether two states agree in what the generation counts, and
// whether they agree in their metadata and status.
func compare(a, b Object) (sameSpec, sameRest bool) {
	if u, ok := a.(runtime.Unstructured); ok {
		x, y := maps.Clone(u.UnstructuredContent()), maps.Clone(b.(runtime.Unstructured).UnstructuredContent())
		sameRest = true
		for _, part := range []string{"metadata", "status"} {
			sameRest = sameRest && reflect.DeepEqual(x[part], y[part])
			delete(x, part)
			delete(y, part)
		}
		return reflect.DeepEqual(x, y), sameRest
	}
	x, y := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	same := func(fields []int) bool {
		for _, i := range fields {
			// Semantic equality takes an empty list for none, as encoding does.
			if !equality.Semantic.DeepEqual(x.Field(i).Addr().Interface(), y.Field(i).Addr().Interface()) {
				return false
			}
		}
		return true
	}
	parts := layoutOf(x.Type())
	return same(parts.spec), same(parts.rest)
}

// A layout sorts the fields of an object's struct, by index.
type layout struct {
	spec, rest []int
	status     int // -1 if there is none.
}

func layoutOf(t reflect.Type) layout {
	l := layout{status: -1}
	for i := range t.NumField() {
		switch f := t.Field(i); {
		case !f.IsExported() || f.Name == "TypeMeta":
		case f.Name == "Status":
			l.status, l.rest = i, append(l.rest, i)
		case f.Name == "ObjectMeta":
			l.rest = append(l.rest, i)
		default:
			l.spec = append(l.spec, i)
		}
	}
	return l
}

// dropEmpty removes the empty lists and maps that the server does not keep.
func dropEmpty(obj Object) {
	if len(obj.GetFinalizers()) == 0 {
		obj.SetFinalizers(nil)
	}
	if len(obj.GetOwnerReferences()) == 0 {
		obj.SetOwnerReferences(nil)
	}
	if len(obj.GetAnnotations()) == 0 {
		obj.SetAnnotations(nil)
	}
	if len(obj.GetLabels()) == 0 {
		obj.SetLabels(nil)
	}
}

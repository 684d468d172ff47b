package sim

import (
	"bytes"
	"encoding/json"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// copyField gives obj one top-level field of source, which the two then share. The field
// has one name in a struct and another in JSON. It returns false if a struct lacks the field.
func copyField(obj, source Object, inStruct, inJSON string) bool {
	if u, ok := obj.(runtime.Unstructured); ok {
		delete(u.UnstructuredContent(), inJSON)
		if value, ok := source.(runtime.Unstructured).UnstructuredContent()[inJSON]; ok {
			u.UnstructuredContent()[inJSON] = value
		}
		return true
	}
	field := reflect.ValueOf(obj).Elem().FieldByName(inStruct)
	if field.IsValid() {
		field.Set(reflect.ValueOf(source).Elem().FieldByName(inStruct))
	}
	return field.IsValid()
}

func copyStatus(obj, source Object) bool { return copyField(obj, source, "Status", "status") }

// sameSpec compares the fields whose change raises the generation.
func sameSpec(old, next Object) bool {
	next = objects.Copy(next)
	copyStatus(next, old)
	copyField(next, old, "ObjectMeta", "metadata")
	return same(old, next)
}

// same reports whether the server would store the same for both.
func same(a, b Object) bool {
	switch {
	case len(a.GetFinalizers()) != len(b.GetFinalizers()) || len(a.GetAnnotations()) != len(b.GetAnnotations()):
		return false // This settles most writes, at a fraction of the cost.
	case reflect.DeepEqual(a, b):
		return true
	}
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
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

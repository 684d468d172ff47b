package sim

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
)

// hasStatus takes an unstructured kind to have one.
func hasStatus(obj Object) bool {
	_, unstructured := obj.(runtime.Unstructured)
	return unstructured || slices.Contains(partsOf(reflect.TypeOf(obj).Elem()), statusPart)
}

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
	if at := slices.Index(partsOf(to.Type()), statusPart); at >= 0 {
		to.Field(at).Set(from.Field(at))
	}
	return obj
}

// A part is a set of top-level fields.
type part int

const (
	specPart part = iota // All that the generation counts.
	statusPart
	metadataPart
	ignored
)

func partOf(field string) part {
	switch field {
	case "Status", "status":
		return statusPart
	case "ObjectMeta", "metadata":
		return metadataPart
	case "TypeMeta", "apiVersion", "kind":
		return ignored
	}
	return specPart
}

func sameMetadataAndStatus(a, b Object) bool {
	// The lengths settle most writes, at a fraction of the cost.
	return len(a.GetFinalizers()) == len(b.GetFinalizers()) && len(a.GetAnnotations()) == len(b.GetAnnotations()) &&
		agree(a, b, statusPart) && agree(a, b, metadataPart)
}

func agree(a, b Object, in part) bool {
	if u, ok := a.(runtime.Unstructured); ok {
		x, y := maps.Clone(u.UnstructuredContent()), maps.Clone(b.(runtime.Unstructured).UnstructuredContent())
		outside := func(field string, _ any) bool { return partOf(field) != in }
		maps.DeleteFunc(x, outside)
		maps.DeleteFunc(y, outside)
		return reflect.DeepEqual(x, y)
	}
	x, y := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	for i, p := range partsOf(x.Type()) {
		if p != in {
			continue
		}
		// What counts is what the server would store.
		if one, other := x.Field(i).Addr().Interface(), y.Field(i).Addr().Interface(); !reflect.DeepEqual(one, other) && !sameJSON(one, other) {
			return false
		}
	}
	return true
}

func sameJSON(a, b any) bool {
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

var partsByType sync.Map

// partsOf returns the part of each field of an object's struct.
func partsOf(t reflect.Type) []part {
	if known, ok := partsByType.Load(t); ok {
		return known.([]part)
	}
	parts := make([]part, t.NumField())
	for i := range parts {
		if parts[i] = ignored; t.Field(i).IsExported() {
			parts[i] = partOf(t.Field(i).Name)
		}
	}
	partsByType.Store(t, parts)
	return parts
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

package ctrlruntime

import (
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// checkBuilder refuses a builder whose controller would run and provision
// nothing. Only private fields tell; if one is ever renamed, this check lapses and
// nothing else does.
func checkBuilder(b *builder.Builder, own *kind) error {
	field := reflect.ValueOf(b).Elem().FieldByName
	unset := func(name string) bool { return field(name).IsValid() && field(name).IsZero() }
	if unset("forInput") && unset("watchesInput") && unset("rawSources") { // Complete's sources would hide this from b.
		return fmt.Errorf("b watches nothing: call its For with an empty %s", own.Kind())
	}
	gvk, err := apiutil.GVKForObject(forObject(field("forInput")), own.cluster.GetScheme())
	if err == nil && gvk.GroupKind() != own.gvk.GroupKind() {
		return fmt.Errorf("b is For %s, but fin is for %s", gvk.GroupKind(), own.gvk.GroupKind())
	}
	return nil
}

// forObject returns an empty object like the one that For was given, or one with no kind.
func forObject(input reflect.Value) client.Object {
	like := &unstructured.Unstructured{}
	if input.Kind() != reflect.Struct {
		return like
	}
	given := input.FieldByName("object")
	if given.Kind() != reflect.Interface || given.Elem().Kind() != reflect.Pointer || given.Elem().IsNil() {
		return like
	}
	given = given.Elem().Elem()
	switch blank := reflect.New(given.Type()).Interface().(type) {
	case *metav1.PartialObjectMetadata:
		like.SetAPIVersion(given.FieldByName("APIVersion").String())
		like.SetKind(given.FieldByName("Kind").String())
	case *unstructured.Unstructured:
		like.Object = map[string]any{}
		for entry := given.FieldByName("Object").MapRange(); entry.Next(); {
			like.Object[entry.Key().String()] = entry.Value().Elem().String()
		}
	case client.Object:
		return blank
	}
	return like
}

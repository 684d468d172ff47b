package ctrlruntime

import (
	"context"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A type parameter gives no access to fields, so client.ListOptions and
// client.DeleteOptions, which are options themselves, are filled in by name.

func listOptions[Option, Options any](namespace string, opts metav1.ListOptions) (Option, error) {
	return fill[Option, Options](map[string]reflect.Value{
		"Namespace": reflect.ValueOf(namespace),
		"Limit":     reflect.ValueOf(opts.Limit),
		"Continue":  reflect.ValueOf(opts.Continue),
	})
}

func deleteOptions[Option, Options any](opts metav1.DeleteOptions) (Option, error) {
	return fill[Option, Options](map[string]reflect.Value{
		"Preconditions":     reflect.ValueOf(opts.Preconditions),
		"PropagationPolicy": reflect.ValueOf(opts.PropagationPolicy),
	})
}

func fill[Option, Options any](fields map[string]reflect.Value) (Option, error) {
	options := new(Options)
	option, ok := any(options).(Option)
	target := reflect.ValueOf(options).Elem()
	if !ok || target.Kind() != reflect.Struct {
		return option, fmt.Errorf("%T is not an option struct of controller-runtime", options)
	}
	for name, value := range fields {
		field := target.FieldByName(name)
		if !field.CanSet() || field.Type() != value.Type() {
			return option, fmt.Errorf("%T has no field %s of type %s", options, name, value.Type())
		}
		field.Set(value)
	}
	return option, nil
}

// readsFromCache recognises the two usual mistakes, mgr.GetCache() and
// mgr.GetClient(). The client shows its cache only in a private field; if that
// is ever renamed, this guard lapses and nothing else does.
func readsFromCache[R any](apiReader R) bool {
	if _, isCache := any(apiReader).(interface{ WaitForCacheSync(context.Context) bool }); isCache {
		return true
	}
	client := reflect.Indirect(reflect.ValueOf(apiReader))
	if client.Kind() != reflect.Struct || client.Type().PkgPath() != "sigs.k8s.io/controller-runtime/pkg/client" {
		return false
	}
	cache := client.FieldByName("cache")
	return cache.IsValid() && !cache.IsZero()
}

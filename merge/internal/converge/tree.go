package converge

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// toTree returns v as the API server would receive it: maps, lists, strings,
// booleans, int64 and float64, whichever Go types it was built from.
func toTree(v any) (tree any, err error) {
	err = transcode(v, &tree)
	return tree, err
}

// transcode leaves out the text of errors, which may quote a value.
func transcode(from, into any) error {
	var text []byte
	var err error
	if panicked := fault.Contain(reflect.TypeOf(from), "marshal", func() { text, err = json.Marshal(from) }); panicked != nil {
		return panicked
	}
	if err != nil {
		return fault.New("the object cannot be encoded as JSON (%T); json.Marshal tells why", err)
	}
	if panicked := fault.Contain(reflect.TypeOf(into), "unmarshal", func() { err = utiljson.Unmarshal(text, into) }); panicked != nil {
		return panicked
	}
	if err != nil {
		return fault.New("the object cannot be decoded into a %T (%T); make its JSON methods agree", into, err)
	}
	return nil
}

func equal(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, equal)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	}
	return integral(a) == integral(b)
}

// integral turns a number that was written as 1.0 into 1.
func integral(value any) any {
	if f, ok := value.(float64); ok && f == math.Trunc(f) && math.Abs(f) < math.MaxInt64 {
		return int64(f)
	}
	return value
}

func isScalar(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return false
	}
	return true
}

func isZero(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}

// child returns the object under name, which it adds if there is none.
func child(object map[string]any, name string) map[string]any {
	inner, ok := object[name].(map[string]any)
	if !ok {
		inner = map[string]any{}
		object[name] = inner
	}
	return inner
}

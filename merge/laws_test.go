package merge_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
)

func TestLaws(t *testing.T) {
	t.Run("StatefulSet", laws[appsv1.StatefulSet])
	t.Run("JobSpec", laws[batchv1.JobSpec])
	t.Run("Container", laws[corev1.Container])
	t.Run("Service", laws[corev1.Service])
	t.Run("PersistentVolume", laws[corev1.PersistentVolume])
	t.Run("Secret", laws[corev1.Secret])
	t.Run("ControllerRevision", laws[appsv1.ControllerRevision])
	t.Run("Unstructured", laws[unstructured.Unstructured])
}

func laws[T any, P interface {
	*T
	DeepCopy() *T
}](t *testing.T) {
	report, err := merge.Check[T]()
	must(t, err)
	rapid.Check(t, func(t *rapid.T) {
		overlaid := func(base, overlay *T) *T {
			result, err := merge.Overlay(base, overlay)
			must(t, err)
			assertDisjoint(t, result, base, overlay)
			return result
		}
		base, overlay := testkit.Values[*T]().Draw(t, "base"), testkit.Values[*T]().Draw(t, "overlay")
		baseBefore, overlayBefore := P(base).DeepCopy(), P(overlay).DeepCopy()

		once := overlaid(base, overlay)
		if !reflect.DeepEqual(overlaid(base, new(T)), baseBefore) {
			t.Fatalf("an empty overlay changed the base")
		}
		if !reflect.DeepEqual(overlaid(base, overlay), once) {
			t.Fatalf("two runs gave different results")
		}
		assertEqual(t, "applying twice", overlaid(once, overlay), once)
		if !reflect.DeepEqual(base, baseBefore) || !reflect.DeepEqual(overlay, overlayBefore) {
			t.Fatalf("an input was changed")
		}

		// A set loses its repeats. TestRepeatsKeepTheirMeaning has the law for those of other lists.
		distinct := withoutDuplicates(t, overlay, report)
		assertEqual(t, "laying over an empty base", overlaid(nil, distinct), distinct)
	})
}

// withoutDuplicates works on JSON, to be independent of the code under test.
func withoutDuplicates[T any](t tester, v *T, report merge.Report) *T {
	if _, ok := any(v).(*unstructured.Unstructured); ok {
		return v
	}
	return rewrite(t, v, func(path string, value any) any {
		list, isList := value.([]any)
		keys, keyed := report.KeyedLists[path]
		if !isList || !keyed && !slices.Contains(report.Sets, path) {
			return value
		}
		seen := map[string]bool{}
		return slices.DeleteFunc(list, func(entry any) bool {
			if keyed { // by the first key alone, which strategicpatch needs as well
				entry, _, _ = unstructured.NestedFieldNoCopy(entry.(map[string]any), strings.Split(keys[0], ".")...)
			}
			id := fmt.Sprint(entry)
			defer func() { seen[id] = true }()
			return seen[id]
		})
	})
}

// rewrite passes each value in the JSON form of v through edit, innermost first.
// A field for which it returns nil is removed.
func rewrite[T any](t tester, v *T, edit func(path string, value any) any) *T {
	var walk func(path string, value any) any
	walk = func(path string, value any) any {
		switch value := value.(type) {
		case map[string]any:
			for name, field := range value {
				if value[name] = walk(strings.TrimPrefix(path+"."+name, "."), field); value[name] == nil {
					delete(value, name)
				}
			}
		case []any:
			for i, entry := range value {
				value[i] = walk(path+"[]", entry)
			}
		}
		return edit(path, value)
	}
	var tree any
	must(t, json.Unmarshal(toJSON(t, v), &tree))
	out := new(T)
	must(t, json.Unmarshal(toJSON(t, walk("", tree)), out))
	return out
}

func toJSON(t tester, v any) []byte {
	text, err := json.Marshal(v)
	must(t, err)
	return text
}

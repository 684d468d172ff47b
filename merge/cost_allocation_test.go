// The race detector changes what is allocated.
//go:build !race

package merge_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge"
)

func TestCostlyDocumentsAreRefusedEarly(t *testing.T) {
	base := target{PodSpec: corev1.PodSpec{Containers: slices.Repeat([]corev1.Container{{Name: "same"}}, 3000)}}
	const expands = "expands past the limit of 64 MiB"
	for name, reason := range map[string]string{
		"nested aliases":            expands,
		"deep comments":             expands,
		"comments":                  expands,
		"JSON zeros":                expands,
		"JSON structs":              expands,
		"YAML bare keys":            expands,
		"deletions over equal keys": expands,
		"a long tag":                "%TAG directive is not supported",
	} {
		doc := []byte(costly[name](4 << 20))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := merge.Patch(base, doc)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, want %q", name, err, reason)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 200e6 {
			t.Errorf("%s: allocated %d MB", name, allocated/1e6)
		}
	}
}

// The race detector changes what is allocated. It also makes large documents slow, and nothing here is concurrent.
//go:build !race || lint

package merge_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/merge"
)

const maxAllocated = 200e6

func allocatedBy(call func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	call()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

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
		"false quotes":              expands,
		"a false block":             expands,
		"a false comment":           expands,
		"a long tag":                "%TAG directive is not supported",
	} {
		doc := []byte(costly[name](4 << 20))
		var err error
		allocated := allocatedBy(func() { _, err = merge.Patch(base, doc) })
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, want %q", name, err, reason)
		}
		if allocated > maxAllocated {
			t.Errorf("%s: allocated %d MB", name, allocated/1e6)
		}
	}
}

// A list of small objects is the costliest document that is accepted. The first size
// is just within the limit. The second would take too much memory if it were accepted.
func TestAcceptedDocumentsStayWithinTheirMemory(t *testing.T) {
	for _, size := range []int{900 << 10, 1500 << 10} {
		call := costlyCalls(t, []byte(costly["doubling env"](size)))["raw with a schema and locks"]
		runtime.GC() // The second collection empties the pool of nodes.
		runtime.GC()
		if allocated := allocatedBy(call); allocated > maxAllocated {
			t.Errorf("%d KiB: allocated %d MB", size>>10, allocated/1e6)
		}
	}
}

func TestLargeOrdinaryDocumentsPass(t *testing.T) {
	entries := numbered("  - name: SETTING_%d\n    value: x\n", 1<<20)
	for name, doc := range map[string]string{
		"1 MiB of env":       "containers:\n- name: a\n  env:\n" + entries,
		"a shared env block": "containers:\n- name: a\n  env: &env\n" + numbered("  - name: SETTING_%d\n    value: x\n", 4000) + numbered("- {name: c%d, env: *env}\n", 2000),
	} {
		_, typedErr := merge.Patch(corev1.PodSpec{}, []byte(doc))
		_, untypedErr := merge.Patch(map[string]any{}, []byte(doc), merge.WithSchema[corev1.PodSpec](""))
		if typedErr != nil || untypedErr != nil {
			t.Errorf("%s: %v, %v", name, typedErr, untypedErr)
		}
	}
}

func TestDocumentLimits(t *testing.T) {
	nested := func(key string, depth int) string {
		return strings.Repeat("{"+key+": ", depth) + "1" + strings.Repeat("}", depth)
	}
	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	long := `{"k": "` + strings.Repeat("x", 4<<20-9) + `"}`
	for name, c := range map[string]struct{ doc, refusal string }{
		"4 MiB":             {long, ""},
		"a byte more":       {long + " ", "limit of 4 MiB"},
		"deep JSON":         {nested(`"a"`, 10_000), ""},
		"deeper JSON":       {nested(`"a"`, 10_001), "limit of 10000"},
		"deep YAML":         {nested("a", 10_000), ""},
		"deeper YAML":       {"b: " + nested("a", 10_000), "limit of 10000"},
		"deeper by aliases": {"a: &a " + nested("a", 9_999) + "\nb: [*a]", "limit of 10000"},
		"alias bomb":        {bomb, "limit of 64 MiB"},
		"one long alias":    {"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 257) + "]", "limit of 64 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := merge.Patch(map[string]any{}, []byte(c.doc))
			if c.refusal == "" {
				must(t, err)
			} else if err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Fatalf("got %v, want a refusal that names the %s", err, c.refusal)
			} else {
				assertOneLine(t, err)
			}
		})
	}
}

func TestPunctuationInAStringCountsAsText(t *testing.T) {
	for _, size := range []int{330 << 10, 1 << 20} {
		csv := fill("1,2,3,4,5,6,7,8,{},[],# - a: ?\n", size)
		quoted := string(toJSON(t, csv))
		for name, doc := range map[string]string{
			"block":         "metadata: {name: a}\ndata:\n  table: |\n    " + strings.ReplaceAll(csv, "\n", "\n    "),
			"quoted":        "data: {table: " + quoted + "}",
			"with CRLF":     strings.ReplaceAll("data:\n  table: |\n    "+strings.ReplaceAll(csv, "\n", "\n    "), "\n", "\r\n"),
			"single-quoted": "data:\n  table: '" + strings.ReplaceAll(csv, "\n", "\n\n    ") + "'",
			"JSON":          `{"data": {"table": ` + quoted + "}}",
		} {
			got, err := merge.Patch(corev1.ConfigMap{}, []byte(doc))
			if err != nil || got.Data["table"] != csv {
				t.Errorf("%s of %d bytes: got %d bytes and %v", name, len(csv), len(got.Data["table"]), err)
			}
		}
	}
}

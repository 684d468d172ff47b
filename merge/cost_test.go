package merge_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/safereconcile/safereconcile/merge"
)

// costly documents fill about size bytes with what is dearest for its length.
// Each stands under the keys that the targets have for it.
var costly = map[string]func(size int) string{
	"nested aliases": func(int) string {
		doc := "a0: &a0 [{}, {}, {}, {}, {}, {}, {}, {}, {}]\n"
		for i := range 5 {
			doc += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
		}
		return doc
	},
	"aliased maps": func(size int) string {
		return "free: [&a [" + strings.Repeat("{a: {}},", 100) + "]," + strings.Repeat("*a,", 245) + fill("{a},", size-2000) + "]"
	},
	"aliased containers": func(size int) string {
		return "containers: [{name: a, env: &e [" + numbered("{name: a%d, value: $(a)},", 2500) + "]}," + numbered("{name: c%d, env: *e},", min(size, 4000)) + "]"
	},
	"aliased text": func(size int) string {
		return `raw: [&a "` + fill(`\0<`, min(size, 1<<16)/2) + `",` + strings.Repeat("*a,", 13) + "]"
	},
	"aliased references": func(int) string {
		return "containers: [{name: a, env: [{name: a, value: &v " + fill("$(a)", 50_000) + "}," + strings.Repeat("{name: a, value: *v},", 20) + "]}]"
	},
	"merge keys": func(size int) string {
		return "free: [&a {" + numbered("k%d,", 600) + "}," + fill("{<<: *a},", size-700) + "]"
	},
	"deep comments": func(size int) string { return strings.Repeat("- ", 4000) + "a\n" + fill("#\n #\n", size-8002) },
	"comments at the limit": func(size int) string {
		return strings.Repeat("- ", 150) + "a\n" + fill("#\n #\n", min(size, 37_000)-400)
	},
	"comments":          func(size int) string { return strings.Repeat("- ", 20) + "a\n" + fill("#\n #\n", size-50) },
	"commented entries": func(size int) string { return "free:\n" + fill("- #\n", min(size, 180_000)-20) },
	"commented keys":    func(size int) string { return "free: {" + fill("a,#\n", min(size, 140_000)-20) + "}" },
	"spaced comments":   func(size int) string { return "free: a\n" + fill("#\n\n", min(size, 150_000)-20) },
	"tag directives":    func(size int) string { return numbered("%%TAG !a%x! a\n", size) + "--- a" },
	"a long tag": func(size int) string {
		return "%TAG !a! " + fill("a", size/2) + "\n--- [" + fill("!a!a a,", size/2-20) + "]"
	},
	"a long number": func(size int) string {
		return "containers: [{name: same, livenessProbe: {periodSeconds: 1." + fill("0", size-80) + "}}]"
	},
	"blank lines":                   func(size int) string { return "free: a #\n" + fill("\n", size-20) },
	"JSON zeros":                    func(size int) string { return `{"free": [` + fill("0,", size-20) + "0]}" },
	"JSON maps":                     func(size int) string { return `{"free": [` + fill(`{"":{}},`, size-20) + "0]}" },
	"JSON structs":                  func(size int) string { return `{"pods": [` + fill("{},", size-20) + "{}]}" },
	"JSON raw":                      func(size int) string { return `{"raw": [` + fill("{},", size-20) + "{}]}" },
	"JSON text":                     func(size int) string { return `{"raw": "` + fill("<", size-20) + `"}` },
	"YAML zeros":                    func(size int) string { return "free: [" + fill("0,", size-20) + "]" },
	"YAML floats":                   func(size int) string { return "free: [" + fill("1.5e-10,", size-20) + "]" },
	"YAML pairs":                    func(size int) string { return "free: [" + fill("a: ,", size-20) + "]" },
	"YAML bare keys":                func(size int) string { return "free: {" + fill("a,", size-20) + "}" },
	"YAML bare pairs":               func(size int) string { return "free: [" + fill("[]:,", size-20) + "]" },
	"YAML lists":                    func(size int) string { return "free:\n" + fill("-\n", size-20) },
	"YAML at the limit":             func(size int) string { return "free:\n" + fill("- &a {}\n", min(size, 460_000)-20) },
	"YAML punctuation at the limit": func(size int) string { return "free: [" + fill("a: ,", min(size, 399_000)-20) + "]" },
	"YAML keys at the limit":        func(size int) string { return "free: {" + numbered("k%x,", min(size, 1_270_000)-20) + "}" },
	"values beside a table": func(size int) string {
		return "free: [" + fill("a,", min(size/2, 199_000)) + `"` + fill(",", size/2-20) + `"]`
	},
	// These three look like text, and are values.
	"false quotes":    func(size int) string { return `free: [a "` + fill("0,", size-20) + `a"]` },
	"a false block":   func(size int) string { return "free: [a |\n " + fill("0,", size-20) + "]" },
	"a false comment": func(size int) string { return "free: [a:#" + fill("0,", size-20) + "\n]" },
	"documents":       func(size int) string { return fill("---\n", size) + "a" },
	"deep maps": func(size int) string {
		return "free: [" + fill(strings.Repeat("{a: ", 9000)+strings.Repeat("}", 9000)+",", size-20) + "]"
	},
	"deep lists": func(size int) string {
		return "free: [" + fill(strings.Repeat("[", 9000)+strings.Repeat("]", 9000)+",", size-20) + "]"
	},
	"containers": func(size int) string { return "containers: [" + numbered("{name: c%x},", size-20) + "]" },
	"repeated ports": func(size int) string {
		return "containers: [{name: a, ports: [" + numbered("{containerPort: 1, name: p%x},", size-50) + "]}]"
	},
	"repeated hosts": func(size int) string { return "hostAliases: [" + fill("{ip: a},", size-50) + "]" },
	"a chain of env": func(size int) string {
		return "containers: [{name: a, env: [" + numbered("{name: a%d, value: $(a%[1]d0)},", size-50) + "]}]"
	},
	"doubling env": func(size int) string {
		return "containers: [{name: a, env: [" + fill("{name: a, value: $(a)$(a)},", size-50) + "]}]"
	},
	"huge quantities": func(size int) string { return "overhead: {" + numbered("k%x: 1e-999,", size-20) + "}" },
	"near directives": func(size int) string { return "free: {" + numbered("$%020d: 1,", size-20) + "}" },
	"deletions over equal keys": func(size int) string {
		return "containers: [{name: same, env: [" + numbered("{name: a%x, $patch: delete},", min(size, 90_000)-50) + "]}]"
	},
}

func fill(unit string, size int) string { return strings.Repeat(unit, size/len(unit)) }

func numbered(format string, size int) string {
	var b strings.Builder
	for i := 0; b.Len()+2*len(format)+40 < size; i++ {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

type target struct {
	corev1.PodSpec
	Pods []corev1.Pod            `json:"pods"`
	Raw  k8sruntime.RawExtension `json:"raw"`
	Free any                     `json:"free"`
}

// costlyCalls patches typed and untyped data. A refusal is as good as a result.
func costlyCalls(t tester, doc []byte) map[string]func() {
	var base target
	for range 3000 {
		base.Containers = append(base.Containers, corev1.Container{Name: "same"})
	}
	bounded := func(err error) {
		if err != nil {
			assertOneLine(t, err)
		}
	}
	return map[string]func(){
		"typed":   func() { _, err := merge.Patch(base, doc); bounded(err) },
		"untyped": func() { _, err := merge.Patch(map[string]any{}, doc); bounded(err) },
		"raw with a schema and locks": func() {
			_, err := merge.Patch(k8sruntime.RawExtension{}, doc, merge.WithSchema[target](""), merge.WithLocked("containers[].env[].value", "raw"))
			bounded(err)
		},
	}
}

func BenchmarkCostlyDocuments(b *testing.B) {
	for _, size := range []int{64 << 10, 400 << 10, 1 << 20, 4 << 20} {
		for name, generate := range costly {
			b.Run(fmt.Sprint(size>>10, "KiB/", name), func(b *testing.B) {
				for form, call := range costlyCalls(b, []byte(generate(size))) {
					b.Run(form, func(b *testing.B) {
						b.ReportAllocs()
						for range b.N {
							call()
						}
					})
				}
			})
		}
	}
}

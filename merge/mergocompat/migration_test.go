package mergocompat_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"dario.cat/mergo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
	"github.com/safereconcile/safereconcile/merge/mergocompat"
)

type mode bool

const fill, override mode = false, true

// row merges src into dst with each of the three, and describes the results as a table row.
func row[T any](t *testing.T, title string, m mode, dst, src T, show func(T) any) string {
	t.Helper()
	type box struct{ Value T }
	opt := func(c *mergo.Config) { c.Overwrite = bool(m) }
	byMergo, byCompat := box{copyOf(dst)}, box{copyOf(dst)}
	check(t, mergo.Merge(&byMergo, box{src}, opt))
	check(t, mergocompat.Merge(&byCompat, box{src}, opt))
	if m == fill {
		dst, src = src, dst
	}
	byOverlay, err := merge.Overlay(box{dst}, box{src})
	check(t, err)
	return fmt.Sprintf("| %s | %v | %v | %v |", title, show(byMergo.Value), show(byCompat.Value), show(byOverlay.Value))
}

func TestMigrationPageIsTrue(t *testing.T) {
	names := func(env []corev1.EnvVar) any {
		var names []string
		for _, e := range env {
			names = append(names, e.Name)
		}
		return strings.Join(names, ", ")
	}
	handlers := func(p *corev1.Probe) any {
		return map[[2]bool]string{{true, true}: "both (invalid)", {false, true}: "exec", {true, false}: "HTTP"}[[2]bool{p.HTTPGet != nil, p.Exec != nil}]
	}
	shared := &corev1.Affinity{}
	flag := func(on bool) map[string]*bool { return map[string]*bool{"a": &on} }
	selector := func(key string) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{key: "x"}}
	}
	rows := []string{
		row(t, "Override Quantity 1Gi with 500M, outside a map", override, resource.MustParse("1Gi"), resource.MustParse("500M"),
			func(q resource.Quantity) any { return &q }),
		row(t, "Override IntOrString http with 8080", override, intstr.FromString("http"), intstr.FromInt32(8080),
			func(v intstr.IntOrString) any { return &v }),
		row(t, "Override a set `metav1.Time` with a zero one", override, metav1.Unix(1, 0), metav1.Time{},
			func(v metav1.Time) any { return map[bool]string{true: "erased", false: "kept"}[v.IsZero()] }),
		row(t, "Fill a zero `time.Time` from a set one", fill, time.Time{}, time.Unix(1, 0),
			func(v time.Time) any { return map[bool]string{true: "stays zero", false: "filled"}[v.IsZero()] }),
		row(t, "Override `*bool` true with false", override, ptr.To(true), ptr.To(false), func(p *bool) any { return *p }),
		row(t, "Fill `*int32` 0 from a default of 3", fill, ptr.To[int32](0), ptr.To[int32](3), func(p *int32) any { return *p }),
		row(t, "Fill false in a `map[string]*bool` from true", fill, flag(false), flag(true), func(m map[string]*bool) any { return *m["a"] }),
		row(t, "Override `{1 2}` with `{0 3}` in a struct that has `MarshalText`", override, encoded{1, 2}, encoded{0, 3},
			func(e encoded) any { return fmt.Sprintf("`%v`", e) }),
		row(t, "Fill a nil pointer: memory is", fill, nil, shared,
			func(a *corev1.Affinity) any {
				return map[bool]string{true: "copied", false: "shared"}[testkit.Shared(a, shared) == ""]
			}),
		row(t, "Fill false in a `map[string]any` from true", fill, map[string]any{"a": false}, map[string]any{"a": true},
			func(m map[string]any) any { return m["a"] }),
		row(t, "Override env A, B with B, C", override,
			corev1.Container{Env: []corev1.EnvVar{{Name: "A"}, {Name: "B"}}}, corev1.Container{Env: []corev1.EnvVar{{Name: "B"}, {Name: "C"}}},
			func(c corev1.Container) any { return names(c.Env) }),
		row(t, "Override an HTTP probe with an exec one", override,
			&corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/"}}},
			&corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}, handlers),
		row(t, "Override a selector on label a with one on b", override, selector("a"), selector("b"),
			func(s *metav1.LabelSelector) any { return "`" + metav1.FormatLabelSelector(s) + "`" }),
		row(t, "Override args a with b", override, corev1.Container{Args: []string{"a"}}, corev1.Container{Args: []string{"b"}},
			func(c corev1.Container) any { return strings.Join(c.Args, ", ") }),
		row(t, "Override a plain `bool` true with false", override, true, false, func(b bool) any { return b }),
	}
	page, err := os.ReadFile("../../docs/migrating-from-mergo.md")
	check(t, err)
	if table := "|---|\n" + strings.Join(rows, "\n") + "\n\n"; !strings.Contains(strings.ReplaceAll(string(page), "\r\n", "\n"), table) {
		t.Errorf("the page's table should be:\n%s", table)
	}
}

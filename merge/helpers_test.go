package merge_test

import (
	"errors"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/equality"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/internal/testkit"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func decode[T any](t tester, text string) T {
	t.Helper()
	var v T
	must(t, yaml.UnmarshalStrict([]byte(text), &v))
	if untyped, ok := any(&v).(*map[string]any); ok { // again, for int64 as in Unstructured
		must(t, utiljson.Unmarshal(toJSON(t, v), untyped))
	}
	return v
}

func encode(t tester, v any) string {
	t.Helper()
	text, err := yaml.Marshal(v)
	must(t, err)
	return string(text)
}

// assertEqual compares as Kubernetes does: empty equals nil, and quantities and
// times go by value.
func assertEqual[T any](t tester, what string, got, want T) {
	t.Helper()
	if !equality.Semantic.DeepEqual(got, want) {
		t.Fatalf("%s differs (-want +got):\n%s", what, cmp.Diff(encode(t, want), encode(t, got)))
	}
}

func assertDisjoint(t tester, result any, inputs ...any) {
	t.Helper()
	if path := testkit.Shared(result, inputs); path != "" {
		t.Fatalf("the result shares memory with an input at %s", path)
	}
}

func assertError(t tester, err error, path, reason string) {
	t.Helper()
	var e *merge.Error
	if !errors.As(err, &e) {
		t.Fatalf("got error %v, want a *merge.Error at %q", err, path)
	}
	if e.Path != path || !strings.Contains(e.Reason, reason) {
		t.Fatalf("got error %q, want path %q and a reason with %q", err, path, reason)
	}
	assertOneLine(t, err)
}

func assertOneLine(t tester, err error) {
	t.Helper()
	if text := err.Error(); !strings.HasPrefix(text, "merge: ") || strings.ContainsAny(text, "\r\n") || len(text) > 2000 {
		t.Fatalf("the error is not one bounded line: %q", text)
	}
}

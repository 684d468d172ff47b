package merge_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/merge"
)

// To compare with the first release:
//
//	git worktree add ../release a5c8813
//	go -C examples test ./conformance/merge -run ServerAccepts -law.pairs 400 -law.release "$PWD/../release"
var lawRelease = flag.String("law.release", "", "a checkout of an earlier release, whose sound results must not change")

// startRelease returns a function that gives that release's results of Overlay and
// Patch, and none if there is no checkout.
func startRelease(t *testing.T, resource string, opts []merge.Option) func(base, layer valid) map[string]json.RawMessage {
	if *lawRelease == "" || len(opts) > 0 {
		return func(_, _ valid) map[string]json.RawMessage { return nil }
	}
	program, err := filepath.Abs("testdata/release/main.go")
	expect.NoError(t, err)
	cmd := exec.Command("go", "run", program, resource)
	cmd.Dir, cmd.Stderr = *lawRelease, os.Stderr
	in, err := cmd.StdinPipe()
	expect.NoError(t, err)
	out, err := cmd.StdoutPipe()
	expect.NoError(t, err)
	expect.NoError(t, cmd.Start())
	t.Cleanup(func() {
		expect.NoError(t, in.Close())
		expect.NoError(t, cmd.Wait())
	})
	answers := json.NewDecoder(out)
	return func(base, layer valid) (results map[string]json.RawMessage) {
		expect.NoError(t, json.NewEncoder(in).Encode([]json.RawMessage{base.doc, layer.doc}))
		expect.NoError(t, answers.Decode(&results))
		return results
	}
}

// compareWithRelease demands the same bytes, since a change rolls pods, unless the
// released result was refused or wrong.
func (s server) compareWithRelease(t *testing.T, resource string, base, layer valid, released, result any) {
	was, is := encode(t, released), encode(t, result)
	switch {
	case bytes.Equal(was, is), s.judge(t, resource, layer, released) != nil:
	case count(as[any](t, was), isCopy) > count(as[any](t, is), isCopy): // one entry overwrote several of the base's
	case count(as[any](t, layer.doc), redefinesUsed) > 0: // the release dropped the value that was used
	case bytes.Contains(was, []byte(`"apiGroup":"snapshot.storage.k8s.io","kind":"PersistentVolumeClaim"`)):
	default:
		t.Errorf("a sound result has changed\nbase:     %s\noverlay:  %s\nreleased: %s\nresult:   %s", base.doc, layer.doc, was, is)
	}
}

// count returns how many entries of all lists in value match, given those before them.
func count(value any, matches func(earlier []any, entry any) bool) (n int) {
	switch value := value.(type) {
	case map[string]any:
		for _, field := range value {
			n += count(field, matches)
		}
	case []any:
		for i, entry := range value {
			if n += count(entry, matches); matches(value[:i], entry) {
				n++
			}
		}
	}
	return n
}

func isCopy(earlier []any, entry any) bool {
	return slices.ContainsFunc(earlier, func(other any) bool { return reflect.DeepEqual(other, entry) })
}

// redefinesUsed spots a second P with a $(P) in it, or between it and the first.
func redefinesUsed(earlier []any, entry any) bool {
	variable, _ := entry.(map[string]any)
	first := slices.IndexFunc(earlier, func(other any) bool {
		fields, _ := other.(map[string]any)
		return fields["name"] == variable["name"]
	})
	return first >= 0 && strings.Contains(fmt.Sprint(earlier[first+1:], entry), fmt.Sprintf("$(%v)", variable["name"]))
}

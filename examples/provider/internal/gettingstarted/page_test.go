package gettingstarted

import (
	"encoding/json"
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

const finished = "bucket_controller.go"

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	expect.NoError(t, err)
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

// blocks returns the page's code blocks in one language.
func blocks(t *testing.T, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, "../../../../docs/getting-started.md"), -1) {
		found = append(found, match[1])
	}
	return found
}

func TestEachDiffCompilesAndTheLastGivesThisController(t *testing.T) {
	source := read(t, "testdata/scaffold.go")
	if !strings.HasSuffix(source, blocks(t, "go")[0]) {
		t.Error("the page does not start from testdata/scaffold.go")
	}
	compile(t, source)
	for _, diff := range blocks(t, "diff") {
		for hunk := range strings.SplitSeq(diff, "@@\n") {
			source = apply(t, source, hunk)
		}
		compile(t, source)
	}
	formatted, err := format.Source([]byte(source))
	expect.NoError(t, err)
	if diff := cmp.Diff(string(formatted), read(t, finished)); diff != "" {
		t.Errorf("(-the page +%s):\n%s", finished, diff)
	}
}

func apply(t *testing.T, source, hunk string) string {
	var before, after strings.Builder
	for line := range strings.Lines(hunk) {
		if line[0] != '+' {
			before.WriteString(line[1:])
		}
		if line[0] != '-' {
			after.WriteString(line[1:])
		}
	}
	if places := strings.Count(source, before.String()); places != 1 {
		t.Fatalf("this hunk fits in %d places:\n%s", places, hunk)
	}
	return strings.Replace(source, before.String(), after.String(), 1)
}

// compile builds this package with source in place of the finished controller.
func compile(t *testing.T, source string) {
	step, overlay := filepath.Join(t.TempDir(), finished), filepath.Join(t.TempDir(), "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {finished: step}})
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(step, []byte(source), 0o600))
	expect.NoError(t, os.WriteFile(overlay, replacements, 0o600))
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlay, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s\nin\n%s", err, output, source)
	}
}

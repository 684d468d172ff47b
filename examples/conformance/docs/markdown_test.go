package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	// Importing the snippets is what compiles them.
	_ "github.com/safereconcile/safereconcile/examples/callsites"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

func TestREADMESnippetsAreCompiledCode(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	compiled := squeeze(read(t, filepath.Join(root, "examples/callsites/readme.go")))
	snippets := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(read(t, filepath.Join(root, "README.md")), -1)
	if len(snippets) < 4 {
		t.Fatalf("found %d snippets, want one for each package", len(snippets))
	}
	for _, snippet := range snippets {
		if !strings.Contains(compiled, squeeze(snippet[1])) {
			t.Errorf("examples/callsites/readme.go lacks this snippet:\n%s", snippet[1])
		}
	}
}

func TestRelativeLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	checked := 0
	expect.NoError(t, filepath.WalkDir(root, func(page string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		prose := regexp.MustCompile("(?s)```.*?```|`[^`]*`").ReplaceAllString(read(t, page), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			checked++
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), match[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		return nil
	}))
	if checked == 0 {
		t.Error("found no links")
	}
}

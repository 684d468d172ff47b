package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	// Importing the snippets is what compiles them.
	_ "github.com/safereconcile/safereconcile/examples/internal/callsites"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

const root = "../../../.."

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	expect.NoError(t, err)
	return string(content)
}

func TestREADMESnippetsAreCompiledCode(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	compiled := squeeze(read(t, filepath.Join(root, "examples/internal/callsites/readme.go")))
	snippets := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(read(t, filepath.Join(root, "README.md")), -1)
	if len(snippets) < 2 {
		t.Fatalf("found %d snippets, want the controller and the tests", len(snippets))
	}
	for _, snippet := range snippets {
		if !strings.Contains(compiled, squeeze(snippet[1])) {
			t.Errorf("examples/internal/callsites/readme.go lacks this snippet:\n%s", snippet[1])
		}
	}
}

var codeBlock = regexp.MustCompile("(?s)```.*?```")

func TestRelativeLinksLeadSomewhere(t *testing.T) {
	link, codeSpan := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile("`[^`]*`")
	checked := 0
	expect.NoError(t, filepath.WalkDir(root, func(page string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(page) != ".md" {
			return err
		}
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(read(t, page), ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			checked++
			file, anchor := page, match[2]
			if match[1] != "" {
				file = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(file); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(read(t, file)), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, file, anchor)
			}
		}
		return nil
	}))
	if checked == 0 {
		t.Error("found no links")
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	heading, punctuation := regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

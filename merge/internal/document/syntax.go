package document

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

const noBreakSpace = "a no-break space stands where a plain one belongs; retype the spaces in this line"

const slashComment = "comments start with #, not with a slash; remove the // or /* comment"

var (
	// jsonStart matches a document that opens with a comment, or with a brace and a quoted key.
	jsonStart    = regexp.MustCompile(`^(?:\s|---|#.*\n)*(?:\{\s*(?:"|/[/*])|//\s|/\*\s|/[/*][^:\n]*\n\s*\{|/\*.*\*/\s*\{)`)
	commentStart = regexp.MustCompile(`(^|\s|^[-+.0-9]+|^true|^false|^null)/[/*]`)
)

// slips are what pasting brings along, and what the parser's messages do not name.
var slips = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile("^```"), "the document is inside a Markdown fence; remove the ``` lines"},
	{regexp.MustCompile(`(^|[ \t,{}\[\]"])(//[ \t]|/\*[ \t*])|^[ \t]*(//|/\*)|([}\]]|\w")(//|/\*)[^"]*$`), slashComment},
	{regexp.MustCompile(`(^[ -]*|:)\x{a0}`), noBreakSpace},
}

var parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// syntaxError relies on the parser's messages being fixed text, but for the one
// about anchors.
func syntaxError(err error, data []byte) error {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // absent means 0
	problem := parts[2]
	switch {
	case strings.HasPrefix(problem, "unknown anchor"):
		return fault.OnLine(line, "an alias names no anchor; define the anchor first, or quote a value that starts with *")
	case strings.Contains(problem, "exceeded max depth"):
		return tooDeep(line)
	}
	// Only near the parser's line, since a script in a block may hold anything.
	number := 0
	for rest := data; len(rest) > 0 && number <= line+1; {
		var text []byte
		text, rest, _ = bytes.Cut(rest, []byte("\n"))
		number++
		for _, slip := range slips {
			if number >= line-2 && slip.pattern.Match(text[:min(len(text), 200)]) {
				return fault.OnLine(number, "not valid JSON or YAML: %s", slip.remedy)
			}
		}
	}
	switch {
	case strings.Contains(problem, "<document start>"):
		return fault.OnLine(line, "text follows the end of the document, as if there were several documents; keep one, and check brackets and indentation")
	case strings.Contains(problem, "cannot start any token"), strings.Contains(problem, "tab character"):
		return fault.OnLine(line, "not valid JSON or YAML: %s; indent with spaces, and quote values that start with a symbol", problem)
	default:
		return fault.OnLine(line, "not valid JSON or YAML: %s; correct the syntax at or after this place", problem)
	}
}

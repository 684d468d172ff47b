package tree

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// The YAML parser has no limit of its own, and it reads a whole document before we see
// any of it. 4 MiB of commas would take it 700 MB. So a document's cost is estimated first.

const (
	// punctuation holds the characters that start a value or a comment.
	// Each of them makes the parser allocate at most two nodes.
	punctuation    = ",[{:?-#"
	maxPunctuation = 200_000

	// mask replaces punctuation in text. Outside text, it is either a syntax error or part of an unquoted scalar.
	mask = "`"
)

// The parser would copy the text of a %TAG directive for each use.
var tagDirective = regexp.MustCompile(`(^|[\n\r\x{85}\x{2028}\x{2029}])%TAG`)

// checkYAMLCost refuses a document that could take the parser too much time or memory.
//
// Most documents pass because they have little punctuation. But punctuation costs nothing
// in text, such as a CSV table in a string. So a document with more gets a second chance:
// the punctuation in what looks like text is masked, and the masked copy is parsed. If no
// mask ends up in an unquoted scalar, then all masks were in strings or comments, and the
// document has the structure of the copy. A wrong guess can thus refuse a document, but
// cannot let a costly one through.
func checkYAMLCost(doc string) error {
	if strings.Contains(doc, "%TAG") && tagDirective.MatchString(doc) {
		return fieldpath.Errorf("a %%TAG directive is not supported; remove it")
	}
	if yamlCost(doc) <= maxPunctuation {
		return nil
	}
	// The document is then parsed twice, so it may have only half as much structure.
	if masked := maskText(doc); yamlCost(masked) <= maxPunctuation/2 {
		if body, err := decodeYAML(masked); body == nil || !hasUnquotedMask(body) {
			return err
		}
	}
	return fieldpath.Errorf(tooLarge, maxExpansion>>20)
}

// yamlCost returns an upper bound for the parser's work, in characters of punctuation.
func yamlCost(doc string) (cost int) {
	// The parser looks at each comment again for each level of indentation that ends. No
	// document has more levels than its longest run of spaces and block indicators.
	const costPerComment, levelsPerCost = 3, 64
	var run, longestRun int
	for i := range len(doc) {
		run++
		if strings.IndexByte(" \t-?:", doc[i]) < 0 {
			run = 0
		}
		longestRun = max(longestRun, run)
		hyphen := doc[i] == '-' && i+1 < len(doc) && doc[i+1] > ' ' && doc[i+1] <= '~'
		if !hyphen && strings.IndexByte(punctuation, doc[i]) >= 0 {
			cost++
		}
	}
	return cost + strings.Count(doc, "#")*(costPerComment+longestRun/levelsPerCost)
}

// maskText masks the punctuation in what looks like a string or a comment.
func maskText(doc string) string {
	masked := []byte(doc)
	for i := 0; i < len(doc); i++ {
		end := textEnd(doc, i)
		for i+1 < end {
			if i++; strings.IndexByte(punctuation, doc[i]) >= 0 {
				masked[i] = mask[0]
			}
		}
	}
	return string(masked)
}

// textEnd returns where the comment or string ends that seems to open at doc[start].
// If none opens there, it returns start.
func textEnd(doc string, start int) int {
	opener, rest := doc[start], doc[start+1:]
	switch {
	case opener == '\n':
		header := strings.TrimRight(doc[:start], "-+123456789 \r")
		if !strings.HasSuffix(header, " |") && !strings.HasSuffix(header, " >") {
			return start
		}
		// A block string ends before the first line that is indented less than its own first line.
		firstLine := strings.TrimLeft(rest, "\r\n")
		indent := firstLine[:len(firstLine)-len(strings.TrimLeft(firstLine, " "))]
		for rest != "" && (rest[0] < ' ' || indent != "" && strings.HasPrefix(rest, indent)) {
			_, rest, _ = strings.Cut(rest, "\n")
		}
	case start > 0 && strings.IndexByte(" \t\n,:[{'", doc[start-1]) < 0:
		return start // The character is within a word.
	case opener == '#':
		_, rest, _ = strings.Cut(rest, "\n")
	case opener == '\'':
		_, rest, _ = strings.Cut(rest, "'") // An escaped quote, '', closes the string and opens another.
	case opener == '"':
		rest = rest[quotedLength(doc[start:])-1:]
	default:
		return start
	}
	return len(doc) - len(rest)
}

func hasUnquotedMask(y *yaml.Node) bool {
	return y.Style&^yaml.TaggedStyle == 0 && strings.Contains(y.Value, mask) || slices.ContainsFunc(y.Content, hasUnquotedMask)
}

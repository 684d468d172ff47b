package document

import (
	"bytes"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Limits. The API server takes at most 3 MiB, nested 10,000 deep, and stores at
// most 1.5 MiB.
const (
	MaxBytes = 8 << 20
	MaxDepth = clone.MaxDepth
	// MaxValues counts keys too.
	MaxValues = 250_000
	// What YAML aliases may add.
	MaxAliasValues = 50_000
	MaxAliasBytes  = 1 << 20

	// The YAML parser looks at each comment once for each level that ends.
	maxIndentTimesComments = 20_000_000
	// commentWeight is how many values cost the parser as much as a comment does.
	commentWeight = 4
)

func tooDeep(line int) error {
	return fault.OnLine(line, "nested deeper than the limit of %d levels; flatten the document", MaxDepth)
}

func tooManyValues(line int32) error {
	return fault.OnLine(int(line), "the document has more than the limit of %d keys and values; leave out what it does not change", MaxValues)
}

// checkYAMLCost refuses what the parser would spend too much on, since it cannot
// be stopped once it runs. It counts the punctuation that may start a value, in
// strings too, so it never finds too few.
func checkYAMLCost(data []byte) error {
	values, comments, indent, deepest, indenting := 0, 0, 0, 0, true
	inComment := false
	for i, c := range data {
		// Breaks other than \n and \r are not ASCII.
		standsAlone := i+1 == len(data) || data[i+1] <= ' ' || data[i+1] >= 0x80
		switch {
		case c == '[', c == '-' && standsAlone:
			values++
		case c == ',', c == '{', c == '?', c == ':' && (standsAlone || i > 0 && (data[i-1] == '"' || data[i-1] == '\'')):
			values += 2
		case c == '%' && indenting && indent == 0 && bytes.HasPrefix(data[i:], []byte("%TAG")):
			// The parser compares all such lines with each other, and copies one for each use.
			return fault.OnLine(1+bytes.Count(data[:i], []byte("\n")), "a %%TAG directive is not supported; remove it")
		case c == '#' && !inComment:
			values, comments, inComment = values+commentWeight, comments+1, true
		}
		switch {
		case c == '\n', c == '\r', c >= 0x80:
			indent, indenting, inComment = 0, true, false
		case indenting && (c == ' ' || c == '\t' || c == '-' || c == '?' || c == ':'):
			indent++
			deepest = max(deepest, indent)
		default:
			indenting = false
		}
	}
	if comments > maxIndentTimesComments/(deepest+1) {
		return fault.New("the document is indented too far for so many comments, past the limit of %d for their product; remove comments", maxIndentTimesComments)
	}
	if values > MaxValues {
		return fault.New("the document's punctuation and comments could make more than the limit of %d keys and values; shorten it, or write it as JSON", MaxValues)
	}
	return nil
}

// Package secret finds secret values in a text, however they were cut or quoted.
package secret

import (
	"bytes"
	"index/suffixarray"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// runBytes is the length of a run. A run is any piece of a value that is long
	// enough to be hidden by itself.
	runBytes = 8
	// A word shorter than this is hidden only where it stands alone, or the secret
	// "1" would hide a part of "401".
	minEmbeddedBytes = 6
)

// shortSecrets capture the parts of a value that may be a password too short to be
// found as a run. A part under four bytes counts only where a password is expected.
var shortSecrets = []*regexp.Regexp{
	// The whole value, a line without a key, or the rest of a line after its key.
	regexp.MustCompile(`(?m)\A\s*(.+)\s*\z|^[ \t]*([^=:\s][^=:\n]{3,})$|^[^=:\n]*[=:][ \t]*(\S.{3,})`),
	// A setting of an INI, YAML or JSON file, or of a query.
	regexp.MustCompile(`[=:][ \t]*(?:"((?:[^"\\\n]|\\.){4,})"|'([^'\n]{4,})')|(?:=|: )[ \t]*([^\s&;,"']{4,})`),
	regexp.MustCompile(`(?i)(?:pass|pwd|pin|secret|token)\w*"?[ \t]*[=:][ \t]*["']?([^\s&;,"']+)|:([^\s:/@][^\s:@]*)@`),
	// An entry of a list, the text of an XML element, a YAML alias, or Oracle's user/password@host.
	// The second group makes a key that follows a comma match nothing.
	regexp.MustCompile(`(?m)(?:[:=]\s*\[|,|^[ \t]*- )\s*["']?([^\s"',\[\]{}]{4,})(":)?|>([^\s<>]{4,})<|: [*&!](\S+)|/([^\s:/@]+)@`),
	// What a parser of URLs cuts off, and quotes as a port or a host.
	regexp.MustCompile(`[:@]([^\s:/?#@"']{4,})`),
	regexp.MustCompile(`:([^\s:/?#@]+)[/?#]\S*@`),
	regexp.MustCompile(`\A([^\s:/?#@]{3,})[:/?#@](?:[^/]|/[^/]|\z)`),
}

// keyNames matches the names of settings in a file, with the space and punctuation
// around them. A name has no digits, so that a token is not taken for one.
var keyNames = regexp.MustCompile(`(?m)(?:\n?^[ \t-]*(?:[A-Z]?[a-z][A-Za-z_.-]*|[A-Z]+_[A-Z_]+)(?::(?: +|\r?$)| += *|=\b|=")` +
	`|[{,]\s*"[A-Z]?[a-z][A-Za-z_.-]*": *)+`)

// Index finds a fixed set of secret values in any text.
type Index struct {
	// runs holds the values, with a NUL between them. No folded text has a NUL.
	runs *suffixarray.Index
	// words are shorter than a run, and are found where they appear whole.
	words sets.Set[string]
}

// NewIndex prepares the values once, so that each search is quick.
func NewIndex(values []string) *Index {
	var runs [][]byte
	words := sets.New[string]()
	for value := range withRespellings(values) {
		for _, segment := range withoutKeyNames(value) {
			plain, _ := unescape(segment)
			runs = append(runs, fold(segment), fold(plain))
		}
		for _, pattern := range shortSecrets {
			for _, match := range pattern.FindAllStringSubmatch(value, -1) {
				part := strings.TrimSpace(strings.Join(match[1:], ""))
				plain, _ := unescape(part)
				for _, word := range []string{part, plain} {
					if word != "" && len(word) < runBytes {
						words.Insert(string(fold(word)))
					}
				}
			}
		}
	}
	return &Index{suffixarray.New(bytes.Join(runs, []byte{0})), words}
}

var (
	withScheme      = regexp.MustCompile(`\A[[:alpha:]][[:alnum:]+.-]*:\S*\z`)
	userAndPassword = regexp.MustCompile(`\A[[:graph:]]+:[[:graph:]]+\z`)
)

// withRespellings adds the forms in which parsers may quote the values. net/url writes a scheme in
// lower case, and a registry client decodes the auth of a .dockerconfigjson.
func withRespellings(values []string) sets.Set[string] {
	all := sets.New(values...)
	for _, value := range values {
		if withScheme.MatchString(value) {
			all.Insert(strings.ToLower(value))
		}
		for _, word := range base64Word.FindAllString(value, -1) {
			if decoded := decodeBase64(word); userAndPassword.MatchString(decoded) {
				all.Insert(decoded)
			}
		}
	}
	return all
}

// withoutKeyNames splits a value that is a file into segments, so that no run lies
// wholly within a key's name. Every other run is still within one segment.
func withoutKeyNames(value string) (segments []string) {
	start := 0
	if strings.HasPrefix(value, "{") || strings.Contains(strings.TrimSpace(value), "\n") {
		for _, name := range keyNames.FindAllStringIndex(value, -1) {
			if name[1]-name[0] >= runBytes {
				segments = append(segments, value[start:name[0]+runBytes-1])
				start = name[1] - runBytes + 1
			}
		}
	}
	return append(segments, value[start:])
}

// find calls found for each run and each word in text.
func (x *Index) find(text string, found func(start, end int)) {
	folded := fold(text)
	for start := range len(text) - runBytes + 1 {
		if x.runs.Lookup(folded[start:start+runBytes], 1) != nil {
			found(start, start+runBytes)
		}
	}
	for start := range len(text) {
		for end := start + 1; end < min(start+runBytes, len(text)+1); end++ {
			if x.words.Has(string(folded[start:end])) && (end-start >= minEmbeddedBytes || !insideWord(text, start) && !insideWord(text, end)) {
				found(start, end)
			}
		}
	}
}

// fold replaces each control character with a space, as the text of an Event does. It
// also replaces each plus sign, since a URL's query writes a space that way.
func fold(text string) []byte {
	folded := []byte(text)
	for i, b := range folded {
		if b < ' ' || b == '+' {
			folded[i] = ' '
		}
	}
	return folded
}

var twoAlphanumerics = regexp.MustCompile(`[[:alnum:]]{2}`)

// insideWord reports whether letters or digits stand on both sides of offset.
func insideWord(text string, offset int) bool {
	return twoAlphanumerics.MatchString(text[max(offset-1, 0):min(offset+1, len(text))])
}

package lazyinit

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/safereconcile/safereconcile/internal/text"
)

const (
	redacted = "[redacted]"
	// With the fixed words, these keep an error within an Event's 1 KiB.
	maxSubjectBytes = 200
	maxCauseBytes   = 700
	// A value shorter than this is hidden only where it stands as a word, or
	// "1" would eat into "401".
	minEmbeddedBytes = 6
	// Shorter pieces of a file are its punctuation, not its secrets.
	minPieceBytes = 4
	// A long value is known by its start, since errors often cut it short.
	headBytes = 20
)

// piecePatterns find the secrets inside a value that is a whole INI, YAML or
// JSON file, or a URL.
var piecePatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?m)^[ \t]*(.*\S)`),
	regexp.MustCompile(`(?m)^[^=:\n]*[=:][ \t]*(.*\S)`),
	regexp.MustCompile(`[=:]\s*"((?:[^"\\\n]|\\.)*)"`),
	regexp.MustCompile(`[=:]\s*'([^'\n]*)'`),
	regexp.MustCompile(`(?:=|: )[ \t]*([^\s&;,"']+)`),
	regexp.MustCompile(`:([^\s:/@]+)@`),
}

// scrub returns err's text as one bounded line without the given credentials.
func scrub(err error, secrets []Credentials) string {
	message := fmt.Sprint(errorText{err})
	// Secrets are marked in the whole text, so that the cut cannot expose the
	// start of one, and overlapping ones leave no remainder.
	hidden := make([]bool, min(len(message), maxCauseBytes+1))
	for _, creds := range secrets {
		for _, value := range creds.content() {
			for _, piece := range pieces(value) {
				for _, spelling := range spellings(piece) {
					mark(hidden, message, spelling)
				}
			}
		}
	}
	// The name of a missing key is the point of that error, and holds no value.
	for _, missing := range keyErrors(err) {
		if at := strings.Index(message, missing.Error()); at >= 0 && at < len(hidden) {
			clear(hidden[at:min(len(hidden), at+len(missing.Error()))])
		}
	}

	var out strings.Builder
	for i, hide := range hidden {
		if !hide {
			out.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(redacted)
		}
	}
	if len(hidden) < len(message) {
		out.WriteString("...")
	}
	return text.OneLine(out.String(), maxCauseBytes)
}

// keyErrors finds them all, since a builder may join one for each key.
func keyErrors(err error) (found []*keyError) {
	switch err := err.(type) {
	case *keyError:
		return []*keyError{err}
	case interface{ Unwrap() error }:
		return keyErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			found = append(found, keyErrors(part)...)
		}
	}
	return found
}

// errorText has fmt call Error, since fmt survives a panic in it.
type errorText struct{ error }

func pieces(value string) []string {
	text := decodeText(value)
	found := []string{value, text, strings.TrimSpace(text)}
	for _, pattern := range piecePatterns {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			if len(match[1]) >= minPieceBytes {
				found = append(found, match[1])
			}
		}
	}
	return found
}

// spellings lists the ways in which errors commonly quote s.
func spellings(s string) []string {
	if strings.TrimSpace(s) == "" {
		return nil
	}
	quoted := strconv.Quote(s)
	inJSON, _ := json.Marshal(s) // A string always encodes.
	all := []string{
		s, quoted[1 : len(quoted)-1], string(inJSON[1 : len(inJSON)-1]),
		url.QueryEscape(s), url.PathEscape(s),
	}
	if len(s) >= minPieceBytes {
		all = append(all, base64.RawStdEncoding.EncodeToString([]byte(s)))
	}
	return all
}

func mark(hidden []bool, text, secret string) {
	head := secret[:min(len(secret), headBytes)]
	window := text[:min(len(text), len(hidden)+len(head)-1)]
	for start := 0; ; start++ {
		skip := strings.Index(window[start:], head)
		if skip < 0 {
			return
		}
		start += skip
		end := start + len(head)
		for end < min(len(hidden), start+len(secret)) && text[end] == secret[end-start] {
			end++
		}
		if len(secret) < minEmbeddedBytes && (insideWord(text, start) || insideWord(text, end)) {
			continue
		}
		for i := start; i < min(end, len(hidden)); i++ {
			hidden[i] = true
		}
	}
}

// insideWord reports whether letters or digits stand on both sides of offset.
func insideWord(text string, offset int) bool {
	isWord := func(b byte) bool { return b < 0x80 && (unicode.IsLetter(rune(b)) || unicode.IsDigit(rune(b))) }
	return offset > 0 && offset < len(text) && isWord(text[offset-1]) && isWord(text[offset])
}

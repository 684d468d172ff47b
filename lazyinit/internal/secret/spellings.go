// Package secret finds secret values in a text, however they were cut or quoted.
package secret

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// runBytes is the shortest run from the middle of a value that is hidden.
	runBytes = 8
	// Shorter pieces of a file are its punctuation, not its secrets.
	minPieceBytes = 4
)

// settingPatterns find the short secrets in a line of an INI, YAML or JSON file,
// or in a URL.
var settingPatterns = []*regexp.Regexp{
	regexp.MustCompile(`^[^=:]*[=:][ \t]*(.*)`),
	regexp.MustCompile(`(?:^|[=:])\s*"((?:[^"\\]|\\.)*)"`),
	regexp.MustCompile(`(?:^|[=:])\s*'([^']*)'`),
	regexp.MustCompile(`(?:=|: )[ \t]*([^\s&;,"']+)`),
	regexp.MustCompile(`:([^\s:/@]+)@`),
}

// Spellings holds the ways in which errors commonly quote some values.
type Spellings struct {
	runs  []string // hidden wherever runBytes of them appear
	words []string // shorter, and hidden where they appear whole
}

// Prepare does the work that depends on the values alone.
func Prepare(values []string) *Spellings {
	pieces := sets.New[string]()
	for value := range sets.New(values...) {
		pieces.Insert(value)
		if trimmed := strings.TrimSpace(value); len(trimmed) < runBytes {
			pieces.Insert(trimmed)
		}
		pieces.Insert(shortPieces(value)...)
	}
	all := sets.New[string]()
	for piece := range pieces {
		all.Insert(spell(piece)...)
	}
	s := &Spellings{}
	for spelling := range all {
		if len(spelling) >= runBytes {
			s.runs = append(s.runs, spelling)
		} else {
			s.words = append(s.words, spelling)
		}
	}
	return s
}

// shortPieces returns the lines and settings of value that are too short to be
// found as a run of it.
func shortPieces(value string) (pieces []string) {
	add := func(piece string) {
		if len(piece) >= minPieceBytes && len(piece) < runBytes {
			pieces = append(pieces, piece)
		}
	}
	for _, line := range strings.Split(value, "\n") {
		line = strings.TrimSpace(line)
		add(line)
		if !strings.ContainsAny(line, `=:"'`) {
			continue // Spares the slow patterns most lines of a certificate.
		}
		for _, pattern := range settingPatterns {
			for _, match := range pattern.FindAllStringSubmatch(line, -1) {
				add(match[1])
			}
		}
	}
	return pieces
}

func spell(s string) []string {
	if len(s) < runBytes && strings.TrimSpace(s) == "" {
		return nil
	}
	quoted := strconv.Quote(s)
	inJSON, _ := json.Marshal(s) // A string always encodes.
	all := []string{
		s, quoted[1 : len(quoted)-1], string(inJSON[1 : len(inJSON)-1]),
		url.QueryEscape(s), url.PathEscape(s),
	}
	// Base64 spells a value in three ways, by its offset in what was encoded, as
	// after the user's name in a Basic header.
	for offset := 0; offset < 3 && len(s)-offset >= minPieceBytes; offset++ {
		all = append(all, base64.RawStdEncoding.EncodeToString([]byte(s[offset:])))
	}
	return all
}

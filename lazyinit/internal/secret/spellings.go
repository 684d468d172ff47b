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

// piecePatterns find the short secrets inside a value that is a whole INI, YAML
// or JSON file, or a URL.
var piecePatterns = []*regexp.Regexp{
	regexp.MustCompile(`(?m)^[ \t]*(.*\S)`),
	regexp.MustCompile(`(?m)^[^=:\n]*[=:][ \t]*(.*\S)`),
	regexp.MustCompile(`[=:]\s*"((?:[^"\\\n]|\\.)*)"`),
	regexp.MustCompile(`[=:]\s*'([^'\n]*)'`),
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
		for _, pattern := range piecePatterns {
			for _, match := range pattern.FindAllStringSubmatch(value, -1) {
				// A longer piece is a run of the value.
				if piece := match[1]; len(piece) >= minPieceBytes && len(piece) < runBytes {
					pieces.Insert(piece)
				}
			}
		}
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

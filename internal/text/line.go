// Package text prepares text that the library did not write itself: users'
// files on the way in, and errors on the way to Events and conditions.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const ellipsis = "..."

// Flat cuts s after limit bytes and makes a space of each blank and control character.
func Flat(s string, limit int) string {
	if len(s) > limit {
		s = s[:limit] + ellipsis
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(s, "?"))
}

// OneLine is [Flat] with single spaces between words, and none around them.
func OneLine(s string, limit int) string { return strings.Join(strings.Fields(Flat(s, limit)), " ") }

// Escaped is [OneLine] for text that stands between quotes, where every byte
// counts: it escapes s as in a Go string literal, in at most limit bytes.
func Escaped(s string, limit int) string {
	out := make([]byte, 0, 272) // On the stack for the usual limits.
	fits := 0                   // The longest prefix of out that leaves room for the ellipsis.
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r >= ' ' && r <= '~' && r != '"' && r != '\\' {
			out = append(out, byte(r))
		} else {
			quoted := strconv.Quote(s[:size])
			out = append(out, quoted[1:len(quoted)-1]...)
		}
		if len(out) > limit {
			return string(out[:fits]) + ellipsis
		}
		if len(out) <= limit-len(ellipsis) {
			fits = len(out)
		}
		s = s[size:]
	}
	return string(out)
}

package text

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns data as UTF-8 without byte order marks. ok is false unless data
// is UTF-8, or UTF-16 with a byte order mark and without the replacement character.
func Decode(data []byte) (decoded []byte, ok bool) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	// The decoder writes U+FFFD for half a character, which must not pass for the user's text.
	damaged := !utf8.Valid(data) && bytes.ContainsRune(decoded, utf8.RuneError)
	return bytes.TrimLeft(decoded, "\ufeff"), err == nil && !damaged
}

package secret

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Redacted replaces each piece of text that is hidden.
const Redacted = "[redacted]"

const (
	// maxMessageBytes bounds the search. The rest of a message is dropped.
	maxMessageBytes = 32 << 10
	maxEscapeLevels = 3
	// A shorter match occurs by chance when an ordinary word is decoded as base64.
	minDecodedBytes = 3
)

var (
	base64Word       = regexp.MustCompile(`[\w+/-]{4,}=*`)
	toStandardBase64 = strings.NewReplacer("-", "+", "_", "/", "=", "")
)

// Hide returns message without the secrets. It looks for them in the message as it
// is, with its escapes undone, and in each word that may be base64. Text that
// matches harmless is known to hold no secret, and is kept.
func Hide(message string, secrets []*Index, harmless *regexp.Regexp) string {
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "..."
	}
	hidden := make([]bool, len(message))
	hide := func(start, end int) {
		for i := start; i < end; i++ {
			hidden[i] = true
		}
	}
	// Each round undoes one more level of escapes, as in a URL within a URL.
	text := message
	for range maxEscapeLevels + 1 {
		for _, x := range secrets {
			x.find(text, hide)
			x.findInBase64(text, hide)
		}
		plain, offsets := unescape(text)
		if plain == text {
			break
		}
		hideEscaped := hide
		text, hide = plain, func(start, end int) { hideEscaped(offsets[start], offsets[end]) }
	}
	for _, span := range harmless.FindAllStringIndex(message, -1) {
		clear(hidden[span[0]:span[1]])
	}

	var out []byte
	for i := range hidden {
		if !hidden[i] {
			out = append(out, message[i])
		} else if i == 0 || !hidden[i-1] {
			out = append(out, Redacted...)
		}
	}
	return string(out)
}

// findInBase64 calls found for each word that encodes a secret, as a Basic header does.
func (x *Index) findInBase64(text string, found func(start, end int)) {
	for _, word := range base64Word.FindAllStringIndex(text, -1) {
		// The encoded part may start anywhere in the word, and base64 has groups of four letters.
		for skip := range 4 {
			x.find(decodeBase64(text[word[0]+skip:word[1]]), func(start, end int) {
				if end-start >= minDecodedBytes {
					found(word[0], word[1])
				}
			})
		}
	}
}

// decodeBase64 accepts both alphabets. If it meets an error, it returns what it has decoded.
func decodeBase64(word string) string {
	decoded, _ := base64.RawStdEncoding.DecodeString(toStandardBase64.Replace(word))
	return string(decoded)
}

// unescape undoes backslash and percent escapes, and keeps one byte of each run of
// spaces and control characters. offsets says where in text each byte of the
// result starts, and where the last one ends.
func unescape(text string) (plain string, offsets []int) {
	var out []byte
	for rest := text; rest != ""; {
		decoded, tail := rest[:1], rest[1:]
		switch {
		case rest[0] == '%' && len(rest) >= 3:
			if b, err := url.PathUnescape(rest[:3]); err == nil {
				decoded, tail = b, rest[3:]
			}
		case rest[0] == '\\':
			decoded = "" // For an escape that Go does not have, such as JSON's \/.
			if r, multibyte, after, err := strconv.UnquoteChar(rest, '"'); multibyte {
				decoded, tail = string(r), after
			} else if err == nil {
				decoded, tail = string([]byte{byte(r)}), after
			}
		}
		for _, b := range []byte(decoded) {
			if b > ' ' || len(out) == 0 || out[len(out)-1] > ' ' {
				out, offsets = append(out, b), append(offsets, len(text)-len(rest))
			}
		}
		rest = tail
	}
	return string(out), append(offsets, len(text))
}

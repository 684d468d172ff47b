package secret

import (
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// Redacted stands for each stretch that was hidden.
const Redacted = "[redacted]"

// A word shorter than this is hidden only where it stands alone, or "1" would
// eat into "401".
const minEmbeddedBytes = 6

// maxEscapeBytes is the most that one byte takes in an escape, as in \u003c.
const maxEscapeBytes = 6

// Hide returns about the first limit bytes of message, without the secrets. The
// texts in keep are known to hold none. It takes time linear in the secrets' size.
func Hide(message string, limit int, secrets []*Spellings, keep []string) string {
	// Secrets are looked for past the limit, so that the cut cannot expose the
	// start of one.
	shown := min(len(message), limit+1)
	searched := message[:min(len(message), shown+runBytes*maxEscapeBytes)]
	hidden := make([]bool, len(searched))
	plain, offsets := unescape(searched)
	for _, s := range secrets {
		findRuns(searched, s.runs, func(at int) { mark(hidden[at : at+runBytes]) })
		if plain != searched {
			findRuns(plain, s.runs, func(at int) { mark(hidden[offsets[at][0]:offsets[at+runBytes-1][1]]) })
		}
		for _, word := range s.words {
			markWord(hidden, searched, word)
		}
	}
	for _, harmless := range keep {
		if at := strings.Index(message, harmless); at >= 0 && at < len(hidden) {
			clear(hidden[at:min(len(hidden), at+len(harmless))])
		}
	}

	var out strings.Builder
	for i, hide := range hidden[:shown] {
		if !hide {
			out.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(Redacted)
		}
	}
	if shown < len(message) {
		out.WriteString("...")
	}
	return out.String()
}

// unescape undoes backslash and percent escapes, and says for each byte where it
// starts and ends in message. Encoders differ in what they escape, and a cut
// inside a character changes how its bytes are quoted.
func unescape(message string) (plain string, offsets [][2]int) {
	out := make([]byte, 0, len(message))
	offsets = make([][2]int, 0, len(message))
	for at := 0; at < len(message); {
		decoded, size := message[at:at+1], 1
		switch rest := message[at:]; rest[0] {
		case '%':
			if b, err := url.PathUnescape(rest[:min(3, len(rest))]); err == nil {
				decoded, size = b, 3
			}
		case '\\':
			if r, multibyte, tail, err := strconv.UnquoteChar(rest, '"'); err == nil {
				decoded, size = string([]byte{byte(r)}), len(rest)-len(tail)
				if multibyte {
					decoded = string(r)
				}
			}
		}
		for i := range len(decoded) {
			out, offsets = append(out, decoded[i]), append(offsets, [2]int{at, at + size})
		}
		at += size
	}
	return string(out), offsets
}

// findRuns indexes the message, which is short, and passes over the secrets once.
// An index of a large secret would take many times its memory.
func findRuns(message string, secrets []string, found func(at int)) {
	starts := map[string][]int{}
	var openings [1 << 16]bool // spares most of the lookups
	for at := 0; at+runBytes <= len(message); at++ {
		run := message[at : at+runBytes]
		starts[run], openings[uint16(run[0])<<8|uint16(run[1])] = append(starts[run], at), true
	}
	for _, secret := range secrets {
		opening := uint16(secret[0])
		for i, next := range []byte(secret[1 : len(secret)-runBytes+2]) {
			if opening = opening<<8 | uint16(next); !openings[opening] {
				continue
			}
			run := secret[i : i+runBytes]
			for _, at := range starts[run] {
				found(at)
			}
			delete(starts, run)
		}
	}
}

func markWord(hidden []bool, message, word string) {
	for start := 0; ; start++ {
		skip := strings.Index(message[start:], word)
		if skip < 0 {
			return
		}
		start += skip
		end := start + len(word)
		if len(word) >= minEmbeddedBytes || !insideWord(message, start) && !insideWord(message, end) {
			mark(hidden[start:end])
		}
	}
}

func mark(hidden []bool) {
	for i := range hidden {
		hidden[i] = true
	}
}

// insideWord reports whether letters or digits stand on both sides of offset.
func insideWord(message string, offset int) bool {
	isWord := func(b byte) bool { return b < 0x80 && (unicode.IsLetter(rune(b)) || unicode.IsDigit(rune(b))) }
	return offset > 0 && offset < len(message) && isWord(message[offset-1]) && isWord(message[offset])
}

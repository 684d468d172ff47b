package safe

import (
	"reflect"
	"strconv"
	"unicode/utf8"
)

// Byte limits for the parts of the error line. With the fixed words they add up
// to less than the 1,024 bytes of an Event's note.
const (
	maxName     = 140
	maxMessage  = 256
	maxEarlier  = 160
	maxFunction = 120
	maxFile     = 60
)

// describe quotes a string or an error, and gives only the type of the rest.
func describe(value any, limit int) string {
	switch v := value.(type) {
	case string:
		return quote(v, limit)
	case error:
		var text string
		if completes(func() { text = v.Error() }) {
			return quote(text, limit)
		}
		return oneLine("error of type "+reflect.TypeOf(v).String()+" whose Error method panics", limit)
	default:
		return oneLine("value of type "+reflect.TypeOf(v).String(), limit)
	}
}

// completes calls fn and reports whether it returned rather than panicked.
func completes(fn func()) (ok bool) {
	defer func() { _ = recover() }()
	fn()
	return true
}

func quote(s string, limit int) string { return `"` + oneLine(s, limit) + `"` }

// oneLine escapes s as in a Go string literal and cuts it to limit bytes.
func oneLine(s string, limit int) string {
	const ellipsis = "..."
	out := make([]byte, 0, maxMessage+16)
	fits := 0 // the longest prefix of out that leaves room for the ellipsis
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

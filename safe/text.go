package safe

import (
	"reflect"

	"github.com/safereconcile/safereconcile/internal/text"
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
		var message string
		if completes(func() { message = v.Error() }) {
			return quote(message, limit)
		}
		return text.Escaped("error of type "+reflect.TypeOf(v).String()+" whose Error method panics", limit)
	default:
		return text.Escaped("value of type "+reflect.TypeOf(v).String(), limit)
	}
}

// completes calls fn and reports whether it returned rather than panicked.
func completes(fn func()) (ok bool) {
	defer func() { _ = recover() }()
	fn()
	return true
}

func quote(s string, limit int) string { return `"` + text.Escaped(s, limit) + `"` }

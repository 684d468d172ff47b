package safe

import (
	"fmt"

	"github.com/safereconcile/safereconcile/internal/text"
)

// Byte limits for the parts of the error line. With the fixed words they add up
// to less than the 1,024 bytes of an Event's note.
const (
	maxName     = 120
	maxMessage  = 256
	maxEarlier  = 120
	maxFunction = 90
	maxFile     = 40
)

// describe quotes a string or an error, and gives only the type of the rest.
func describe(value any, limit int) string {
	message, quotable := value.(string)
	format := "value of type %T"
	if err, ok := value.(error); ok {
		format = "error of type %T whose Error method panics"
		quotable = completes(func() { message = err.Error() })
	}
	if quotable {
		return `"` + text.Escaped(message, limit) + `"`
	}
	return text.Escaped(fmt.Sprintf(format, value), limit)
}

// completes calls fn and reports whether it returned rather than panicked.
func completes(fn func()) (ok bool) {
	defer func() { _ = recover() }()
	fn()
	return true
}

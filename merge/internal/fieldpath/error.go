package fieldpath

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/internal/text"
)

const maxReasonBytes = 400

// Error is a problem at one place in a value or a document.
type Error struct {
	Path   Path
	Line   int    // in the document, or 0
	Reason string // what is wrong and what to do
}

// Errorf returns an *Error with an empty path.
func Errorf(format string, args ...any) error { return OnLine(0, format, args...) }

// OnLine is Errorf for a problem in a document.
func OnLine(line int, format string, args ...any) error {
	return &Error{Reason: text.Flat(fmt.Sprintf(format, args...), maxReasonBytes), Line: line}
}

// AsError returns the *Error in err, or else a new one with the text of err.
func AsError(err error) *Error {
	e := &Error{}
	if !errors.As(err, &e) {
		e.Reason = err.Error()
	}
	return e
}

// In puts steps in front of the path of err. It returns nil if err is nil.
func In(err error, steps ...Step) error {
	if err == nil {
		return nil
	}
	// The steps that would not be printed are dropped, so that a deep error stays cheap.
	e := AsError(err)
	e.Path = slices.Concat(steps, e.Path[:min(len(e.Path), maxSteps)])
	return e
}

// InField is In for one field.
func InField(err error, name string) error { return In(err, Field(name)) }

// Error has no package prefix. The exported packages add theirs.
func (e *Error) Error() string { return Format(e.Path.String(), e.Line, e.Reason) }

// Format joins the parts of an error into one line.
func Format(path string, line int, reason string) string {
	switch {
	case path != "" && line > 0:
		return fmt.Sprintf("%s (line %d): %s", path, line, reason)
	case path != "":
		return path + ": " + reason
	case line > 0:
		return fmt.Sprintf("line %d: %s", line, reason)
	}
	return reason
}

// Recover turns a panic into *err. Defer it before calling a method of a user's type.
// The error leaves out the panic's value, which may quote a secret.
func Recover(err *error, owner fmt.Stringer, method string) {
	if r := recover(); r != nil {
		*err = Errorf("the %s method of %s panicked with a %T; fix that method", method, owner, r)
	}
}

// Suggest returns the remedy for a name that is not among the known ones.
func Suggest(name string, known []string) string {
	const maxListed = 8
	if nearest := Nearest(name, known); nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) == 0 || len(known) > maxListed {
		return "check its spelling and where it stands"
	}
	return "use one of " + strings.Join(known, ", ")
}

// Nearest returns the known name that name is most likely a misspelling of, or "".
func Nearest(name string, known []string) (nearest string) {
	best := len(name)/3 + 2
	for _, candidate := range known {
		if max(len(name)-len(candidate), len(candidate)-len(name)) >= min(best, len(candidate)) {
			continue
		}
		if d := editDistance(strings.ToLower(name), strings.ToLower(candidate)); d < min(best, len(candidate)) {
			best, nearest = d, candidate
		}
	}
	return nearest
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal, row[j+1] = row[j+1], min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

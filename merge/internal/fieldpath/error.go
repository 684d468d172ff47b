package fieldpath

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/internal/text"
)

const maxReasonBytes = 400

// Error is a problem at one place in a value or a document. It collects its path
// while the stack unwinds, so a merge that succeeds pays nothing for paths.
type Error struct {
	Reason string // what is wrong and what to do
	Line   int    // in the document, or 0
	steps  Path   // innermost first
}

// Errorf returns an *Error with an empty path.
func Errorf(format string, args ...any) error { return OnLine(0, format, args...) }

// OnLine is Errorf for a problem in a document.
func OnLine(line int, format string, args ...any) error {
	return &Error{Reason: text.Flat(fmt.Sprintf(format, args...), maxReasonBytes), Line: line}
}

// AsError returns the *Error in err, or makes one of its text.
func AsError(err error) *Error {
	e := &Error{}
	if !errors.As(err, &e) {
		e.Reason = err.Error()
	}
	return e
}

// In records that err arose below the steps. It returns nil if err is nil.
func In(err error, steps ...Step) error {
	if err == nil {
		return nil
	}
	e := AsError(err)
	for _, step := range slices.Backward(steps) {
		e.steps = append(e.steps, step)
	}
	return e
}

// InField is In for one field.
func InField(err error, name string) error { return In(err, Field(name)) }

// Path returns where the problem is.
func (e *Error) Path() string {
	path := slices.Clone(e.steps)
	slices.Reverse(path)
	return path.String()
}

// Error has no package prefix. The exported packages add theirs.
func (e *Error) Error() string { return Format(e.Path(), e.Line, e.Reason) }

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

// Recover is deferred around a method of the caller's type, and turns a panic into
// *err. It leaves out the panic's value, which may quote a secret.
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

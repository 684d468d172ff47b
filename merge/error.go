package merge

import "github.com/safereconcile/safereconcile/merge/internal/fault"

// Error is the type of every error from this package, returned as *Error. Its
// text is one bounded line that names fields and map keys but quotes no value,
// so it is fit for an Event or a condition. Trying again will not help.
type Error struct {
	// Path is where the problem is, like spec.containers[0].image. It is empty
	// for the input as a whole.
	Path string
	// Line is the line of a patch document, from 1, or 0 if there is none.
	Line int
	// Reason says what is wrong and what to do. Its wording may change.
	Reason string
}

// Error returns "merge: path (line n): reason".
func (e *Error) Error() string { return "merge: " + fault.Format(e.Path, e.Line, e.Reason) }

func publish(err error) *Error {
	e := fault.From(err)
	return &Error{Path: e.Path(), Line: e.Line, Reason: e.Reason}
}

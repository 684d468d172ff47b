// Package fault builds errors that collect their field path while the stack
// unwinds, so that a merge that succeeds pays nothing for paths.
package fault

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

const (
	maxNameRunes = 80
	maxTextRunes = 400
	maxSteps     = 32
)

// Error is a problem at one place in a value or a document.
type Error struct {
	Reason string // what is wrong and what to do
	Line   int    // in the document, or 0

	steps []string // innermost first
}

// New returns an *Error with an empty path.
func New(format string, args ...any) error { return OnLine(0, format, args...) }

// OnLine is New for a problem in a document.
func OnLine(line int, format string, args ...any) error {
	return &Error{Reason: shorten(fmt.Sprintf(format, args...), maxTextRunes), Line: line}
}

// From returns the *Error in err, or makes one of its text.
func From(err error) *Error {
	var e *Error
	if errors.As(err, &e) {
		return e
	}
	return &Error{Reason: err.Error()}
}

// InField records that err arose under a field or map key. An empty name,
// which stands for an inlined struct, adds nothing.
func InField(err error, name string) error {
	if name == "" {
		return err
	}
	return within(err, Step(name))
}

// Step returns the part of a path that a field or a map key is.
func Step(name string) string {
	if strings.ContainsFunc(name, needsQuotes) {
		return "[" + strconv.Quote(shorten(name, maxNameRunes)) + "]"
	}
	return "." + shorten(name, maxNameRunes)
}

// Entry returns the part of a path that names a list's entry by a field.
func Entry(field, value string) string {
	return "[" + field + "=" + text.Escaped(value, maxNameRunes) + "]"
}

// Shorten bounds a path.
func Shorten(path string) string { return shorten(path, maxTextRunes) }

// InIndex records that err arose in a list's entry.
func InIndex(err error, i int) error { return within(err, "["+strconv.Itoa(i)+"]") }

// InEntries records that err concerns all entries of a list.
func InEntries(err error) error { return within(err, "[]") }

func within(err error, step string) error {
	e := From(err)
	e.steps = append(e.steps, step)
	return e
}

func needsQuotes(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-$/*", r)
}

func shorten(s string, limit int) string {
	for i := range s {
		if limit--; limit < 0 {
			return s[:i] + "..."
		}
	}
	return s
}

// Path reads like spec.containers[0].image, and is cut short when very long.
func (e *Error) Path() string {
	var b strings.Builder
	for i, step := range slices.Backward(e.steps) {
		if len(e.steps)-i > maxSteps {
			b.WriteString("...")
			break
		}
		b.WriteString(step)
	}
	return Shorten(strings.TrimPrefix(b.String(), "."))
}

// Error has no package prefix; the exported packages add theirs.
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

// Contain runs a method of the caller's type and turns a panic into an error.
// The panic's value is left out, because it may quote a secret.
func Contain(owner fmt.Stringer, method string, call func()) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = New("the %s method of %s panicked with a %T; fix that method", method, owner, r)
		}
	}()
	call()
	return nil
}

// As gives the error as a *fieldpath.Error.
func (e *Error) As(target any) bool {
	converted, ok := target.(**fieldpath.Error)
	if ok {
		path, _ := fieldpath.Parse(e.Path())
		*converted = fieldpath.AsError(fieldpath.In(fieldpath.Errorf("%s", e.Reason), path...))
	}
	return ok
}

package merge

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// Error is the type of every error from this package, returned as *Error. Its text
// is one line of bounded length. It names fields and map keys but quotes no value,
// so you can put it in an Event or a condition. A retry gives the same error.
type Error struct {
	// Path is where the problem is, like spec.containers[0].image. It is empty
	// for the input as a whole.
	Path string
	// Line is the line of a patch document, from 1, or 0 if there is none.
	Line int
	// Reason says what is wrong and what to do. Its wording may change.
	Reason string
	// Layer says which of several overlays caused the error, from 1. With one overlay, it is 0.
	Layer int
	// Locked says that the layer changed a field that [WithLocked] names. Path is then the
	// first such field, with list entries named by key, like containers[name=app].image.
	// [FieldErrors] lists all such fields.
	Locked bool

	next *Error // another locked field that the layer changed
}

// Error returns "merge: path (line n): reason", with the layer if there are several.
func (e *Error) Error() string {
	text := "merge: " + e.layer() + fieldpath.Format(e.Path, e.Line, e.Reason)
	more := 0
	for next := e.next; next != nil; next = next.next {
		more++
	}
	if more > 0 {
		text += fmt.Sprintf(" (and %d more, starting with %s)", more, e.next.Path)
	}
	return text
}

func (e *Error) layer() string {
	if e.Layer == 0 {
		return ""
	}
	return fmt.Sprintf("layer %d: ", e.Layer)
}

// FieldErrors turns an error from this package into the list that a validating
// webhook returns, with paths under root, which may be nil. Each locked field is
// Forbidden, any other problem is Invalid, and an error from elsewhere is internal.
// A nil error gives an empty list.
func FieldErrors(err error, root *field.Path) field.ErrorList {
	var list field.ErrorList
	var e *Error
	if err != nil && !errors.As(err, &e) {
		list = append(list, field.InternalError(root, err))
	}
	for ; e != nil; e = e.next {
		path, detail := root, e.layer()+fieldpath.Format("", e.Line, e.Reason)
		if strings.HasPrefix(e.Path, "[") && root != nil {
			path = field.NewPath(root.String() + e.Path)
		} else if e.Path != "" || root == nil {
			path = root.Child(e.Path)
		}
		if e.Locked {
			list = append(list, field.Forbidden(path, detail))
		} else {
			list = append(list, field.Invalid(path, field.OmitValueType{}, detail))
		}
	}
	return list
}

// publish converts an internal error.
func publish(err error) *Error {
	if public := (*Error)(nil); errors.As(err, &public) {
		return public
	}
	e := fieldpath.AsError(err)
	return &Error{Path: e.Path.String(), Line: e.Line, Reason: e.Reason}
}

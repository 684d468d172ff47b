package children

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/text"
)

// ErrNameTaken means that a desired object exists and that the owner may not change it.
// Either another owner controls the object, or it has no controller and this Set did
// not write it. Look for it in the error of [Set.Sync] with errors.Is.
var ErrNameTaken = errors.New("the name is taken")

// maxErrorBytes keeps an error within what an Event or a condition holds.
const maxErrorBytes = 4000

// syncError prints the joined errors of one call on one line.
type syncError struct{ joined error }

func (e syncError) Unwrap() error { return e.joined }

func (e syncError) Error() string {
	return "children: " + text.OneLine(strings.ReplaceAll(e.joined.Error(), "\n", "; "), maxErrorBytes)
}

// join returns nil if all failures are nil.
func join(failures ...error) error {
	if joined := errors.Join(failures...); joined != nil {
		return syncError{joined}
	}
	return nil
}

// describe says what was being done when err arose. It returns nil if err is nil.
func describe(action string, err error) error {
	if err == nil {
		return nil
	}
	if apierrors.IsNotFound(err) {
		// client.IgnoreNotFound would take a missing namespace for success.
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s: %w", action, err)
}

func (c child) describe(err error) error {
	return describe(c.kind.Kind+" "+strings.TrimPrefix(objects.Key(c).String(), "/"), err)
}

// quotedValue matches the start of a message like `Invalid value: "a": must be b`.
// The value is a string in quotes, an object or a list, or a bare word.
var quotedValue = regexp.MustCompile(`^((?:Invalid|Unsupported|Duplicate) value): (?:"(?:\\.|[^"\\])*"|(?:.*[}\]])?[^:]*)`)

// withoutValues removes the values that the server quotes when it finds an object
// invalid. For an immutable pod template, the server quotes the whole template.
func withoutValues(err error) error {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) || !apierrors.IsInvalid(err) || refusal.ErrStatus.Details == nil {
		return err
	}
	status := refusal.Status()
	var reasons []string
	for _, cause := range status.Details.Causes {
		message, _, _ := strings.Cut(cause.Message, "\n") // A diff may follow.
		message = quotedValue.ReplaceAllString(message, "$1")
		if cause.Field != "" && cause.Field != "<nil>" { // A rule for the whole object names no field.
			message = cause.Field + ": " + message
		}
		reasons = slices.Compact(append(reasons, message))
		status.Message = strings.Join(reasons, ", ")
	}
	return &apierrors.StatusError{ErrStatus: status}
}

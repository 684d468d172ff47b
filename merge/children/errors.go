package children

import (
	"errors"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/text"
)

// ErrNameTaken is found by errors.Is in the error of [Set.Sync] if a desired object
// exists and is not the owner's to change. Another owner controls it, or it has no
// controller and this Set did not write it.
var ErrNameTaken = errors.New("the name is taken")

// The limits keep an error within what an Event or a condition holds.
const (
	maxActionBytes = 400
	maxErrorBytes  = 4000
)

// failures is the error of one call.
type failures []error

func (f failures) Unwrap() []error { return f }

func (f failures) Error() string {
	texts := make([]string, len(f))
	for i, err := range f {
		texts[i] = err.Error()
	}
	return "children: " + text.OneLine(strings.Join(texts, "; "), maxErrorBytes)
}

// failure says what was being done when cause arose.
type failure struct {
	action string
	cause  error
}

func (c child) failure(cause error) error {
	if apierrors.IsNotFound(cause) {
		// A missing namespace is no success, as client.IgnoreNotFound would have it.
		cause = errors.New(cause.Error())
	}
	return failure{c.kind.Kind + " " + strings.TrimPrefix(objects.Key(c).String(), "/"), cause}
}

func (f failure) Unwrap() error { return f.cause }

// Error leaves out the values that the server quotes when it finds an object
// invalid. For an immutable pod template, that is the whole template.
func (f failure) Error() string {
	reason := f.cause.Error()
	//nolint:errorlint // A wrapped status has been through this method.
	if status, ok := f.cause.(*apierrors.StatusError); ok && apierrors.IsInvalid(status) && status.ErrStatus.Details != nil {
		var reasons []string
		for _, cause := range status.ErrStatus.Details.Causes {
			reasons = append(reasons, cause.Field+": "+withoutValue(cause))
			reason = strings.Join(reasons, ", ")
		}
	}
	return text.OneLine(f.action, maxActionBytes) + ": " + reason
}

// withoutValue cuts the value out of a message like `Invalid value: "a": must be b`.
func withoutValue(cause metav1.StatusCause) string {
	message, _, _ := strings.Cut(cause.Message, "\n") // A diff may follow.
	kind, rest, _ := strings.Cut(message, ": ")
	if !strings.HasSuffix(kind, " value") || cause.Type == metav1.CauseTypeFieldValueRequired {
		return message
	}
	if quoted, err := strconv.QuotedPrefix(rest); err == nil {
		return kind + rest[len(quoted):]
	}
	rest = rest[strings.LastIndexAny(rest, "}]")+1:] // the end of an object or a list
	if _, detail, ok := strings.Cut(rest, ": "); ok {
		return kind + ": " + detail
	}
	return kind
}

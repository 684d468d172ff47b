package finalizer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/apistatus"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/safe"
)

// These errors end a pass early, and never reach the user. They are compared with ==,
// since a step's error may have an Is method that matches anything.
var (
	// errFinished means that the object is deleted, replaced or no longer ours to act on.
	errFinished      = backend.ErrFinished
	errStale         = errors.New("the API server has a newer copy of the object")
	errSkipped       = errors.New("cleanup is skipped")
	errNotApplicable = errors.New("the step does not apply")
)

// A wait ends a pass with a Result that is not a failure.
type wait struct{ Result }

func (w *wait) Error() string             { return w.Message }
func (w *wait) RetryAfter() time.Duration { return w.RequeueAfter }
func (w *wait) ConditionReason() string   { return string(w.Reason) }

func waitFor(reason Reason, requeueAfter time.Duration, format string, args ...any) *wait {
	return &wait{Result{Reason: reason, RequeueAfter: requeueAfter, Message: oneLine(fmt.Sprintf(format, args...))}}
}

// waitSilently returns a wait that has no reason, and so is not shown to the object's owner.
func waitSilently(delay time.Duration) error { return &wait{Result{RequeueAfter: delay}} }

// A failure is any error that is returned to the user, other than a misuse.
//
// It has no Unwrap method. If it had, a cause that is a 404 would satisfy
// apierrors.IsNotFound, and client.IgnoreNotFound would make it a success.
type failure struct {
	finalizer string
	kind      string // It is empty if the object has no kind set.
	object    ref
	step      string
	cause     error
}

func (e *failure) Error() string {
	// Sprint recovers if the Error method panics, as that of a nil pointer may.
	cause := oneLine(fmt.Sprint(e.cause))
	object := strings.TrimSpace(e.kind + " " + e.object.String())
	if e.step == "" {
		return fmt.Sprintf("finalizer: %s on %s: %s; retry", e.finalizer, object, cause)
	}
	return fmt.Sprintf("finalizer: %s on %s: step %q: %s; the finalizer stays until a retry succeeds",
		e.finalizer, object, e.step, cause)
}

func (e *failure) Is(target error) bool { return errors.Is(e.cause, target) }

func (e *failure) As(target any) bool { return apistatus.AsExceptStatus(e.cause, target) }

func misuse(err error) error { return fmt.Errorf("finalizer: %w", err) }

func checkObject[T Object](obj T) error {
	switch {
	case nilness.IsNil(obj):
		return errors.New("obj is nil")
	case obj.GetName() == "":
		return errors.New("obj has no name: pass one that was read from the API server or a cache")
	}
	return nil
}

// maxText bounds text from other code, which ends up in Events and conditions.
const maxText = 512

func oneLine(s string) string { return text.Flat(s, maxText) }

// contain turns a panic in fn, which may call the user's code, into an error.
func contain(ctx context.Context, object ref, fn func(context.Context) error) error {
	return safe.Do(ctx, fn, safe.WithKey(object.key.Namespace, object.key.Name))
}

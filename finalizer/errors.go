package finalizer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
	"github.com/safereconcile/safereconcile/internal/apistatus"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/safe"
)

// These end a pass early and never reach the user. They are compared with ==,
// since a step's error may have an Is method that matches anything.
var (
	// errFinished means that the object is gone, replaced or no longer ours to act on.
	errFinished      = patch.ErrFinished
	errSkipped       = errors.New("cleanup is skipped")
	errNotApplicable = errors.New("the step does not apply")
)

// wait ends a pass with a Result that is no failure.
type wait struct{ Result }

func (w *wait) Error() string             { return w.Message }
func (w *wait) RetryAfter() time.Duration { return w.RequeueAfter }
func (w *wait) ConditionReason() string   { return string(w.Reason) }

func isFinished(err error) bool { return err == errFinished }

// failure is every error that is not a misuse.
//
// It has no Unwrap method. If it had, a cause that is a 404 would satisfy
// apierrors.IsNotFound, and client.IgnoreNotFound would make it a success.
type failure struct {
	finalizer string
	kind      string // Empty if the object does not say.
	object    ref
	step      string
	cause     error
}

func (e *failure) Error() string {
	// Sprint survives an Error method that panics, as a nil pointer's may.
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

// maxText bounds foreign text, which ends up in Events and conditions.
const maxText = 512

func oneLine(s string) string { return text.Flat(s, maxText) }

// contain turns a panic in fn, which may call users' code, into an error.
func contain(ctx context.Context, object ref, fn func(context.Context) error) error {
	return safe.Do(ctx, fn, safe.WithKey(object.key.Namespace, object.key.Name))
}

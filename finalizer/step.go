package finalizer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/internal/objects"
)

type step[T Object] struct {
	name string
	// begin does this package's part of the step, and returns the user's, if it has one.
	begin func(context.Context, *pass[T]) (userFunc[T], error)
	// forChildren marks the step of WaitForChildren.
	forChildren bool
	// waitsFor is the annotation of the relation whose children the step waits for.
	waitsFor string
}

type userFunc[T Object] func(context.Context, T) error

// Step adds a cleanup step. Its name appears in errors, results and events,
// and is not stored on the object.
//
// run gets a copy of the object as the API server has it just before the step. So
// later steps see a change to it only if it was written to the server.
//
// run must be idempotent: every reconcile starts again at the first step, so it has
// to succeed when its work, or that of a later step, is done or was never needed.
// An error or a panic ends the reconcile and keeps the finalizer; so does [NotYet],
// without an error.
func Step[T Object](name string, run func(context.Context, T) error) Option[T] {
	return StepIf(name, func(T) bool { return true }, run)
}

// StepIf adds a [Step] that is only for the objects for which applies returns
// true, such as those whose deletion policy is not Retain. For the others it is
// passed over, and observers get [StepSkipped]. The remaining steps, the wait for
// children and the holds are not affected, as they would be by [WithSkip].
//
// applies gets the object as the API server has it just before the step, so the
// policy can still be changed while the object is being deleted.
func StepIf[T Object](name string, applies func(T) bool, run func(context.Context, T) error) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if applies == nil || run == nil {
			return fmt.Errorf("step %q has a nil function", name)
		}
		return f.addStep(step[T]{name: name, begin: func(ctx context.Context, p *pass[T]) (userFunc[T], error) {
			if err := p.ensureLive(ctx); err != nil {
				return nil, err
			}
			if !applies(objects.Copy(p.obj)) {
				return nil, errNotApplicable
			}
			return run, nil
		}})
	}}
}

const maxStepName = 100

func (f *Finalizer[T]) addStep(s step[T]) error {
	switch {
	case s.name == "" || len(s.name) > maxStepName || s.name != oneLine(s.name):
		return fmt.Errorf("step name %q must be one line of 1 to %d bytes", oneLine(s.name), maxStepName)
	case f.hasStep(s.name):
		return fmt.Errorf("step %q is given twice", s.name)
	}
	f.steps = append(f.steps, s)
	return nil
}

func (f *Finalizer[T]) hasStep(name string) bool {
	return slices.ContainsFunc(f.steps, func(s step[T]) bool { return s.name == name })
}

// NotYet is what a step, or the provision function of package ctrlruntime, returns
// while its work is under way. Later steps do not run, and Reconcile returns no error
// and a [Result] that carries the message and the delay. A delay that is not
// positive means one second.
//
// Any other error that has these methods, as those of package lazyinit do, counts
// as such a wait if its delay is positive:
//
//	RetryAfter() time.Duration
//	ConditionReason() string // The Reason, in CamelCase.
//
// A wait may be wrapped. Joined with a failure, it counts as a failure.
func NotYet(message string, requeueAfter time.Duration) error {
	if requeueAfter <= 0 {
		requeueAfter = recheckInterval
	}
	return &wait{Result{Reason: StepWaiting, Message: oneLine(message), RequeueAfter: requeueAfter}}
}

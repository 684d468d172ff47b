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
	run  func(context.Context, *pass[T]) error
}

// Step adds a cleanup step. Its name appears in errors, results and events.
// The name is not stored on the object.
//
// run gets a copy of the object, read from the API server just before the step. Later
// steps see a change to that copy only if run has written it to the server.
//
// run must be idempotent, since every reconcile starts again at the first step. It has
// to succeed if its work is done, a later step's work is done, or there never was any.
// An error or a panic ends the reconcile and keeps the finalizer. [NotYet] does the
// same without an error.
func Step[T Object](name string, run func(context.Context, T) error) Option[T] {
	return StepIf(name, func(T) bool { return true }, run)
}

// StepIf adds a [Step] that runs only for the objects for which applies returns
// true, such as those whose deletion policy is not Retain. For other objects the step
// is skipped, and observers get [StepSkipped]. Unlike [WithSkip], this does not affect
// the other steps, the wait for children or the holds.
//
// applies gets the object as the API server has it just before the step, so the
// policy can still be changed while the object is being deleted.
func StepIf[T Object](name string, applies func(T) bool, run func(context.Context, T) error) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if applies == nil || run == nil {
			return fmt.Errorf("step %q has a nil function", name)
		}
		return f.addStep(name, func(ctx context.Context, p *pass[T]) error {
			if err := p.ensureLive(ctx); err != nil {
				return err
			}
			if !applies(objects.Copy(p.obj)) {
				return errNotApplicable
			}
			return p.callUser(ctx, run)
		})
	}}
}

const maxStepName = 100

func (f *Finalizer[T]) addStep(name string, run func(context.Context, *pass[T]) error) error {
	switch {
	case name == "" || len(name) > maxStepName || name != oneLine(name):
		return fmt.Errorf("step name %q must be one line of 1 to %d bytes", oneLine(name), maxStepName)
	case f.hasStep(name):
		return fmt.Errorf("step %q is given twice", name)
	}
	f.steps = append(f.steps, step[T]{name, run})
	return nil
}

func (f *Finalizer[T]) hasStep(name string) bool {
	return slices.ContainsFunc(f.steps, func(s step[T]) bool { return s.name == name })
}

// NotYet is what a step, or the provision function of package ctrlruntime, returns
// while its work is in progress. Later steps do not run. Reconcile returns no error,
// and a [Result] with the message and the delay. A delay that is not positive means
// one second.
//
// For example, the first step for a Pod can wait until its containers have stopped. A
// parent that waits for Pods needs no such step, since it waits until they are removed.
//
//	finalizer.Step("wait-for-containers", func(_ context.Context, pod *corev1.Pod) error {
//		if pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
//			return nil
//		}
//		return finalizer.NotYet("the containers are stopping", 5*time.Second)
//	})
//
// Any other error is treated the same way if it has these methods and its delay is
// positive. The errors of package lazyinit have them.
//
//	RetryAfter() time.Duration
//	ConditionReason() string // The Reason, in CamelCase.
//
// A wait may be wrapped. A wait that is joined with another error is a failure.
func NotYet(message string, requeueAfter time.Duration) error {
	if requeueAfter <= 0 {
		requeueAfter = recheckInterval
	}
	return waitFor(StepWaiting, requeueAfter, "%s", message)
}

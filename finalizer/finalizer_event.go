package finalizer

import (
	"context"
	"slices"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/safe"
)

// An Event is what an observer is told. Finalizer, Step and Reason have few
// distinct values and suit metric labels.
type Event[T Object] struct {
	Finalizer string
	Step      string // Empty outside a step.
	Reason    Reason
	// Object is the observer's own copy of the newest state seen.
	Object T
	// Result and Err are what Reconcile is about to return if the object is
	// stuck, and otherwise zero.
	Result Result
	Err    error
}

func (f *Finalizer[T]) observe(ctx context.Context, obj T, event Event[T]) {
	event.Finalizer = f.names.current
	blockers := event.Result.Blockers
	for _, observer := range f.observers {
		event.Object, event.Result.Blockers = objects.Copy(obj), slices.Clone(blockers)
		// safe logs a panic, and an observer has no say in the result.
		_ = safe.Do(ctx, func(ctx context.Context) error {
			observer(ctx, event)
			return nil
		}, safe.WithOperation("finalizer observer"))
	}
}

package finalizer

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// An Option is a step or a setting for [New]. Steps run in the order given.
// The position of a setting does not matter. New refuses the zero Option, since that
// may be a step that was never assigned.
type Option[T Object] struct {
	apply func(*Finalizer[T]) error
}

// WithFormerNames declares finalizer names that earlier versions of the controller
// stored. They are replaced by the current name. An object that is being deleted
// and has a former name is cleaned up like any other.
//
//	finalizer.WithFormerNames[*v1.Subnet]("subnet.ipam.example.com")
func WithFormerNames[T Object](names ...string) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		for _, name := range names {
			if err := checkOldName("former name", name); err != nil {
				return err
			}
			if f.isOwnName(name) {
				return fmt.Errorf("former name %q is given twice", name)
			}
			f.formerNames = append(f.formerNames, name)
		}
		return nil
	}}
}

// WithSkip lets an object's owner abandon a cleanup that cannot succeed. skip gets the
// object as the API server has it. If it returns true, no step runs and no child is
// waited for. The finalizer is removed and the holds are released, so whatever was
// provisioned for the object is leaked. To skip only some steps, use [StepIf].
func WithSkip[T Object](skip func(T) bool) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error { return setOnce("WithSkip", &f.wiring.Skip, skip) }}
}

// WithPause leaves alone the objects for which paused returns true, such as those
// with cluster-api's pause annotation during a move to another cluster.
//
// A paused object is not written to, cleaned up or provisioned, even if it is being
// deleted or has lost its finalizer. It keeps its holds. Its parent waits for it, and
// does not delete it. Its [Result] has the reason [Paused], and a RequeueAfter of ten
// seconds. paused must not change its argument.
//
// The pause applies to this Finalizer only. If other objects use the paused one through a
// [Hold], they still put that hold on it.
//
// A predicate that drops a paused object's events is not enough: no predicate sees
// a retry, a resync or the event of a related object.
func WithPause[T Object](paused func(T) bool) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error { return setOnce("WithPause", &f.wiring.Paused, paused) }}
}

// WithScope limits a Finalizer to the objects for which inScope returns true,
// such as those of one class, type or label. Other objects get no finalizer, and
// their [Result] is zero.
//
// An object that leaves the scope is cleaned up as if it had been deleted. Its steps
// run, and then its finalizer is removed and its holds are released. If it comes back,
// it is treated as a new object. A step gets the edited object, so it should find what
// to clean up from the status or the UID.
//
// inScope must depend only on its argument, and not change it. Controllers with
// different scopes need different finalizer names, or each would clean up the
// other's objects. ctrlruntime.Complete can check that only within one manager.
//
// [New] refuses WithScope together with [Relation.WaitForChildren], because a parent
// refuses new children only while it is being deleted. For a parent kind, make the
// class immutable and filter the controller's events by it.
func WithScope[T Object](inScope func(T) bool) Option[T] {
	// An object may enter the scope through a label, and a generation predicate would drop that event.
	enqueueOnEntry := func(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
		return onChange(func(c change[T]) {
			if c.updated && inScope(c.obj) && !inScope(c.old) {
				enqueue(objects.Key(c.obj))
			}
		})
	}
	return Option[T]{func(f *Finalizer[T]) error {
		f.wiring.Watches = append(f.wiring.Watches, wiring.Watch{Origin: f.calls.Origin, Handler: enqueueOnEntry})
		return setOnce("WithScope", &f.wiring.InScope, inScope)
	}}
}

func setOnce[T Object](option string, setting *func(T) bool, test func(T) bool) error {
	switch {
	case test == nil:
		return fmt.Errorf("%s was given a nil function", option)
	case *setting != nil:
		return fmt.Errorf("%s is given twice", option)
	}
	*setting = test
	return nil
}

// WithObserver reports every write, step and wait, for logs, metrics and
// Events. The observer runs on the reconciling goroutine. A panic in it is
// recovered and logged. WithObserver may be given more than once.
func WithObserver[T Object](observer func(context.Context, Event[T])) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if observer == nil {
			return errors.New("WithObserver was given a nil function")
		}
		f.observers = append(f.observers, observer)
		return nil
	}}
}

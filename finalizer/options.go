package finalizer

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// An Option is a step or a setting for [New]. Steps run in the order given;
// settings may stand anywhere among them. New refuses the zero Option, which may
// be a step that was never set.
type Option[T Object] struct {
	apply func(*Finalizer[T]) error
}

// WithFormerNames declares finalizer names that earlier versions of the controller
// stored. They are replaced by the current name, and an object that is being
// deleted with one is cleaned up like any other.
//
//	finalizer.WithFormerNames[*v1.Subnet]("subnet.ipam.example.com")
func WithFormerNames[T Object](names ...string) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		for _, name := range names {
			if err := checkOldName("former name", name); err != nil {
				return err
			}
			if f.names.owns(name) {
				return fmt.Errorf("former name %q is given twice", name)
			}
			f.names.former = append(f.names.former, name)
		}
		return nil
	}}
}

// WithSkip gives an object's owner a way out of a cleanup that cannot succeed. If
// skip returns true for the object as the API server has it, no step runs, no child
// is waited for, and the finalizer and the holds go: whatever the object stands
// for is leaked. To leave out only some steps, use [StepIf].
func WithSkip[T Object](skip func(T) bool) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error { return setOnce("WithSkip", &f.wiring.Skip, skip) }}
}

// WithPause leaves alone the objects for which paused returns true, such as those
// with cluster-api's pause annotation during a move to another cluster.
//
// A paused object gets no write, no step and no provisioning, even if it is being
// deleted or has lost its finalizer. It keeps what it holds, and its parent waits
// for it and does not delete it. Its [Result] has the reason [Paused], and asks for
// another look in ten seconds. paused must not change its argument.
//
// The pause binds this Finalizer only. If other objects use the paused one through a
// [Hold], they still put that hold on it.
//
// A predicate that drops a paused object's events is not enough: no predicate sees
// a retry, a resync or the event of a related object.
func WithPause[T Object](paused func(T) bool) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error { return setOnce("WithPause", &f.wiring.Paused, paused) }}
}

// WithScope limits a Finalizer to the objects for which inScope returns true,
// such as those of one class, type or label. Others get no finalizer, and their
// [Result] is zero.
//
// An object that leaves the scope is cleaned up as if it had been deleted: its
// steps run, and then its finalizer and its holds go. It starts afresh if it
// comes back. A step sees the edited object, so find what to clean up from the
// status or the UID.
//
// inScope must depend only on its argument, and not change it. Controllers with
// different scopes need different finalizer names, or each would clean up the
// other's objects; ctrlruntime.Complete can check that only within one manager.
// [New] refuses WithScope beside [Relation.WaitForChildren]: only
// a parent that is being deleted can keep new children out. For such a kind, make
// the class immutable and filter the controller's events by it.
func WithScope[T Object](inScope func(T) bool) Option[T] {
	// An object may enter the scope by a label, which a generation predicate would hide.
	wakeOnEntry := func(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
		return cache.ResourceEventHandlerFuncs{UpdateFunc: onUpdate(func(old, obj T) {
			if inScope(obj) && !inScope(old) {
				enqueue(objects.Key(obj))
			}
		})}
	}
	return Option[T]{func(f *Finalizer[T]) error {
		f.wiring.Watches = append(f.wiring.Watches, wiring.Watch{Origin: f.calls.Origin, Handler: wakeOnEntry})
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
// Events. The observer runs on the reconciling goroutine, and a panic in it is
// logged and contained. Several may be given.
func WithObserver[T Object](observer func(context.Context, Event[T])) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if observer == nil {
			return errors.New("WithObserver was given a nil function")
		}
		f.observers = append(f.observers, observer)
		return nil
	}}
}

package finalizer

import (
	"context"
	"errors"
	"fmt"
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
	return Option[T]{func(f *Finalizer[T]) error {
		switch {
		case skip == nil:
			return errors.New("WithSkip was given a nil function")
		case f.skip != nil:
			return errors.New("WithSkip is given twice")
		}
		f.skip = skip
		return nil
	}}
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

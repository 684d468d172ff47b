package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Finalizer owns one finalizer name on one kind of object. It is safe for
// concurrent use, provided that one key is reconciled by one goroutine at a
// time, as a workqueue ensures.
type Finalizer[T Object] struct {
	wiringRef
	dependencies[T]
	wiring    wiring.Finalizer[T]
	names     names
	calls     backend.Calls[T]
	steps     []step[T]
	observers []func(context.Context, Event[T])
	versions  versions
	// addedAt maps an object's ref to the time at which this process added its finalizer.
	// An entry goes when the object is seen terminating, or Handler sees it go.
	addedAt  sync.Map
	vanished vanishedObjects[T]
}

// wiringRef keeps the embedded field's name out of the API.
type wiringRef = wiring.Ref

// New returns a Finalizer that stores name, such as "example.com/cleanup", on
// the store's objects and runs the given steps, in order, when one is deleted.
// It checks every argument and sends no request.
func New[T Object](name string, store *Store[T], opts ...Option[T]) (*Finalizer[T], error) {
	calls, storeErr := store.open("store")
	if err := cmp.Or(checkNewName("name", name), storeErr); err != nil {
		return nil, misuse(err)
	}
	f := &Finalizer[T]{names: names{current: name}, calls: calls}
	f.wiringRef = wiring.NewRef(&f.wiring)
	if err := f.configure(opts); err != nil {
		return nil, misuse(fmt.Errorf("%s: %w", name, err))
	}
	return f, nil
}

func (f *Finalizer[T]) configure(opts []Option[T]) error {
	for i, opt := range opts {
		if opt.apply == nil {
			return fmt.Errorf("option %d is the zero Option", i+1)
		}
		if err := opt.apply(f); err != nil {
			return err
		}
	}
	w := &f.wiring
	if w.HasScope = w.InScope != nil; w.HasScope && len(w.Children) > 0 {
		return errors.New("WithScope cannot stand beside WaitForChildren: a parent that is not being deleted still takes new children")
	}
	if err := f.bindDependencies(); err != nil {
		return err
	}
	w.InScope, w.Skip, w.Paused = orAlways(w.InScope, true), orAlways(w.Skip, false), orAlways(w.Paused, false)
	w.Names = append([]string{f.names.current}, f.names.former...)
	w.Origin, w.Remember = f.calls.Origin, func(obj T) { f.versions.remember(obj) }
	return nil
}

func orAlways[T Object](test func(T) bool, answer bool) func(T) bool {
	if test != nil {
		return test
	}
	return func(T) bool { return answer }
}

// Preset adds the finalizer to an object that your code is about to create, so
// that the object never exists without it. That rules out the race with a delete
// that [Finalizer.Handler] otherwise makes up for.
//
// It returns a copy, and a nil obj as it is.
func (f *Finalizer[T]) Preset(obj T) T {
	if nilness.IsNil(obj) {
		return obj
	}
	obj = objects.Copy(obj)
	obj.SetFinalizers(f.names.addedTo(obj.GetFinalizers()))
	f.markPreset(obj)
	return obj
}

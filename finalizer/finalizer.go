package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/safe"
)

// A Finalizer owns one finalizer name on one kind of object. It is safe for
// concurrent use, provided that one key is reconciled by one goroutine at a
// time, as a workqueue ensures.
type Finalizer[T Object] struct {
	door
	names     names
	calls     backend.Calls[T]
	steps     []step[T]
	skip      func(T) bool
	observers []func(context.Context, Event[T])
	parents   []parentSide[T] // The relations in which T is the child.
	children  []childSide     // The relations in which T is the parent.
	holds     []*hold[T]
	scope     func(T) bool
	written   *writtenStates
	lost      *lostObjects[T]
	wiring    *wiring
	needs     seam.Needs[T]
}

// New returns a Finalizer that stores name, such as "example.com/cleanup", on
// the store's objects and runs the given steps, in order, when one is deleted.
// It checks every argument and sends no request.
func New[T Object](name string, store *Store[T], opts ...Option[T]) (*Finalizer[T], error) {
	calls, storeErr := store.open("store")
	if err := cmp.Or(checkNewName("name", name), storeErr); err != nil {
		return nil, misuse(err)
	}
	f := &Finalizer[T]{names: names{current: name}, calls: calls, written: &writtenStates{}, lost: &lostObjects[T]{}, wiring: &wiring{clock: clock.RealClock{}}}
	for i, opt := range opts {
		if opt.apply == nil {
			return nil, misuse(fmt.Errorf("%s: option %d is the zero Option", name, i+1))
		}
		if err := opt.apply(f); err != nil {
			return nil, misuse(fmt.Errorf("%s: %w", name, err))
		}
	}
	err := f.checkScope()
	if err == nil {
		err = f.bindHolds()
	}
	if err != nil {
		return nil, misuse(fmt.Errorf("%s: %w", name, err))
	}
	above := make([]ancestry, len(f.parents))
	for i, relation := range f.parents {
		above[i] = relation
	}
	for _, relation := range f.children {
		relation.setAbove(above)
	}
	f.fitDoor()
	return f, nil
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
	if f.check() == nil {
		obj.SetFinalizers(f.names.addedTo(obj.GetFinalizers()))
	}
	return obj
}

func (f *Finalizer[T]) check() error {
	if f == nil || f.names.current == "" {
		return errors.New("this Finalizer was not made by New")
	}
	return nil
}

// contain turns a panic in fn, which may call users' code, into an error.
func contain(ctx context.Context, object ref, fn func(context.Context) error) error {
	return safe.Do(ctx, fn, safe.WithKey(object.key.Namespace, object.key.Name))
}

package finalizer

import (
	"cmp"
	"context"
	"slices"
)

// Add stores the finalizer name on obj and returns a copy of the newest state
// seen. stored is false, with no error, if the object is terminating, gone or
// replaced: do not provision then. If obj already shows the name, nothing is sent.
//
// Add and [Remove] are for code that orders its own cleanup; most should use [New].
func Add[T Object](ctx context.Context, store *Store[T], obj T, name string) (newest T, stored bool, err error) {
	newest, err = writePlain(ctx, store, obj, name, checkNewName("name", name), addition[T])
	if isFinished(err) {
		return newest, false, nil
	}
	return newest, err == nil, err
}

// Remove takes every copy of the finalizer name off obj, whether or not it is
// being deleted, and runs no cleanup. An object that is gone or replaced is no
// error. If obj does not show the name, nothing is sent.
func Remove[T Object](ctx context.Context, store *Store[T], obj T, name string) error {
	_, err := writePlain(ctx, store, obj, name, checkOldName("name", name), removal[T])
	if isFinished(err) {
		return nil
	}
	return err
}

func writePlain[T Object](ctx context.Context, store *Store[T], obj T, name string, nameErr error,
	changeOf func(names) change[T]) (T, error) {
	calls, storeErr := store.open("store")
	if err := cmp.Or(nameErr, storeErr, checkArguments(ctx, obj)); err != nil {
		var none T
		return none, misuse(err)
	}
	obj, calls = calls.For(obj)
	newest, _, err := write(ctx, calls, obj, changeOf(names{current: name}))
	if err != nil && !isFinished(err) {
		err = &failure{finalizer: name, kind: obj.GetObjectKind().GroupVersionKind().Kind, object: refTo(obj), cause: err}
	}
	return newest, err
}

// addition is the change that stores the current name.
func addition[T Object](n names) change[T] {
	plan := func(obj T) ([]operation, error) {
		if isTerminating(obj) {
			return nil, errFinished
		}
		ops := replaceFinalizers(obj, n.addedTo(obj.GetFinalizers()))
		if ops == nil {
			return nil, nil
		}
		// The server refuses a new finalizer on a terminating object; fakes do not.
		return slices.Insert(ops, 0, testAbsent(deletionPath)), nil
	}
	return change[T]{plan, func(obj T) bool { return n.carriedBy(obj) }}
}

// removal is the change that drops every entry of ours.
func removal[T Object](n names) change[T] {
	plan := func(obj T) ([]operation, error) {
		return replaceFinalizers(obj, n.removedFrom(obj.GetFinalizers())), nil
	}
	return change[T]{plan, func(obj T) bool { return !n.carriedBy(obj) }}
}

// replaceFinalizers tests the whole list and then writes the whole list, which
// can neither drop another owner's entry nor conflict with a status writer.
func replaceFinalizers(obj Object, want []string) []operation {
	have := obj.GetFinalizers()
	if slices.Equal(have, want) {
		return nil
	}
	test := testEqual(finalizersPath, have)
	if len(have) == 0 && !encodesEmpty(obj, have != nil) {
		test = testAbsent(finalizersPath)
	}
	if len(want) == 0 {
		return []operation{test, {Op: "remove", Path: finalizersPath}}
	}
	return []operation{test, set(finalizersPath, want)}
}

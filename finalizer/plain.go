package finalizer

import (
	"cmp"
	"context"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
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

// Remove takes every copy of the finalizer name off obj, live or terminating,
// and runs no cleanup. An object that is gone or replaced is no error. If obj
// does not show the name, nothing is sent.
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
	newest, _, err := write(ctx, calls, backend.Copy(obj), changeOf(names{current: name}))
	if err != nil && !isFinished(err) {
		err = &failure{finalizer: name, object: refTo(obj), cause: err}
	}
	return newest, err
}

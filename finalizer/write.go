package finalizer

import (
	"cmp"
	"context"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// Add stores the finalizer name on obj and returns a copy of the newest state
// seen. stored is false, with no error, if the object is terminating, gone or
// replaced: do not provision then. If obj already shows the name, nothing is sent.
//
// Add and [Remove] are for code that orders its own cleanup; most should use [New].
func Add[T Object](ctx context.Context, store *Store[T], obj T, name string) (newest T, stored bool, err error) {
	return writePlain(ctx, store, obj, name, checkNewName("name", name), func(obj T, edit *patch.Edit) error {
		return names{current: name}.add(obj, edit)
	})
}

// Remove takes every copy of the finalizer name off obj, whether or not it is
// being deleted, and runs no cleanup. An object that is gone or replaced is no
// error. If obj does not show the name, nothing is sent.
func Remove[T Object](ctx context.Context, store *Store[T], obj T, name string) error {
	_, _, err := writePlain(ctx, store, obj, name, checkOldName("name", name), func(_ T, edit *patch.Edit) error {
		edit.Finalizers = names{current: name}.removedFrom(edit.Finalizers)
		return nil
	})
	return err
}

func writePlain[T Object](ctx context.Context, store *Store[T], obj T, name string, nameErr error, plan patch.Plan[T]) (newest T, done bool, err error) {
	calls, storeErr := store.open("store")
	if err := cmp.Or(nameErr, storeErr, checkObject(obj)); err != nil {
		return newest, false, misuse(err)
	}
	obj, calls = calls.For(obj)
	newest, _, err = write(ctx, calls, obj, plan)
	if err == nil || isFinished(err) {
		return newest, err == nil, nil
	}
	return newest, false, &failure{finalizer: name, kind: obj.GetObjectKind().GroupVersionKind().Kind, object: refTo(obj), cause: err}
}

// add plans to store the current name.
func (n names) add(obj Object, edit *patch.Edit) error {
	if isTerminating(obj) {
		return errFinished
	}
	edit.Finalizers = n.addedTo(edit.Finalizers)
	return nil
}

// write makes a change to obj, and returns the newest copy that it has seen.
func write[T Object](ctx context.Context, calls backend.Calls[T], obj T, plan patch.Plan[T]) (newest T, wrote bool, err error) {
	return patch.Apply(ctx, obj, plan, calls.Patch, func() (T, error) { return reread(ctx, calls, refTo(obj)) })
}

package finalizer

import (
	"cmp"
	"context"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
)

// Add adds the finalizer name to obj, and returns a copy of the newest state seen.
// If obj already has the name, no request is sent.
//
// stored is false, with no error, if the object is being deleted, no longer exists
// or was replaced by another of its name. Do not provision it then.
//
// Add and [Remove] are for code that orders its own cleanup. Most code should use [New].
func Add[T Object](ctx context.Context, store *Store[T], obj T, name string) (newest T, stored bool, err error) {
	return patchFinalizers(ctx, store, obj, name, checkNewName("name", name), finalizerName{name: name}.addFinalizer)
}

// Remove removes every copy of the finalizer name from obj, whether or not obj is
// being deleted. It runs no cleanup. If obj does not have the name, no request is sent.
// It is not an error if the object no longer exists or was replaced by another of its name.
func Remove[T Object](ctx context.Context, store *Store[T], obj T, name string) error {
	_, _, err := patchFinalizers(ctx, store, obj, name, checkOldName("name", name), func(_ Object, edit *patch.Edit) error {
		edit.Finalizers = finalizerName{name: name}.withoutFinalizer(edit.Finalizers)
		return nil
	})
	return err
}

func patchFinalizers[T Object](ctx context.Context, store *Store[T], obj T, name string, nameErr error, plan patch.Plan[Object]) (newest T, done bool, err error) {
	calls, storeErr := store.open("store")
	if err := cmp.Or(nameErr, storeErr, checkObject(obj)); err != nil {
		return newest, false, misuse(err)
	}
	obj, calls = calls.For(obj)
	newest, _, err = patch.Apply(ctx, calls, obj, func(obj T, edit *patch.Edit) error { return plan(obj, edit) })
	if err == nil || err == errFinished {
		return newest, err == nil, nil
	}
	return newest, false, &failure{finalizer: name, kind: obj.GetObjectKind().GroupVersionKind().Kind, object: refTo(obj), cause: err}
}

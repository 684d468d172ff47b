package safe

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/safe/internal/objectkey"
)

// Callback wraps a function that cannot return an error, such as a predicate, a
// filter or a controller-runtime index function. If fn panics, the panic is
// reported to ctx's logger with the key of the object or event, and the call
// returns fallback:
//
//	predicate.Funcs{UpdateFunc: safe.Callback(ctx, specChanged, true)}
//	indexer.IndexField(ctx, &v1.Subnet{}, "parent", safe.Callback(ctx, parentOf, nil))
//
// For a predicate, choose true as the fallback. That costs a needless reconcile, but
// false would lose the event. Every failed call returns the same fallback, not a copy.
//
// If the argument is a string, it is treated as the key and is logged. If fn is nil,
// that is logged at once and every call returns fallback.
func Callback[Arg, Result any](ctx context.Context, fn func(Arg) Result, fallback Result, opts ...Option) func(Arg) Result {
	if fn == nil {
		logError(ctx, errNilFunc, "Callback will always return its fallback")
		return func(Arg) Result { return fallback }
	}
	guarded := MapFunc(func(_ context.Context, arg Arg) Result { return fn(arg) }, fallback, opts...)
	return func(arg Arg) Result { return guarded(ctx, arg) }
}

// MapFunc is [Callback] for a function that takes a context, such as the map
// function of a controller-runtime watch:
//
//	handler.EnqueueRequestsFromMapFunc(safe.MapFunc(r.usersOfSecret, nil))
//
// An event whose mapping panics is not delivered again. With a nil fallback it
// is lost, until the object's next change or resync. If fn is nil, every call
// logs that and returns fallback.
//
//go:noinline
func MapFunc[Arg, Result any](fn func(context.Context, Arg) Result, fallback Result, opts ...Option) func(context.Context, Arg) Result {
	// If this function were inlined, the closure would be named after the caller. A
	// stack would then show it as the user's code.
	opts = slices.Clone(opts)
	return func(ctx context.Context, arg Arg) Result {
		result := fallback
		if fn == nil {
			logError(ctx, errNilFunc, "MapFunc returned its fallback")
			return result
		}
		// protect has reported the only error that it can return here.
		_ = protect(ctx, arg, opts, func() error {
			result = fn(ctx, arg)
			return nil
		})
		return result
	}
}

// IndexFunc wraps a client-go cache.IndexFunc. client-go panics when one returns
// an error, so the wrapper never does: after a panic or an error the object gets
// no keys. The panic is reported and the error logged, both to ctx's logger.
//
// client-go finds an object's old keys by calling the function again. A function that
// fails only sometimes therefore leaves keys missing or stale. Compute the keys from
// the object alone.
func IndexFunc[Object any](ctx context.Context, fn func(Object) ([]string, error), opts ...Option) func(Object) ([]string, error) {
	if fn == nil {
		logError(ctx, errNilFunc, "Index will stay empty")
		return func(Object) ([]string, error) { return nil, nil }
	}
	keysOf := Callback(ctx, func(object Object) []string {
		keys, err := fn(object)
		if err == nil {
			return keys
		}
		if _, reported := err.(*PanicError); !reported {
			logError(ctx, err, "Object left out of an index", "key", objectkey.Of(object))
		}
		return nil
	}, nil, opts...)
	return func(object Object) ([]string, error) { return keysOf(object), nil }
}

// logError avoids utilruntime.HandleError, which may sleep, because an index
// function runs under its store's lock.
func logError(ctx context.Context, err error, msg string, keysAndValues ...any) {
	klog.FromContext(cmp.Or(ctx, context.Background())).Error(err, msg, keysAndValues...)
}

package safe

import (
	"context"
	"errors"
)

var errNilFunc = errors.New("safe: fn is nil")

// Do calls fn on the calling goroutine and returns its error unchanged. If fn
// panics, Do reports the panic and returns it as a [*PanicError].
func Do(ctx context.Context, fn func(context.Context) error, opts ...Option) error {
	if fn == nil {
		return errNilFunc
	}
	return protect(ctx, "", opts, func() error { return fn(ctx) })
}

// Call is [Do] for a function with a result. After a panic the result is the
// zero value.
func Call[T any](ctx context.Context, fn func(context.Context) (T, error), opts ...Option) (result T, err error) {
	if fn == nil {
		return result, errNilFunc
	}
	err = protect(ctx, "", opts, func() error {
		result, err = fn(ctx)
		return err
	})
	return result, err
}

// Recover reports a panic of the surrounding function and stores it in *err as
// a [*PanicError]. Defer it directly, with the address of a named result:
//
//	defer safe.Recover(ctx, &err)
//
// If another deferred function calls it, it recovers nothing.
//
// An error already in *err is kept as text only, so that it cannot make the
// panic a NotFound or a terminal error. Other results keep the values they
// had. A function with no error to return passes nil for err.
//
// Unlike [Do], Recover cannot see runtime.Goexit. Under GODEBUG=panicnil=1 it stops
// panic(nil) without reporting it.
func Recover(ctx context.Context, err *error, opts ...Option) {
	value := recover()
	if value == nil {
		return
	}
	if err == nil {
		err = new(error)
	}
	*err = handle(ctx, fault{value: value, earlier: *err}, opts)
}

// protect calls fn. subject names the object in the error, and is not looked at
// unless fn panics.
func protect[S any](ctx context.Context, subject S, opts []Option, fn func() error) (err error) {
	// This flag is needed because recover returns nil for runtime.Goexit, and for
	// panic(nil) under GODEBUG=panicnil=1.
	returned := false
	defer func() {
		if !returned {
			err = handle(ctx, fault{value: recover(), subject: subject}, opts)
		}
	}()
	err = fn()
	returned = true
	return err
}

package safe

import (
	"context"
	"errors"
)

var errNilFunc = errors.New("safe: fn is nil")

// Do calls fn on the calling goroutine and returns its error unchanged. If fn
// panics, Do reports the panic and returns it as a [*PanicError].
func Do(ctx context.Context, fn func(context.Context) error, opts ...Option) (err error) {
	if fn == nil {
		return errNilFunc
	}
	// A flag, because recover returns nil for runtime.Goexit, and for
	// panic(nil) under GODEBUG=panicnil=1.
	returned := false
	defer func() {
		if !returned {
			err = handle(ctx, fault{value: recover()}, opts)
		}
	}()
	err = fn(ctx)
	returned = true
	return err
}

// Call is [Do] for a function with a result. After a panic the result is the
// zero value.
func Call[T any](ctx context.Context, fn func(context.Context) (T, error), opts ...Option) (result T, err error) {
	if fn == nil {
		return result, errNilFunc
	}
	returned := false
	defer func() {
		if !returned {
			err = handle(ctx, fault{value: recover()}, opts)
		}
	}()
	result, err = fn(ctx)
	returned = true
	return result, err
}

// Recover reports a panic of the surrounding function and stores it in *err as
// a [*PanicError]. Defer it directly, with the address of a named result:
//
//	defer safe.Recover(ctx, &err)
//
// Called from inside another deferred function it recovers nothing.
//
// An error already in *err is kept as text only, so that it cannot make the
// panic read as NotFound or as terminal. Other results keep the values they
// had. A function with no error to return passes nil for err.
//
// Unlike [Do], Recover cannot see runtime.Goexit, and under GODEBUG=panicnil=1
// it stops panic(nil) without noticing.
func Recover(ctx context.Context, err *error, opts ...Option) {
	value := recover()
	if value == nil {
		return
	}
	if err == nil {
		_ = handle(ctx, fault{value: value}, opts)
		return
	}
	*err = handle(ctx, fault{value: value, earlier: *err}, opts)
}

// apply is Call for a function of one argument, which names the object in the
// error. The argument is not looked at unless fn panics.
func apply[A, R any](ctx context.Context, fn func(context.Context, A) (R, error), arg A, opts []Option) (result R, err error) {
	returned := false
	defer func() {
		if !returned {
			err = handle(ctx, fault{value: recover(), subject: arg}, opts)
		}
	}()
	result, err = fn(ctx, arg)
	returned = true
	return result, err
}

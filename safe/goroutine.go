package safe

import (
	"context"
	"slices"
)

// Go runs fn once on a new goroutine. The channel receives fn's error, or a
// [*PanicError] if fn panics or calls runtime.Goexit, and is then closed. Nobody
// has to read it: a panic is reported either way.
func Go(ctx context.Context, fn func(context.Context) error, opts ...Option) <-chan error {
	done := make(chan error, 1)
	if fn == nil {
		fn = func(context.Context) error { return errNilFunc }
	}
	go runTopmost(ctx, fn, slices.Clone(opts), done)
	return done
}

func runTopmost(ctx context.Context, fn func(context.Context) error, opts []Option, done chan<- error) {
	var err error
	returned, crashing := false, false
	// The send is deferred, so that it happens even if an observer calls Goexit. Nothing
	// is sent before a crash, or the reader might end the process cleanly first.
	defer func() {
		if !crashing {
			done <- err
			close(done)
		}
	}()
	defer func() {
		if !returned {
			e, fresh := newPanicError(ctx, fault{value: recover()}, opts)
			err, crashing = e, e.crash
			deliver(ctx, e, fresh, opts)
		}
	}()
	err = fn(ctx)
	returned = true
}

// Func adapts fn to errgroup. A recover in the caller cannot reach errgroup's goroutines:
//
//	g, ctx := errgroup.WithContext(ctx)
//	g.Go(safe.Func(ctx, r.syncRoutes))
//
// The returned function runs fn with [Go] and waits for it. So runtime.Goexit,
// which errgroup would take for success, is an error too.
func Func(ctx context.Context, fn func(context.Context) error, opts ...Option) func() error {
	opts = slices.Clone(opts)
	return func() error { return <-Go(ctx, fn, opts...) }
}

// Runnable wraps a background task that the process can live without:
//
//	mgr.Add(manager.RunnableFunc(safe.Runnable(collectGarbage)))
//
// A manager shuts down when a Runnable returns an error. So after a panic or
// runtime.Goexit the returned function reports it and returns nil. The task is
// not restarted, since that would duplicate any goroutines it left running.
// The result is also nil if fn itself returns a [*PanicError], as from an errgroup.
// Other errors are returned unchanged, even those that wrap a PanicError.
//
// For a task that the process cannot live without, use [Do]. Its error shuts the
// manager down gracefully. In a type with its own Start method, defer
// [Recover] there, so that the manager still sees NeedLeaderElection.
func Runnable(fn func(context.Context) error, opts ...Option) func(context.Context) error {
	opts = slices.Clone(opts)
	return func(ctx context.Context) error {
		err := <-Go(ctx, fn, opts...)
		if _, panicked := err.(*PanicError); panicked {
			return nil
		}
		return err
	}
}

package lazyinit

import (
	"context"
	"errors"
	"slices"
)

var errValueClosed = errors.New(errorPrefix + "the value was replaced or its guard closed")

// OnClose registers, from a builder, how its value is closed:
//
//	return conn, lazyinit.OnClose(ctx, conn.Close)
//
// The functions run exactly once, last first, after ctx has been cancelled: when
// the value has been replaced and its last [Guard.Use] has returned, or when the build
// has failed or come too late. They must not call the guard's Close. A value is
// never closed in any other way, even if it has a Close method. To send a request
// while closing, use [OnCloseContext].
//
// OnClose fails if ctx does not come from a builder. If the value is already
// closed, it calls closeValue at once and returns its error.
func OnClose(ctx context.Context, closeValue func() error) error {
	if closeValue == nil {
		return OnCloseContext(ctx, nil)
	}
	return OnCloseContext(ctx, func(context.Context) error { return closeValue() })
}

// OnCloseContext registers, from a builder, a way to close its value that needs
// a context, such as a logout:
//
//	return session, lazyinit.OnCloseContext(ctx, session.Logout)
//
// The builder's context has been cancelled by then, so closeValue gets one of its
// own, which ends after the time set by [WithTimeout]. All else is as for [OnClose].
func OnCloseContext(ctx context.Context, closeValue func(context.Context) error) error {
	s := scopeOf(ctx)
	switch {
	case closeValue == nil:
		return misuse("OnClose: closeValue is nil")
	case s == nil:
		return misuse("OnClose: ctx is not the one given to a builder, nor derived from it")
	}
	s.mu.Lock()
	closed := s.closed
	s.closers = append(s.closers, closeValue)
	s.mu.Unlock()
	if closed {
		return s.runCloser(closeValue)
	}
	return nil
}

func (s *scope) runCloser(closeValue closer) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), s.timeout)
	defer cancel()
	return protect(ctx, "close", closeValue)
}

// closeValue cancels first, since a closer may wait for goroutines that end with
// the context.
func (g *Guard[T]) closeValue(in *instance[T]) {
	in.cancel(errValueClosed)
	in.mu.Lock()
	closers := in.closers
	in.closed = true
	in.mu.Unlock()

	var errs []error
	for _, closeValue := range slices.Backward(closers) {
		errs = append(errs, in.runCloser(closeValue))
	}
	if err := errors.Join(errs...); err != nil {
		in.closeErr = newFailure(g.subject, errCloseFailed, redacted(err, in.hide))
	}
	if !in.built.IsZero() || len(closers) > 0 {
		g.notify(context.WithoutCancel(in.ctx), Event{Reason: Closed, Err: in.closeErr})
	}
}

func (g *Guard[T]) endUse(in *instance[T]) {
	g.mu.Lock()
	defer g.unlock()
	g.release(in)
}

// The caller of each function below holds g.mu.

// drop gives up the held value, if any.
func (g *Guard[T]) drop() {
	if g.held != nil {
		g.release(g.held)
		g.held = nil
	}
}

func (g *Guard[T]) release(in *instance[T]) {
	if in.users--; in.users == 0 {
		g.inBackground(func() { g.closeValue(in) })
	}
}

// inBackground keeps a slow closer from holding up a caller or a shared informer.
// Nobody waits for the goroutines of a closed guard, so then the caller runs fn.
func (g *Guard[T]) inBackground(fn func()) {
	if g.closed {
		g.afterUnlock = append(g.afterUnlock, fn)
		return
	}
	g.closing.Add(1)
	go func() {
		defer g.closing.Done()
		fn()
	}()
}

package lazyinit

import (
	"context"
	"errors"
	"slices"
)

var errValueClosed = errors.New(errorPrefix + "the value was replaced or its guard closed")

type closer = func(context.Context) error

// OnClose registers a function that closes the value. Call it from a builder:
//
//	return conn, lazyinit.OnClose(ctx, conn.Close)
//
// The functions run when the value has been replaced and its last [Guard.Use] has
// returned, or when the build has failed or been abandoned. They run exactly once,
// in reverse order, after ctx has been cancelled. They must not call the guard's
// Close. A value is never closed in any other way, even if it has a Close method.
// To send a request while closing, use [OnCloseContext].
//
// OnClose fails if ctx does not come from a builder. If the value is already
// closed, it calls closeValue at once and returns its error.
func OnClose(ctx context.Context, closeValue func() error) error {
	if closeValue == nil {
		return OnCloseContext(ctx, nil)
	}
	return OnCloseContext(ctx, func(context.Context) error { return closeValue() })
}

// OnCloseContext is [OnClose] for a function that needs a context, such as a logout:
//
//	return session, lazyinit.OnCloseContext(ctx, session.Logout)
//
// The builder's context has been cancelled by then, so closeValue gets a new one.
// That context ends after the time set by [WithTimeout].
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

func (in *instance[T]) close(closers []closer) {
	// Cancel first, since a closer may wait for goroutines that end with the context.
	in.cancel(errValueClosed)
	var err error
	for _, closeValue := range slices.Backward(closers) {
		err = errors.Join(err, in.runCloser(closeValue))
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if err != nil {
		in.closeErr = in.guard.newFailure(errCloseFailed, err)
	}
	if !in.built.IsZero() || len(closers) > 0 {
		in.guard.record(Event{Reason: Closed, Err: in.closeErr})
	}
}

// The caller of each function below holds the mutex.

// release closes the value if this was its last reference. It does so in the
// background, so that a slow closer holds up neither a caller nor an informer. Once
// the guard is closed nobody would wait for a goroutine, so the caller does the work.
func (in *instance[T]) release() {
	if in.refs--; in.refs > 0 {
		return
	}
	in.closed = true
	g, closers := in.guard, in.closers
	if g.closed {
		g.mu.afterUnlock(func() { in.close(closers) })
		return
	}
	g.closing.Add(1)
	g.allClosing.Add(1)
	go func() {
		in.close(closers)
		g.closing.Done()
		g.allClosing.Done()
	}()
}

// drop gives up the held value, if there is one.
func (g *Guard[T]) drop() {
	if g.held != nil {
		g.held.release()
		g.held = nil
	}
}

// reset drops the value and stops reading the source. Waiting callers get ErrClosed.
//
// The guard can be used again. So that no rejection is lost, the count of
// rejections stays and a running build goes on. Its value is never handed out.
func (g *Guard[T]) reset() {
	g.resets++
	g.drop()
	g.stopReading()
	if g.pause.rejections == 0 {
		g.pause.clear()
	}
	g.overdue, g.wakeDue = false, false
	g.announce()
}

// startClosing closes the guard for good, without blocking. Call wait after the
// mutex has been unlocked.
func (g *Guard[T]) startClosing() (wait func() error) {
	last := g.held
	g.abandon(ErrClosed)
	g.pause.clear()
	g.reset()
	g.closed = true
	closesLast := last != nil && last.refs == 0
	return func() error {
		g.closing.Wait()
		if closesLast {
			return last.closeErr
		}
		return nil
	}
}

package lazyinit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const notABuilder = "ctx is not the one given to a builder, nor derived from it"

var errValueClosed = errors.New(errorPrefix + "the value was replaced or its guard closed")

// scope is the lifetime of one build, and then of its value.
type scope struct {
	creds   Credentials
	cancel  context.CancelCauseFunc
	timeout time.Duration // for each closer

	mu       sync.Mutex
	life     *lifetime
	returned bool // the builder has
	closers  []closer
	closed   bool
}

type closer = func(context.Context) error

type scopeKey struct{}

func newScope(creds Credentials, timeout time.Duration) (context.Context, *scope) {
	ctx, cancel := context.WithCancelCause(context.Background())
	s := &scope{creds: creds, cancel: cancel, timeout: timeout}
	return context.WithValue(ctx, scopeKey{}, s), s
}

func scopeOf(ctx context.Context) *scope {
	if ctx == nil {
		return nil
	}
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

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
		return misuse("", "OnClose: closeValue is nil")
	}
	return addCloser(ctx, "OnClose", func(context.Context) error { return closeValue() })
}

// OnCloseContext registers, from a builder, a way to close its value that needs
// a context, such as a logout:
//
//	return session, lazyinit.OnCloseContext(ctx, session.Logout)
//
// The builder's context has been cancelled by then, so closeValue gets one of its
// own, which ends after the time set by [WithTimeout]. All else is as for [OnClose].
func OnCloseContext(ctx context.Context, closeValue func(context.Context) error) error {
	if closeValue == nil {
		return misuse("", "OnCloseContext: closeValue is nil")
	}
	return addCloser(ctx, "OnCloseContext", closeValue)
}

func addCloser(ctx context.Context, caller string, closeValue closer) error {
	s := scopeOf(ctx)
	if s == nil {
		return misuse("", caller+": "+notABuilder)
	}
	s.mu.Lock()
	closed := s.closed
	if !closed {
		s.closers = append(s.closers, closeValue)
	}
	s.mu.Unlock()
	if closed {
		return s.runCloser(context.WithoutCancel(ctx), closeValue)
	}
	return nil
}

func (s *scope) runCloser(ctx context.Context, closeValue closer) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return closeValue(ctx)
}

// closeScope cancels first, since a closer may wait for goroutines that end with
// the context.
func (g *Guard[T]) closeScope(s *scope) error {
	s.cancel(errValueClosed)
	s.mu.Lock()
	closers := s.closers
	s.closers, s.closed = nil, true
	s.mu.Unlock()

	var errs []error
	for _, closeValue := range slices.Backward(closers) {
		errs = append(errs, protect(g.scrubbing(unattended, s.creds), "lazyinit close", func(ctx context.Context) error {
			return s.runCloser(ctx, closeValue)
		}))
	}
	if err := errors.Join(errs...); err != nil {
		return newFailure(g.subject, errCloseFailed, err, g.secrets(s.creds)...)
	}
	return nil
}

// closeInBackground keeps a slow closer from holding up a caller or a shared
// informer. The caller holds g.mu.
func (g *Guard[T]) closeInBackground(s *scope, hasValue bool) {
	// Once the guard is closed, Close may be in Wait, which forbids an Add.
	awaited := !g.closed
	if awaited {
		g.closing.Add(1)
	}
	go func() {
		s.mu.Lock()
		worthReporting := hasValue || len(s.closers) > 0
		s.mu.Unlock()
		err := g.closeScope(s)
		if awaited {
			g.closing.Done()
		}
		if worthReporting {
			g.notifyClosed(err)
		}
	}()
}

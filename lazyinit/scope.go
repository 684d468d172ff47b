package lazyinit

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errValueClosed = errors.New(errorPrefix + "the value was replaced or its guard closed")

// scope is the lifetime of one build, and then of its value.
type scope struct {
	creds  Credentials
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	closers []func() error
	closed  bool
}

type scopeKey struct{}

func newScope(creds Credentials) (context.Context, *scope) {
	ctx, cancel := context.WithCancelCause(context.Background())
	s := &scope{creds: creds, cancel: cancel}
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
// the value has been replaced and its last lease has ended, or when the build
// has failed or come too late. They must not call the guard's Close. A value is
// never closed in any other way, even if it has a Close method.
//
// OnClose fails if ctx does not come from a builder. If the value is already
// closed, it calls closeValue at once and returns its error.
func OnClose(ctx context.Context, closeValue func() error) error {
	s := scopeOf(ctx)
	switch {
	case s == nil:
		return misuse("", "OnClose: ctx is not the one given to a builder, nor derived from it")
	case closeValue == nil:
		return misuse("", "OnClose: closeValue is nil")
	}
	s.mu.Lock()
	closed := s.closed
	if !closed {
		s.closers = append(s.closers, closeValue)
	}
	s.mu.Unlock()
	if closed {
		return closeValue()
	}
	return nil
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
		errs = append(errs, protect("lazyinit close", s.creds, closeValue))
	}
	if err := errors.Join(errs...); err != nil {
		return newFailure(g.subject, errCloseFailed, err, s.creds)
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
		err := errGoexit
		defer func() {
			if awaited {
				g.closing.Done()
			}
			if worthReporting {
				g.notify(Event{Reason: Closed, Err: err})
			}
		}()
		err = g.closeScope(s)
	}()
}

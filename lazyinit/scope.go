package lazyinit

import (
	"context"
	"sync"
	"time"
)

// scope is what a builder reaches through its context.
type scope struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration // for each closer

	mu sync.Mutex
	// expire is zero if the value does not expire. Once the builder has returned,
	// both times belong to the guard.
	renew, expire time.Time
	returned      bool
	closers       []closer
	closed        bool
}

type closer = func(context.Context) error

type scopeKey struct{}

func newScope(ctx context.Context, timeout time.Duration) *scope {
	s := &scope{timeout: timeout}
	s.ctx, s.cancel = context.WithCancelCause(context.WithValue(ctx, scopeKey{}, s))
	return s
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func (s *scope) endBuild() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.returned = true
}

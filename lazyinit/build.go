package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

// maxAbandoned limits the goroutines that are lost to a builder that ignores its context.
const maxAbandoned = 4

var (
	errTooManyAbandoned = fmt.Errorf("%d cancelled builds have not returned, so no other is started; make the builder honour its context", maxAbandoned)
	errSuperseded       = errors.New(errorPrefix + "the credentials changed during the build")
	errAlreadyExpired   = errors.New("the value had expired before it could be used; check the times given to RenewAt, and the clock")
)

// instance is one run of the builder, and afterwards the value that it returned.
type instance[T any] struct {
	scope
	guard *Guard[T]
	value T
	creds *snapshot
	// worked is set once a Use callback has succeeded with the value.
	worked atomic.Bool

	// The group's mutex protects the fields below.
	started time.Time
	built   time.Time // zero unless the builder succeeded
	resets  int       // the guard's count when the build started
	err     *failure  // for the callers who waited for the build
	// refs counts the calls of Use, plus one for the guard. At zero the value is closed.
	refs     int
	closeErr error
}

// scope is the part of an instance that a builder reaches through its context.
type scope struct {
	*group
	ctx    context.Context
	cancel context.CancelCauseFunc

	// The group's mutex protects the fields below.
	renew, expire time.Time // zero if the value does not expire
	closers       []closer
	returned      bool // the builder has returned
	closed        bool
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func (g *Guard[T]) run(in *instance[T], timeout clock.Timer) {
	err := protect(in.ctx, "build", func(ctx context.Context) (err error) {
		in.value, err = g.build(ctx, in.creds.credentials())
		switch {
		case err == nil && nilness.IsNil(in.value):
			return errors.New("the builder returned nil and no error")
		case g.isAuthFailure(err) && !errors.As(err, new(*failure)): // Another guard has its own pause.
			return Reject(err)
		}
		return err
	})
	timeout.Stop()

	g.mu.Lock()
	defer g.mu.Unlock()
	in.returned = true
	now := g.clock.Now()
	if err == nil && in.expired(now) {
		err = errAlreadyExpired
	} else if err == nil {
		in.built = now
	}
	defer in.release()
	if g.running != in {
		if g.abandoned--; g.abandoned == maxAbandoned-1 {
			g.announce()
		}
		return
	}
	g.running = nil
	g.announce()
	if err != nil {
		g.fail(in, err)
	} else if in.resets == g.resets {
		g.drop()
		g.delayOverdueRenewal(in)
		in.refs++
		g.held, g.pause.err, g.pause.backoff = in, nil, 0
		g.record(Event{Reason: Built, Duration: now.Sub(in.started)})
	}
}

// The caller of each function below holds the mutex.

// outdated reports whether a build is needed.
func (g *Guard[T]) outdated() bool {
	in := g.held
	return in == nil || !in.creds.equal(g.creds) || !in.expire.IsZero() && !g.clock.Now().Before(in.renew)
}

// buildIfDue starts a build if one is needed and nothing forbids it.
func (g *Guard[T]) buildIfDue(caller context.Context) {
	needed := g.wanted && g.running == nil && g.outdated()
	if !needed || g.pending || g.creds == nil || g.abandoned >= maxAbandoned || g.pauseLeft() > 0 {
		return
	}
	g.useLoggerOf(caller)
	in := &instance[T]{guard: g, creds: g.creds, started: g.clock.Now(), resets: g.resets, refs: 1}
	in.group = g.group
	in.ctx, in.cancel = context.WithCancelCause(context.WithValue(g.context(g.creds), scopeKey{}, &in.scope))
	g.running = in
	go g.run(in, g.after(g.timeout, func() {
		if g.running == in {
			cause := fmt.Errorf("no result after %v: %w", g.timeout, context.DeadlineExceeded)
			g.abandon(cause)
			g.announce()
			g.fail(in, cause)
		}
	}))
}

// fail records the failure of a build. cause holds no credentials.
func (g *Guard[T]) fail(in *instance[T], cause error) {
	failed := g.newFailure(ErrBuildFailed, cause)
	in.cancel(failed)
	var schedule []time.Duration
	if isRejection(cause) {
		schedule = afterRejectedLogin
	}
	// If the build was started before a reset, only a rejection still matters.
	if schedule != nil || in.resets == g.resets {
		failed = g.startPause(failed, in.creds, schedule, 0)
		in.err = failed
	}
	g.record(Event{Reason: BuildFailed, Duration: g.clock.Since(in.started), Err: failed})
}

// abandon cancels the running build, if there is one, and lets the next one start.
func (g *Guard[T]) abandon(why error) {
	if g.running != nil {
		g.running.cancel(why)
		g.running = nil
		g.abandoned++
	}
}

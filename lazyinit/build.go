package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

// maxAbandoned caps the goroutines lost to a builder that ignores its context.
const maxAbandoned = 4

var (
	errTooManyAbandoned = fmt.Errorf("%d cancelled builds have not returned, so no other is started; make the builder honour its context", maxAbandoned)
	errSuperseded       = errors.New(errorPrefix + "the credentials changed during the build")
	errGoexit           = errors.New("runtime.Goexit was called")
)

// attempt is one run of the builder. Only g.attempt may store its result.
type attempt[T any] struct {
	scope   *scope
	started time.Time
	timer   clock.Timer
	done    chan struct{}
	// err is final once done is closed. Nil tells waiters to look again.
	err *failure
}

// buildIfDue starts a build if one is needed and nothing forbids it. The caller
// holds g.mu.
func (g *Guard[T]) buildIfDue() {
	needed := g.wanted && !g.closed && g.attempt == nil && g.ready.Load() == nil
	possible := !g.creds.isZero() && g.reading == nil && g.abandoned < maxAbandoned
	if !needed || !possible {
		return
	}
	now := g.cfg.clock.Now()
	if g.buildErr != nil && now.Before(g.retryAt) {
		return
	}
	ctx, s := newScope(g.creds)
	a := &attempt[T]{scope: s, started: now, done: make(chan struct{})}
	a.timer = g.cfg.clock.AfterFunc(g.cfg.timeout, func() { g.timeOut(a) })
	g.attempt = a
	go g.run(ctx, a)
}

func (g *Guard[T]) run(ctx context.Context, a *attempt[T]) {
	var value T
	err := errGoexit
	defer func() {
		var failed *failure
		if err != nil {
			failed = newFailure(g.subject, ErrBuildFailed, err, a.scope.creds)
		}
		g.finish(a, value, failed)
	}()
	err = protect("lazyinit build", a.scope.creds, func() (err error) {
		value, err = g.build(ctx, a.scope.creds)
		if err == nil && nilness.IsNil(value) {
			return errors.New("the builder returned nil and no error")
		}
		return err
	})
}

func (g *Guard[T]) finish(a *attempt[T], value T, failed *failure) {
	rejected := failed != nil && isRejection(failed.cause())
	g.mu.Lock()
	defer g.unlock()
	if g.attempt != a {
		g.abandoned--
		g.closeInBackground(a.scope, failed == nil)
		return
	}
	if failed != nil {
		g.fail(a, failed, rejected)
		a.scope.cancel(failed)
		g.closeInBackground(a.scope, false)
	} else {
		g.drop()
		g.held = newInstance(value, a.scope)
		g.ready.Store(g.held)
		g.forgetFailures()
		g.record(Event{Reason: Built, Duration: g.cfg.clock.Since(a.started)})
	}
	g.endAttempt()
}

func (g *Guard[T]) timeOut(a *attempt[T]) {
	g.mu.Lock()
	defer g.unlock()
	if g.attempt != a {
		return
	}
	cause := fmt.Errorf("no result after %v: %w", g.cfg.timeout, context.DeadlineExceeded)
	g.fail(a, newFailure(g.subject, ErrBuildFailed, cause), false)
	g.abandon(cause)
}

// The caller of each function below holds g.mu.

func (g *Guard[T]) fail(a *attempt[T], failed *failure, rejected bool) {
	if g.backoff == nil {
		g.backoff = growingPauses(g.cfg.firstBackoff, g.cfg.maxBackoff)
	}
	pause := g.backoff()
	if rejected {
		pause = g.cfg.rejectionPause
	}
	now := g.cfg.clock.Now()
	a.err = failed.retryIn(pause)
	g.buildErr, g.retryAt = a.err, now.Add(pause)
	g.record(Event{Reason: BuildFailed, Duration: now.Sub(a.started), Err: a.err})
}

func (g *Guard[T]) forgetFailures() {
	g.buildErr, g.backoff = nil, nil
}

// abandon cancels the running build, if any, and lets the next one start.
func (g *Guard[T]) abandon(why error) {
	if g.attempt != nil {
		g.attempt.scope.cancel(why)
		g.abandoned++
		g.endAttempt()
	}
}

func (g *Guard[T]) endAttempt() {
	g.attempt.timer.Stop()
	close(g.attempt.done)
	g.attempt = nil
}

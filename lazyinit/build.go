package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

// maxAbandoned caps the goroutines lost to a builder that ignores its context.
const maxAbandoned = 4

var (
	errTooManyAbandoned = fmt.Errorf("%d cancelled builds have not returned, so no other is started; make the builder honour its context", maxAbandoned)
	errSuperseded       = errors.New(errorPrefix + "the credentials changed during the build")
)

// attempt is one run of the builder. Only g.attempt may store its result.
type attempt[T any] struct {
	scope   *scope
	log     klog.Logger
	started time.Time
	timer   clock.Timer
	done    chan struct{}
	// err is final once done is closed. Nil tells waiters to look again.
	err *failure
}

// buildIfDue starts a build if one is needed and nothing forbids it. Of the
// caller's context it takes only the logger. The caller holds g.mu.
func (g *Guard[T]) buildIfDue(caller context.Context) {
	needed := g.wanted && !g.closed && g.attempt == nil && g.ready.Load() == nil
	possible := !g.creds.isZero() && g.reading == nil && g.abandoned < maxAbandoned
	if !needed || !possible || g.pauseLeft() > 0 {
		return
	}
	ctx, s := newScope(g.creds, g.cfg.timeout)
	a := &attempt[T]{scope: s, log: klog.FromContext(caller), started: g.cfg.clock.Now(), done: make(chan struct{})}
	a.timer = g.cfg.clock.AfterFunc(g.cfg.timeout, func() { g.timeOut(a) })
	g.attempt = a
	go g.run(ctx, a)
}

func (g *Guard[T]) run(ctx context.Context, a *attempt[T]) {
	in := newInstance[T](a.scope)
	err := protect(g.scrubbing(ctx, a.scope.creds), "lazyinit build", func(ctx context.Context) (err error) {
		in.value, err = g.build(ctx, a.scope.creds)
		if err == nil && nilness.IsNil(in.value) {
			return errors.New("the builder returned nil and no error")
		}
		return err
	})
	in.life, in.built = a.scope.endBuild(), g.cfg.clock.Now()
	if err == nil && in.life != nil && !in.built.Before(in.life.expire) {
		err = errBornExpired
	}
	var failed *failure
	if err != nil {
		failed = newFailure(g.subject, ErrBuildFailed, err, g.secrets(a.scope.creds)...)
	}
	g.finish(a, in, failed)
}

func (g *Guard[T]) finish(a *attempt[T], in *instance[T], failed *failure) {
	rejected := failed != nil && isRejection(failed.cause())
	g.mu.Lock()
	defer g.unlock()
	if g.attempt != a {
		if g.abandoned--; g.abandoned == maxAbandoned-1 {
			g.wakeIfWaiting()
		}
		g.closeInBackground(a.scope, failed == nil)
		return
	}
	if failed != nil {
		g.fail(a, failed, rejected)
		a.scope.cancel(failed)
		g.closeInBackground(a.scope, false)
	} else {
		g.drop()
		g.putOffIfOverdue(in.life, in.built)
		g.held = in
		g.ready.Store(in)
		g.forgetFailures()
		g.wakeIfWaiting()
		g.record(Event{Reason: Built, Duration: in.built.Sub(a.started)})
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

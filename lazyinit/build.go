package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

// maxAbandoned caps the goroutines lost to a builder that ignores its context.
const maxAbandoned = 4

var (
	errTooManyAbandoned = fmt.Errorf("%d cancelled builds have not returned, so no other is started; make the builder honour its context", maxAbandoned)
	errSuperseded       = errors.New(errorPrefix + "the credentials changed during the build")
	errBornExpired      = errors.New("the value had expired before it could be used; check the times given to RenewAt, and the clock")
)

// builds is the state that limits logins. In a Keyed or a Pool it belongs to the
// key and passes from an evicted guard to the next, so that no rejection is lost.
type builds[T any] struct {
	// wake enqueues the objects that use the key. It is nil outside a Pool.
	wake func()

	mu        sync.Mutex
	running   *instance[T]
	abandoned int // cancelled builds that have not returned
	pause     pause
	// progress is closed when a build or a reading ends. It is nil if nobody waits.
	progress chan struct{}
	// waiting is set if an object may have gone without a current value since the last wake.
	waiting bool
	// afterUnlock holds the wakes and events, so that whoever is told of a change finds it made.
	afterUnlock []func()
}

// instance is one run of the builder, and then its value.
type instance[T any] struct {
	*scope
	value   T
	creds   Credentials
	hide    func(string) string
	started time.Time
	timeout clock.Timer
	// worked is set once a Use callback has succeeded with the value.
	worked atomic.Bool

	// These are guarded by the guard's mutex.
	built time.Time // zero unless the builder succeeded
	err   *failure  // for those who waited for the build
	// users counts the calls of Use, plus one for the guard. The last closes the value.
	users int

	closeErr error
}

func (b *builds[T]) unlock() {
	due := b.afterUnlock
	b.afterUnlock = nil
	b.mu.Unlock()
	for _, fn := range due {
		fn()
	}
}

func (g *Guard[T]) run(in *instance[T]) {
	err := protect(in.ctx, "build", func(ctx context.Context) (err error) {
		in.value, err = g.build(ctx, in.creds)
		switch {
		case err == nil && nilness.IsNil(in.value):
			return errors.New("the builder returned nil and no error")
		case g.cfg.isAuthFailure(err) && !errors.As(err, new(*failure)): // Another guard has its own pause.
			return Reject(err)
		}
		return err
	})
	in.endBuild()
	now := g.cfg.clock.Now()
	if err == nil && in.expired(now) {
		err = errBornExpired
	}
	err = redacted(err, in.hide)

	g.mu.Lock()
	defer g.unlock()
	if err == nil {
		in.built = now
	}
	if g.running != in {
		if g.abandoned--; g.abandoned == maxAbandoned-1 {
			g.wakeIfWaiting()
		}
		g.release(in)
		return
	}
	g.endRun()
	g.wakeIfWaiting()
	switch {
	case err != nil:
		g.fail(in, err)
		g.release(in)
	case g.closed:
		g.release(in)
	default:
		g.drop()
		g.putOffIfOverdue(in)
		g.held, g.pause.err, g.pause.failures = in, nil, 0
		g.record(Event{Reason: Built, Duration: now.Sub(in.started)})
	}
}

func (g *Guard[T]) timeOut(in *instance[T]) {
	g.mu.Lock()
	defer g.unlock()
	if g.running == in {
		cause := fmt.Errorf("no result after %v: %w", g.cfg.timeout, context.DeadlineExceeded)
		g.abandon(cause)
		g.wakeIfWaiting()
		g.fail(in, cause)
	}
}

// The caller of each function below holds the mutex.

// outdated reports whether a build is needed.
func (g *Guard[T]) outdated() bool {
	in := g.held
	return in == nil || !in.creds.equal(g.creds) || !in.expire.IsZero() && !g.cfg.clock.Now().Before(in.renew)
}

// buildIfDue starts a build if one is needed and nothing forbids it.
func (g *Guard[T]) buildIfDue(caller context.Context) {
	needed := g.wanted && g.running == nil && g.outdated()
	if !needed || g.pending || g.creds.isZero() || g.abandoned >= maxAbandoned || g.pauseLeft() > 0 {
		return
	}
	g.useLoggerOf(caller)
	in := &instance[T]{creds: g.creds, started: g.cfg.clock.Now(), users: 1}
	in.hide = g.hider(g.creds)
	in.scope = newScope(g.context(g.creds), g.cfg.timeout)
	in.timeout = g.cfg.clock.AfterFunc(g.cfg.timeout, func() { g.timeOut(in) })
	g.running = in
	go g.run(in)
}

// fail records the failure of a build. cause holds no credentials.
func (g *Guard[T]) fail(in *instance[T], cause error) {
	failed := newFailure(g.subject, ErrBuildFailed, cause)
	in.cancel(failed)
	var steps []time.Duration
	if isRejection(cause) {
		steps = afterRejectedLogin
	}
	// Of an evicted guard's failures, only a rejection concerns the next guard.
	if steps != nil || !g.closed {
		failed = g.startPause(failed, in.creds, steps, 0)
		in.err = failed
	}
	g.record(Event{Reason: BuildFailed, Duration: g.cfg.clock.Since(in.started), Err: failed})
}

// abandon cancels the running build, if any, and lets the next one start.
func (b *builds[T]) abandon(why error) {
	if b.running != nil {
		b.running.cancel(why)
		b.abandoned++
		b.endRun()
	}
}

func (b *builds[T]) endRun() {
	b.running.timeout.Stop()
	b.running = nil
	b.signalProgress()
}

func (b *builds[T]) signalProgress() {
	if b.progress != nil {
		close(b.progress)
		b.progress = nil
	}
}

func (b *builds[T]) wakeIfWaiting() {
	if b.waiting && b.wake != nil {
		b.afterUnlock = append(b.afterUnlock, b.wake)
	}
	b.waiting = false
}

package lazyinit

import (
	"errors"
	"math/rand/v2"
	"time"

	"k8s.io/utils/clock"
)

// lockoutWindow is the time in which no more than three logins are rejected.
// Failures are forgotten when it has passed since their last pause.
const lockoutWindow = 3 * time.Minute

// These are the pauses after the first rejections in a row. The pause of
// WithRejectionPause follows them, and caps them.
var (
	// The backend may only be late in getting a new password.
	afterRejectedLogin = []time.Duration{10 * time.Second, time.Minute}
	// One refused call can be chance, such as a restart of the backend.
	afterRefusedCall = []time.Duration{0, 10 * time.Second, lockoutWindow}
)

var errCallsRefused = Reject(errors.New("logging in works, but calls are refused right after it; check the account's permissions"))

// pause counts the recent failures of one set of credentials.
type pause struct {
	creds Credentials
	// These count the failed builds since the last good one, the refusals of values
	// that had worked, and the failures of either kind that could lock the account.
	failures, refusals, rejections int
	// No build starts before until, if err is set. A successful build clears err.
	until time.Time
	err   *failure
	timer clock.Timer // wakes a Pool's objects at until
}

func (p *pause) reset() {
	stop(p.timer)
	*p = pause{}
}

func stop(timer clock.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

// next counts a failure, and returns how long to pause after it. A rejection is a
// failure that could lock the account. refusedCall says that the build had succeeded.
func (p *pause) next(cfg *config, rejected, refusedCall bool) time.Duration {
	if rejected {
		steps := afterRejectedLogin
		if refusedCall {
			steps = afterRefusedCall
		}
		if p.rejections++; p.rejections > len(steps) {
			return cfg.rejectionPause
		}
		return min(steps[p.rejections-1], cfg.rejectionPause)
	}
	count := &p.failures
	if refusedCall {
		count = &p.refusals
	}
	if *count++; refusedCall && *count == 1 {
		return 0
	}
	length := cfg.firstBackoff
	for range *count - 1 {
		length += min(length, cfg.maxBackoff-length)
	}
	// The jitter only shortens a pause, so that the limit holds.
	return length - rand.N(length/5+1)
}

// The caller of each function below holds g.mu.

// startPause returns failed with the time that is left of its pause. The pause
// after a refused call counts from the login, so sessions that outlast it never wait.
func (g *Guard[T]) startPause(in *instance[T], failed *failure, rejected, refusedCall bool) *failure {
	p, now := &g.pause, g.cfg.clock.Now()
	if now.Sub(p.until) >= lockoutWindow {
		p.reset()
	}
	length := p.next(g.cfg, rejected, refusedCall)
	if refusedCall {
		length = max(0, length-now.Sub(in.built))
	}
	p.creds, p.until, p.err = in.creds, now.Add(length), nil
	if length == 0 {
		return nil
	}
	p.err = failed.retryIn(length)
	g.waiting = g.waiting || g.held == nil
	if b := g.builds; b.wake != nil {
		stop(p.timer)
		p.timer = g.cfg.clock.AfterFunc(length, func() {
			b.mu.Lock()
			defer b.unlock()
			b.wakeIfWaiting()
		})
	}
	return p.err
}

// pauseLeft is not positive if a build may start.
func (g *Guard[T]) pauseLeft() time.Duration {
	if g.pause.err == nil {
		return 0
	}
	return -g.cfg.clock.Since(g.pause.until)
}

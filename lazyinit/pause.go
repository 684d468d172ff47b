package lazyinit

import (
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"k8s.io/utils/clock"
)

// lockoutWindow is the time in which no more than three logins are rejected.
// Failures are forgotten when it has passed since their last pause.
const lockoutWindow = 3 * time.Minute

// longPause stands for the pause of WithRejectionPause, which caps all others.
const longPause = math.MaxInt64

// These are the pauses after rejections in a row. The last of each repeats.
var (
	// The backend may only be late in getting a new password.
	afterRejectedLogin = []time.Duration{10 * time.Second, time.Minute, longPause}
	// One refused call can be chance, such as a restart of the backend.
	afterRefusedCall = []time.Duration{0, 10 * time.Second, lockoutWindow, longPause}
	// If the value seems to have worked, other calls may depend on the next one.
	afterShortSession = []time.Duration{0, 10 * time.Second, lockoutWindow, provenAfter}
)

var errCallsRefused = Reject(errors.New("logging in works, but calls are refused right after it; check the account's permissions"))

// pause counts the recent failures of one set of credentials.
type pause struct {
	creds Credentials
	// failures counts the failed builds since the last good one. rejections counts
	// the rejected logins and refused values, which could lock the account.
	failures, rejections int
	// reread is set once a read after an invalidation has brought other credentials.
	reread bool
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

// follow moves the counts to creds. reread says that an invalidation had them read.
func (p *pause) follow(creds Credentials, reread bool) {
	switch {
	case creds.equal(p.creds):
	case !reread:
		p.reset()
	case !p.reread:
		p.creds, p.reread, p.err = creds, true, nil
	default:
		// A source may differ at each read, as by a timestamp beside the same password.
		p.creds = creds
	}
}

// next counts a failure, and returns how long to pause after it. steps is nil
// unless the failure is a rejection.
func (p *pause) next(cfg *config, steps []time.Duration) time.Duration {
	if steps != nil {
		p.rejections++
		return min(steps[min(p.rejections, len(steps))-1], cfg.rejectionPause)
	}
	p.failures++
	length := cfg.firstBackoff
	for range p.failures - 1 {
		length += min(length, cfg.maxBackoff-length)
	}
	// The jitter only shortens a pause, so that the limit holds.
	return length - rand.N(length/5+1)
}

// The caller of each function below holds g.mu.

// startPause returns failed with the time that is left of its pause, or nil. age is
// that of a refused value, whose pause counts from its login.
func (g *Guard[T]) startPause(failed *failure, creds Credentials, steps []time.Duration, age time.Duration) *failure {
	p, now := &g.pause, g.cfg.clock.Now()
	if now.Sub(p.until) >= lockoutWindow {
		p.reset()
	}
	length := max(0, p.next(g.cfg, steps)-age)
	p.creds, p.until, p.err = creds, now.Add(length), nil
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

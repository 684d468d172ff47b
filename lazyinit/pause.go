package lazyinit

import (
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"k8s.io/utils/clock"
)

// lockoutWindow is the period in which at most three logins are rejected. Failures
// are forgotten when this long has passed since the end of their last pause.
const lockoutWindow = 3 * time.Minute

// longPause stands for the pause of WithRejectionPause, which limits all others.
const longPause = math.MaxInt64

// Each schedule lists the pauses after consecutive rejections. The last pause repeats.
var (
	// The backend may get a new password a little later than the Secret does.
	afterRejectedLogin = []time.Duration{10 * time.Second, time.Minute, longPause}
	// One refused call may have a passing cause, such as a restart of the backend.
	afterRefusedCall = []time.Duration{0, 10 * time.Second, lockoutWindow, longPause}
	// If the value seems to have worked, other calls may succeed with the next one.
	afterShortSession = []time.Duration{0, 10 * time.Second, lockoutWindow, provenAfter}
)

var errCallsRefused = Reject(errors.New("logging in works, but calls are refused right after it; check the account's permissions"))

// pause holds the recent failures of one set of credentials.
type pause struct {
	creds *snapshot
	// backoff is the last pause after a failed build, before jitter. A successful
	// build sets it to zero.
	backoff time.Duration
	// rejections counts the rejected logins and the invalidated values, which
	// could lock the account.
	rejections int
	// refreshed is set once a read after an invalidation has found other credentials.
	refreshed bool
	// If err is set, no build starts before until. A successful build clears err.
	until time.Time
	err   *failure
	timer clock.Timer // enqueues a Pool's objects at until
}

func (p *pause) clear() {
	stop(p.timer)
	*p = pause{}
}

// moveTo ends the pause if creds differ from those that failed. refreshed means that
// they were read because of an invalidation. Such a read ends a pause only once,
// and keeps the counts. Otherwise a source that differs at each read, as with a
// timestamp beside the same password, would never pause.
func (p *pause) moveTo(creds *snapshot, refreshed bool) {
	switch {
	case creds.equal(p.creds):
	case !refreshed:
		p.clear()
	case !p.refreshed:
		p.refreshed, p.err = true, nil
	}
	p.creds = creds
}

// The caller of each function below holds the mutex.

// startPause counts a failure of creds. schedule is nil unless the failure is a
// rejection. age is the age of an invalidated value, whose pause counts from its
// login. The result is failed with its RetryAfter set, or nil if there is no pause.
func (g *Guard[T]) startPause(failed *failure, creds *snapshot, schedule []time.Duration, age time.Duration) *failure {
	p, now := &g.pause, g.clock.Now()
	if now.Sub(p.until) >= lockoutWindow {
		p.clear()
	}
	var length time.Duration
	if schedule != nil {
		p.rejections++
		length = max(0, min(schedule[min(p.rejections, len(schedule))-1], g.rejectionPause)-age)
	} else {
		// This doubles the backoff without overflowing. The jitter only shortens
		// a pause, so that the limit holds.
		p.backoff = max(g.firstBackoff, p.backoff+min(p.backoff, g.maxBackoff-p.backoff))
		length = p.backoff - rand.N(p.backoff/5+1)
	}
	stop(p.timer)
	p.creds, p.until, p.err = creds, now.Add(length), nil
	if length > 0 {
		p.err, p.timer = failed.retryIn(length), g.after(length, g.announce)
		g.wakeDue = g.wakeDue || g.held == nil
	}
	return p.err
}

// pauseLeft is zero or negative if there is no pause.
func (g *Guard[T]) pauseLeft() time.Duration {
	if g.pause.err == nil {
		return 0
	}
	return -g.clock.Since(g.pause.until)
}

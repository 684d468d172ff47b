package lazyinit

import (
	"errors"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
)

const (
	firstBrakePause = time.Second
	// provenAfter is the age from which a refusal says that the session has
	// ended, and not that it never worked.
	provenAfter = time.Minute
)

var errCallsRefused = Reject(errors.New("logging in works, but calls are refused right after it; check the account's permissions"))

// pause is the last failure, and the time before which no build starts.
type pause struct {
	err   *failure
	until time.Time
	// rejected is set if trying again could lock the account.
	rejected bool
	timer    clock.Timer // only in a Pool
}

// refusal is a pause after a rejection, which outlives an evicted guard.
type refusal struct {
	creds Credentials
	err   *failure
	until time.Time
	brake wait.DelayFunc
}

// growingPauses doubles from first up to limit. The jitter only shortens a pause,
// so that the limit holds and still spreads replicas out.
func growingPauses(first, limit time.Duration) wait.DelayFunc {
	return wait.Backoff{Duration: first - first/5, Cap: limit - limit/5, Factor: 2, Jitter: 0.249, Steps: math.MaxInt}.DelayFunc()
}

// bequest returns what the next guard for the same key must know, or nil.
func (g *Guard[T]) bequest() *refusal {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pause != nil && g.pause.rejected {
		return &refusal{g.creds, g.pause.err, g.pause.until, g.brake}
	}
	return g.inherited
}

// inherit must be called before anyone asks for the value.
func (g *Guard[T]) inherit(r *refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inherited = r
	g.resumeInherited()
}

// The caller of each function below holds g.mu.

func (g *Guard[T]) resumeInherited() {
	r := g.inherited
	if r == nil || g.creds.isZero() {
		return
	}
	g.inherited = nil
	if r.creds.equal(g.creds) {
		g.brake = r.brake
		_ = g.startPause(r.err, r.until.Sub(g.cfg.clock.Now()), true)
	}
}

func (g *Guard[T]) fail(a *attempt[T], failed *failure, rejected bool) {
	if g.backoff == nil {
		g.backoff = growingPauses(g.cfg.firstBackoff, g.cfg.maxBackoff)
	}
	length := g.backoff()
	if rejected {
		length = g.cfg.rejectionPause
	}
	g.wakeIfWaiting() // Those who left early have yet to hear of the failure.
	err := g.startPause(failed, length, rejected)
	if g.attempt == a {
		a.err = err
	}
	g.recordTo(a.log, Event{Reason: BuildFailed, Duration: g.cfg.clock.Since(a.started), Err: err})
}

// applyBrake follows the invalidation of a value of the given age. It returns
// the failure that callers now get, if any.
func (g *Guard[T]) applyBrake(age time.Duration) error {
	switch {
	case !g.cfg.brake || age >= provenAfter:
		return nil
	case g.brake == nil:
		// Once can be chance, such as a restart of the backend.
		g.brake = growingPauses(min(firstBrakePause, g.cfg.rejectionPause), g.cfg.rejectionPause)
		return nil
	case g.pause != nil && g.pause.rejected && g.pauseLeft() > 0:
		return nil // A rejected renewal has stopped the logins already.
	}
	return g.startPause(newFailure(g.subject, ErrBuildFailed, errCallsRefused), g.brake(), true)
}

func (g *Guard[T]) startPause(failed *failure, length time.Duration, rejected bool) *failure {
	g.endPause()
	g.pause = &pause{err: failed.retryIn(length), until: g.cfg.clock.Now().Add(length), rejected: rejected}
	g.waiting = g.waiting || g.held == nil
	if g.wake != nil {
		g.pause.timer = g.cfg.clock.AfterFunc(length, func() {
			g.mu.Lock()
			defer g.unlock()
			g.wakeIfWaiting()
		})
	}
	return g.pause.err
}

// pauseLeft is not positive if a build may start.
func (g *Guard[T]) pauseLeft() time.Duration {
	if g.pause == nil {
		return 0
	}
	return g.pause.until.Sub(g.cfg.clock.Now())
}

func (g *Guard[T]) endPause() {
	if g.pause != nil && g.pause.timer != nil {
		g.pause.timer.Stop()
	}
	g.pause = nil
}

func (g *Guard[T]) forgetFailures() {
	g.endPause()
	g.backoff = nil
}

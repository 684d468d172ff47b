package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	tick         = 5 * time.Millisecond
	burstGap     = 4 * tick        // This long without a request ends a burst of requests.
	observeEvery = 40 * tick       // Reading the state this often finds the changes that no write announces.
	maxRelist    = 5 * time.Second // An informer pauses for less than this after its watch has broken.
)

// reaction is how long a controller gets to respond to its start or to a fault. By default
// that is more than the two polls of 100 ms in which controller-runtime waits for its caches.
func (s *settings) reaction() time.Duration { return s.quiet / 4 }

// awaitIdle waits until the controller has been idle for the time d.
func (r *run) awaitIdle(d time.Duration) { r.fail(r.await(r.timeout, d, anyState, false)) }

// awaitState waits until the controller is idle in a state for which accept returns nil.
func (r *run) awaitState(accept func() error) {
	r.fail(r.await(r.timeout, max(r.quiet/50, tick), accept, true))
}

// idleLimit is how long the controller may be idle in a state with this problem, beyond its longest pause in a baseline run.
func (r *run) idleLimit(problem error) time.Duration {
	switch f := r.trial.Load(); {
	case r.quick || r.findings[r.cause(problem)] != nil:
		return r.reaction() // The failure will be tried again, or is already known.
	case f.kind == restart && f.injected.Load():
		return r.restartPatience
	}
	return r.patience
}

// await returns nil once the controller has been idle for the time quiet and accept returns nil, or if the
// controller stays down. It returns accept's error after the timeout or, with giveUp, after [run.idleLimit].
//
// Time is counted in ticks. A tick that the controller spends waiting for the server does not count as idle,
// and counts only a little towards the timeout. So all limits stretch when the machine is slow.
func (r *run) await(timeout, quiet time.Duration, accept func() error, giveUp bool) error {
	// These are the times since the last sign of work, change of state, request, and reading of the state.
	var idle, unchanged, silent, unobserved time.Duration
	var problem error
	changedAt, timedOut := time.Now(), fmt.Errorf("after %v the controller is still sending requests", timeout)
	for waited := tick; waited < timeout+quiet; waited += tick {
		if r.supervise(); r.err != nil || r.process == nil {
			return nil
		}
		time.Sleep(tick)
		need, wasIdle := quiet, idle
		f := r.trial.Load()
		if faultDue := f.target != "" && !f.injected.Load() && r.stage == f.stage; faultDue || r.reacting.Load() {
			need = max(need, r.reaction())
		}
		answered, waiting := r.answered.Swap(false), r.inFlight.Load() > 0
		if waiting && !answered {
			waited -= tick * 4 / 5
		}
		if r.working.Swap(false) || !r.process.started.Load() || r.watchDown.Load() && waited < min(maxRelist, timeout/2) {
			idle = 0
		} else if answered || !waiting {
			idle += tick
			unchanged += tick
		}
		silent += tick
		unobserved += tick
		if answered || waiting {
			silent = 0
		}
		// Read the state after a burst of requests, when the controller has been idle for long enough, and at intervals.
		becameIdle := wasIdle < need && idle >= need && silent > burstGap
		interval := observeEvery
		if unchanged > r.settle { // A change is unlikely by now, and each reading costs requests.
			interval *= 5
		}
		if silent != burstGap && !becameIdle && unobserved < interval {
			continue
		}

		unobserved = 0
		changed, err := r.observe()
		if len(changed) > 0 {
			// The controller's own timers follow the clock, so its pauses are not counted in ticks.
			if unchanged > r.reaction()/2 {
				r.pause = max(r.pause, time.Since(changedAt))
			}
			if problem == nil && unchanged > r.settle*2/3 {
				r.nearlyMissed = true
			}
			idle = min(idle, silent, burstGap) // The change came with the last burst.
			unchanged, problem, changedAt = 0, nil, time.Now()
			if waited > timeout/2 {
				timedOut = fmt.Errorf("%s is still changing; if it always does, use WithIgnore", changed[0])
			}
		}
		switch {
		case f.kind == "" && !giveUp && r.writesBeforeChange > maxWrites:
			return fmt.Errorf("the controller has made more than %d writes, which is the limit for a stage; "+
				"use fewer objects, or look in the story for a write that it repeats for ever", maxWrites)
		case r.working.Load() || idle < need: // The controller is not idle yet.
		case err != nil: // A conversion webhook may not be listening yet.
			problem = fmt.Errorf("the state cannot be read: %w", err)
		default:
			if problem = accept(); problem == nil || giveUp && idle > r.longestPause+r.idleLimit(problem) {
				r.reacting.Store(false)
				return problem
			}
		}
	}
	if !r.process.started.Load() {
		problem = errors.New("the controller has made no request; it must build its clients from the config it is given, and keep its WrapTransport")
	}
	return cmp.Or(problem, timedOut)
}

func anyState() error { return nil }

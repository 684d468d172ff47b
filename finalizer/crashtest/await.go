package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

const (
	tick      = 5 * time.Millisecond
	burstGap  = 4 * tick        // Silence that ends a burst of requests.
	lookEvery = 40 * tick       // For changes that no write announces.
	maxRelist = 5 * time.Second // Longer than an informer pauses after its watch has broken.
)

// reaction is how long a controller gets to respond to its start or a fault. By default
// that is more than the two polls of 100 ms in which controller-runtime waits for its caches.
func (s *settings) reaction() time.Duration { return s.quiet / 4 }

// rest returns once nothing has happened for the time d.
func (r *run) rest(d time.Duration) error { return r.await(r.timeout, d, nil, anyState) }

// reach waits until the controller rests in a state that accept takes. It gives up when the
// controller has been idle in another state for longer than it ever paused without faults, and then some.
func (r *run) reach(accept func() error) error {
	return r.await(r.timeout, max(r.quiet/50, tick), func(problem error) time.Duration {
		// A failure that will be tried again, or that is already known, is not worth the wait.
		if r.tentative || r.findings[r.cause(problem)] != nil {
			return r.longestPause + r.reaction()
		}
		return r.longestPause + r.patience
	}, accept)
}

// await returns once nothing has happened for the time rest and accept returns nil. It also
// returns if the controller stays down, or has been idle for longer than patience, if that is given.
//
// Time is counted in ticks, and a tick that the controller spends waiting for the server
// is no rest. So all limits stretch when the machine is slow.
func (r *run) await(timeout, rest time.Duration, patience func(error) time.Duration, accept func() error) error {
	var idle, unchanged, silent, sinceLook time.Duration // Since the last sign of work, change, request and look.
	var problem error
	changedAt, restless := time.Now(), fmt.Errorf("after %v the controller is still sending requests", timeout)
	for waited := time.Duration(0); waited < timeout+rest; waited += tick {
		if err := r.supervise(); err != nil || r.process == nil {
			return err
		}
		time.Sleep(tick)
		need, wasIdle := rest, idle
		f := r.trial.Load()
		if faultDue := f.kind != "" && !f.struck.Load() && r.stage.Load() == int64(f.stage); faultDue || r.reacting.Load() {
			need = max(need, r.reaction())
		}
		answered, waiting := r.answered.Swap(false), r.inFlight.Load() > 0
		if r.news.Swap(false) || !r.process.started.Load() || r.blind.Load() && waited < min(maxRelist, timeout/2) {
			idle = 0
		} else if answered || !waiting {
			idle, unchanged = idle+tick, unchanged+tick
		}
		silent, sinceLook = silent+tick, sinceLook+tick
		if answered || waiting {
			silent = 0
		}
		// Look after a burst, when the rest is over, and now and then.
		rested := wasIdle < need && idle >= need && silent > burstGap
		if silent != burstGap && !rested && sinceLook < lookEvery {
			continue
		}

		sinceLook = 0
		changed, err := r.look()
		if len(changed) > 0 {
			// The controller's own timers follow the clock, so its pauses are not counted in ticks.
			pause := time.Since(changedAt)
			if changedAt = time.Now(); unchanged > r.reaction()/2 {
				r.view.pause = max(r.view.pause, pause)
			}
			if problem == nil && unchanged > r.settle*2/3 {
				r.view.nearlyMissed = true
			}
			idle, unchanged, problem = min(idle, silent, burstGap), 0, nil // The change came with the last burst.
			if waited > timeout/2 {
				restless = fmt.Errorf("%s is still changing; if it always does, use WithIgnore", changed[0])
			}
		}
		switch {
		case f.kind == "" && patience == nil && r.planned+r.view.changedAt > maxWrites:
			return fmt.Errorf("the controller has made more than %d writes, which is the limit; "+
				"use fewer objects, or look in the story for a write that it repeats for ever", maxWrites)
		case r.news.Load() || idle < need: // It is still at work.
		case err != nil: // A conversion webhook may not be listening yet.
			problem = fmt.Errorf("the state cannot be read: %w", err)
		default:
			if problem = accept(); problem == nil || patience != nil && idle > patience(problem) {
				r.reacting.Store(false)
				return problem
			}
		}
	}
	if !r.process.started.Load() {
		problem = errors.New("the controller has made no request; it must build its clients from the config it is given, and keep its WrapTransport")
	}
	return cmp.Or(problem, restless)
}

func anyState() error { return nil }

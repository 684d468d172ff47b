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

// await returns once nothing has happened for the time rest and accept returns nil.
// It also returns if the controller stays down.
//
// Time is counted in ticks, and a tick that the controller spends waiting for the server
// is no rest. So both limits stretch when the machine is slow.
func (r *run) await(timeout, rest time.Duration, accept func() error) error {
	var idle, silent, sinceLook time.Duration // Since the last sign of work, request and look.
	var problem, restless error
	for waited := time.Duration(0); waited < timeout+rest; waited += tick {
		if err := r.supervise(); err != nil || r.process == nil {
			return err
		}
		time.Sleep(tick)
		need, wasIdle := rest, idle
		if faultDue := !r.struck.Load() && r.stage.Load() == int64(r.fault.stage); faultDue || r.reacting.Load() {
			need = max(need, r.reaction())
		}
		answered, waiting := r.answered.Swap(false), r.inFlight.Load() > 0
		if r.news.Swap(false) || !r.process.started.Load() || r.blind.Load() && waited < min(maxRelist, timeout/2) {
			idle = 0
		} else if answered || !waiting {
			idle += tick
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
			idle = min(idle, silent, burstGap) // The change came with the last burst.
			if waited > timeout/2 {
				restless = fmt.Errorf("%s is still changing; if it always does, use WithIgnore", changed[0])
			}
		}
		switch {
		case r.fault.kind == "" && r.planned+r.view.changedAt > maxWrites:
			return fmt.Errorf("the controller has made more than %d writes, which is the limit; "+
				"use fewer objects, or look below for a write that it repeats for ever", maxWrites)
		case r.news.Load() || idle < need:
			problem = nil
		case err != nil: // A conversion webhook may not be listening yet.
			problem = fmt.Errorf("the state cannot be read: %w", err)
		default:
			if problem = accept(); problem == nil {
				r.reacting.Store(false)
				return nil
			}
		}
	}
	if !r.process.started.Load() {
		problem = errors.New("the controller has made no request; it must build its clients from the config it is given, and keep its WrapTransport")
	}
	return fmt.Errorf("after %v %w", timeout, cmp.Or(problem, restless, errors.New("the controller is still sending requests")))
}

func anyState() error { return nil }

package crashtest

import (
	"fmt"
	"slices"
	"strings"
)

// try makes a run with the faults, and compares each stage with the baseline.
func (s *sweep) try(faults []fault) *run {
	return s.play(func(r *run) {
		for _, f := range faults {
			r.trials = append(r.trials, &trial{fault: f})
		}
		r.selectTrial() // The controller may write as soon as it starts.
		if f := faults[0]; f.onWatch() && f.stage == 0 {
			r.startAndSync() // A cache can lag only once it has synced.
		} else {
			r.start()
		}
		r.compareUpTo(len(r.stages))
	})
}

// compareUpTo plays and compares the stages before end, or up to the first that fails.
func (r *run) compareUpTo(end int) {
	for i := 0; r.err == nil && i < end; i++ {
		r.stage = i
		r.selectTrial()
		r.compare(r.trial.Load())
	}
}

// selectTrial makes the fault of the current stage the active one. A write
// fault that did not arise in its own stage must not arise in a later one.
func (r *run) selectTrial() {
	if f := r.trial.Load(); f.stage < r.stage && !f.injected.Load() && !f.onWatch() {
		r.trial.Store(&trial{})
	}
	for _, f := range r.trials {
		if f.stage == r.stage {
			r.trial.Store(f)
			r.restarted = false
		}
	}
}

// compare plays the current stage, and waits until it has the same result as in the baseline.
func (r *run) compare(f *trial) {
	if r.stage == f.stage && f.onWatch() {
		r.holdWatches()
		r.tell("FAULT: events for %s are held back.", f.target)
	}
	r.perform(r.stages[r.stage])
	accept := func() error {
		if err := r.differs(); err != nil {
			return err
		}
		return r.check()
	}
	switch {
	case r.stage != f.through:
	case f.kind == restart:
		r.awaitState(accept)
		f.injected.Store(r.err == nil)
		r.crash("FAULT: the controller crashes, with nothing left to do.")
	case f.kind == oldState && f.injected.Load():
		r.awaitState(accept)
		r.crash("FAULT: the controller crashes, and its next start sees the old state.")
		r.holdWatches()
		r.awaitIdle(tick)
	}
	held := r.held.Load() != nil
	if held {
		_ = r.await(r.quiet, r.reaction(), anyState, false) // A controller need not become idle on a stale cache.
		if f.onWatch() && !r.inLastStage() && accept() == nil {
			return // The controller has not needed those events yet, so they stay held back.
		}
	}
	if (held || r.process == nil) && r.stage < f.through {
		r.ranAhead = true
		return
	}
	r.resume()
	if r.postponed != nil {
		_ = r.await(r.timeout, r.reaction(), anyState, false) // A controller that does not become idle fails below.
		r.tell("The scenario performs the postponed steps.")
		for _, step := range r.postponed {
			_ = step() // Its object may be gone by now.
		}
		r.postponed = nil
	}
	r.awaitState(accept)
	r.ranAhead = r.ranAhead || r.process == nil
}

func (r *run) inLastStage() bool { return r.stage == len(r.stages)-1 }

// differs compares the run's latest state and its creates with the baseline.
func (r *run) differs() error {
	want := r.expected[r.stage]
	// If the scenario ran ahead, the controller may have skipped work. Then it
	// must only finish its deletions, and end the last stage with nothing extra.
	unfinished := func(path string) bool { return r.ranAhead && !r.inLastStage() && !marksDeletion(path) }
	if err := (comparison{want, r.ranAhead, unfinished, "the state differs (-without faults +with"}).check(r.state); err != nil {
		return err
	}
	// The states are equal, so each needless create stands for a needless delete too.
	for resource, n := range surplus(nil, r.created.all(), strings.Clone) {
		needed := 0
		for _, baseline := range want.runs {
			needed = max(needed, baseline.creates[resource])
		}
		if n > needed && !r.ignored.match("creates."+resource) {
			return fmt.Errorf("the controller has created and deleted %s without need (creates.%[1]s)\nIt created %d, but %d without faults", resource, n, needed)
		}
	}
	return nil
}

// check runs the user's checks for the current stage.
func (r *run) check() error {
	var checks []check
	if !r.ranAhead {
		checks = r.stages[r.stage].until
	}
	if r.inLastStage() {
		checks = slices.Concat(checks, r.checks)
	}
	for _, check := range checks {
		if err := check(r.ctx, r.namespace); err != nil {
			return fmt.Errorf("your check fails: %w", err)
		}
	}
	return nil
}

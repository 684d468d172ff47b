package crashtest

import (
	"fmt"
	"slices"
	"strings"
)

// try makes a run with the faults, and compares each stage with the runs without any.
func (s *sweep) try(faults []fault) *run {
	return s.play(func(r *run) error {
		for _, f := range faults {
			r.trials = append(r.trials, &trial{fault: f})
		}
		r.trial.Store(r.trials[0])
		// A cache can lag only once it has synced.
		if f := faults[0]; !f.onWatch() || f.stage > 0 {
			r.start()
		} else if err := r.startAndSync(); err != nil {
			return err
		}
		return r.compareUpTo(len(r.stages))
	})
}

// struck returns the run's faults that have arisen so far.
func (r *run) struck() []*trial {
	return slices.DeleteFunc(slices.Clone(r.trials), func(f *trial) bool { return !f.struck.Load() })
}

func (r *run) compareUpTo(end int) (err error) {
	for i := 0; err == nil && i < end; i++ {
		for _, f := range r.trials {
			if f.stage == i {
				r.trial.Store(f)
				r.restarted = false
			}
		}
		r.stage.Store(int64(i))
		err = r.compare(i, r.trial.Load())
	}
	return err
}

// compare plays stage i, and waits until it has come to what it did without faults.
func (r *run) compare(i int, f *trial) error {
	if i == f.stage && f.onWatch() {
		r.hold()
		r.tell("FAULT: events for %s are held back.", f.target)
	}
	if err := r.perform(r.stages[i]); err != nil {
		return err
	}
	accept := func() error {
		if err := r.differs(); err != nil {
			return err
		}
		return r.check(i)
	}
	if f.kind == oldState && i == f.through && f.struck.Load() {
		if err := r.reach(accept); err != nil {
			return err
		}
		r.tell("FAULT: the controller crashes, and its next start sees the old state.")
		r.process.crash()
		r.hold()
		if err := r.rest(tick); err != nil {
			return err
		}
	}
	held := r.held.Load() != nil
	if held {
		_ = r.await(r.quiet, r.reaction(), nil, anyState) // A controller need not come to rest on a stale cache.
		if f.onWatch() && i < len(r.stages)-1 && accept() == nil {
			return nil // It has not missed those events yet.
		}
	}
	if (held || r.process == nil) && i < f.through {
		r.early = true
		return nil
	}
	r.resume()
	if r.postponed != nil {
		_ = r.rest(r.reaction()) // A controller that does not rest fails below.
		r.tell("The scenario catches up.")
		for _, step := range r.postponed {
			_ = step() // Its object may be gone by now.
		}
		r.postponed = nil
	}
	err := r.reach(accept)
	r.early = r.early || r.process == nil
	return err
}

// differs compares the run's latest state and its creates with those of the runs without faults.
func (r *run) differs() error {
	i := int(r.stage.Load())
	want := r.expected[i]
	// A run that went on early may have skipped work, so it must only finish its deletions, and end with nothing extra.
	unfinished := func(path string) bool {
		return r.early && i < len(r.stages)-1 && !strings.HasSuffix(path, ".metadata.deletionTimestamp")
	}
	if err := (&mismatch{want, r.view.state, r.early, unfinished, "the state differs (-without faults +with"}).orNil(); err != nil {
		return err
	}
	// The states are equal, so each needless create stands for a needless delete too.
	for resource, n := range surplus(nil, r.created.all(), strings.Clone) {
		needed := 0
		for _, clean := range want.runs {
			needed = max(needed, surplus(nil, clean.creates, strings.Clone)[resource])
		}
		if n > needed && !r.ignored.match("creates."+resource) {
			return fmt.Errorf("the controller has created and deleted %s without need (creates.%[1]s)\nIt created %d, but %d without faults", resource, n, needed)
		}
	}
	return nil
}

// check runs the user's checks for stage i.
func (r *run) check(i int) error {
	var checks []check
	if !r.early {
		checks = r.stages[i].until
	}
	if i == len(r.stages)-1 {
		checks = slices.Concat(checks, r.checks)
	}
	for _, check := range checks {
		if err := check(r.ctx, r.namespace); err != nil {
			return fmt.Errorf("your check fails: %w", err)
		}
	}
	return nil
}

package crashtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/internal/text"
)

// outcome is what one stage came to in a run without faults.
type outcome struct {
	state   []leaf
	writes  []request
	watched []string // The resources whose watches had events.
	created bool     // The scenario or the controller created something in this stage.
	creates []string // The resource of each of the controller's creates so far.
	story   string
}

// learn makes runs without faults until it knows what each stage must come to. Two runs
// show which values vary. It takes a third to tell whether those are identifiers or outcomes.
func (s *sweep) learn() error {
	for len(s.clean) < 2 || len(s.clean) < 3 && s.leftOut() != "" {
		r := s.play(func(r *run) error {
			err := r.startAndSync()
			// Until now, the events of a watch have not come from the scenario.
			r.watched.take()
			for i := 0; err == nil && i < len(s.stages); i++ {
				err = r.record(i, s.settle)
			}
			return err
		})
		s.clean = append(s.clean, r)
		if err := s.addOutcomes(r, 0); err != nil {
			return err
		}
	}
	// Vary has something to compare even if the controller works only outside the cluster.
	if clean := s.clean[1]; clean.planned == 0 && (!s.varying || s.outside == nil) {
		return fmt.Errorf("the controller changed nothing through the config it was given; it must watch the namespace "+
			"it is given, or all, and if it needs over %v to begin, use WithQuiet\n%s", s.quiet, clean.numberedStory())
	}
	return nil
}

// confirm makes more runs without faults up to stage i. The others may have agreed by chance,
// or have ended while a requeue was still to come, which a fault can bring forward.
func (s *sweep) confirm(i int) error {
	if s.expected[i].confirmed {
		return nil
	}
	s.expected[i].confirmed = true
	// A restart brings every requeue forward. Only if that changes something is it worth waiting for one.
	for _, quiet := range []time.Duration{s.settle, max(s.patience, s.settle)} {
		r := s.play(func(r *run) error {
			err := r.startAndSync()
			if err == nil {
				err = r.compareUpTo(i)
			}
			if r.writes.take(); err == nil {
				err = r.record(i, quiet)
			}
			if err != nil {
				return err
			}
			r.process.crash()
			return r.rest(r.reaction())
		})
		if err := s.addOutcomes(r, i); err != nil || s.expected == nil || differences(r.unmasked(r.outcomes[0].state), r.view.facts, false) == nil {
			return err
		}
	}
	return nil
}

// addOutcomes adds a run without faults, from stage first on, to what is expected. If the
// run shows that stages need longer to finish than they were given, all is learnt anew.
func (s *sweep) addOutcomes(r *run, first int) error {
	if r.err != nil {
		return fmt.Errorf("without any fault, in stage %d, %w\n%s", r.stage.Load()+1, r.err, r.numberedStory())
	}
	s.longestPause = max(s.longestPause, r.view.pause)
	if r.view.nearlyMissed {
		s.t.Logf("crashtest: the controller paused for %v in its work, so each stage gets longer; Stage.Until would be faster", s.longestPause)
		s.settle, s.clean, s.expected = 2*s.longestPause, nil, nil
		return nil
	}
	for i, done := range r.outcomes {
		if first+i == len(s.expected) {
			s.expected = append(s.expected, &expectation{ignored: s.ignored})
		}
		want := s.expected[first+i]
		want.add(done)
		for _, other := range want.runs {
			if m := (&mismatch{want: want, got: other.state, heading: "their states differ (-one +another"}); m.orNil() != nil {
				return fmt.Errorf("runs without faults differ in their outcome, so the controller has a race.\nOne run:\n%sAnother run:\n%s"+
					"Result: in stage %d, %wIf both are right, use WithIgnore", done.story, other.story, first+i+1, m)
			}
		}
	}
	return nil
}

// record plays stage i without faults until it has been quiet, and notes what it comes to.
func (r *run) record(i int, quiet time.Duration) error {
	r.stage.Store(int64(i))
	before := len(r.created.all())
	if err := r.perform(r.stages[i]); err != nil {
		return err
	}
	r.view.changedAt = 0
	err := r.await(r.timeout, quiet, nil, func() error {
		if i == len(r.stages)-1 && len(r.view.terminating) > 0 {
			return fmt.Errorf("the scenario ends with %s still terminating", strings.Join(r.view.terminating, ", "))
		}
		return r.check(i)
	})
	// Writes after the last change come from periodic requeues, and need no faults.
	writes, created := r.writes.take(), r.created.all()
	writes = writes[:min(len(writes), r.view.changedAt)]
	r.planned += len(writes)
	r.outcomes = append(r.outcomes, outcome{r.view.state, writes, slices.Compact(slices.Sorted(slices.Values(r.watched.take()))),
		r.stages[i].verb == creates || len(created) > before, created, r.numberedStory()})
	return err
}

// leftOut lists the paths whose values differ among the runs without faults.
func (s *sweep) leftOut() string {
	var paths []string
	for _, e := range s.expected {
		paths = slices.AppendSeq(paths, maps.Keys(e.odd))
	}
	slices.Sort(paths)
	return text.OneLine(strings.Join(slices.Compact(paths), ", "), 1000)
}

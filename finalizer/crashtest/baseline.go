package crashtest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/internal/text"
)

// outcome is the result of one stage in a baseline run, which is a run without faults.
type outcome struct {
	state   []leaf
	writes  []request
	watched []string       // The resources whose watches had events.
	created bool           // The scenario or the controller created something in this stage.
	creates map[string]int // How many objects of each resource the controller has created so far.
	warned  bool           // The controller has sent a Warning Event so far.
	story   string
}

// errStartAgain means that the baseline has been discarded, because its stages had too little time.
var errStartAgain = errors.New("the baseline must be recorded again")

// recordBaseline makes runs without faults until it knows the result of each stage. Two runs
// show which values vary. It takes a third to tell whether those are identifiers or outcomes.
func (s *sweep) recordBaseline() error {
	for runs := 0; runs < 2 || runs < 3 && s.leftOut() != ""; runs++ {
		r := s.play(func(r *run) {
			r.quick = runs == 1
			r.startAndSync()
			r.watched.take() // These events have filled the caches, and have not come from the scenario.
			for i := 0; r.err == nil && i < len(s.stages); i++ {
				r.record(i, s.settle)
			}
		})
		if err := s.addOutcomes(r, 0); errors.Is(err, errStartAgain) {
			return s.recordBaseline()
		} else if err != nil {
			return err
		}
	}
	wrote := slices.ContainsFunc(s.expected, func(e *expectation) bool { return len(e.runs[1].writes) > 0 })
	// Vary has something to compare even if the controller works only outside the cluster.
	if !wrote && (!s.varying || s.outside == nil) {
		return fmt.Errorf("the controller changed nothing through the config it was given; it must watch the namespace "+
			"it is given, or all, and if it needs over %v to begin, use WithQuiet\n%s", s.quiet, s.baselineStory())
	}
	return nil
}

func (s *sweep) baselineStory() string { return s.expected[len(s.stages)-1].runs[0].story }

// confirm makes more baseline runs of stage i. The earlier ones may have agreed by chance,
// or may have ended while a requeue was still to come, which a fault can bring forward.
func (s *sweep) confirm(i int) error {
	if s.expected[i].confirmed {
		return nil
	}
	s.expected[i].confirmed = true
	// A restart brings every requeue forward. So the long wait for one is needed only if a restart changes the state.
	for _, quiet := range []time.Duration{s.settle, max(s.patience, s.settle)} {
		r := s.play(func(r *run) {
			r.startAndSync()
			r.compareUpTo(i)
			r.writes.take()
			r.record(i, quiet)
			r.crash("The controller is restarted.")
			r.awaitIdle(r.reaction())
		})
		if err := s.addOutcomes(r, i); err != nil || differences(r.unmasked(r.outcomes[0].state), r.facts, false) == nil {
			return err
		}
	}
	return nil
}

// addOutcomes adds the outcomes of a baseline run, which begin at stage first, to what is expected.
func (s *sweep) addOutcomes(r *run, first int) error {
	if r.err != nil {
		return fmt.Errorf("without any fault, in stage %d, %w\n%s", r.stage+1, r.err, r.numberedStory())
	}
	s.longestPause = max(s.longestPause, r.pause)
	if r.nearlyMissed {
		s.t.Logf("crashtest: the controller paused for %v in its work, so each stage gets longer; Stage.Until would be faster", s.longestPause)
		s.settle, s.expected = 2*s.longestPause, nil
		return errStartAgain
	}
	for i, done := range r.outcomes {
		if first+i == len(s.expected) {
			s.expected = append(s.expected, &expectation{ignored: s.ignored})
		}
		want := s.expected[first+i]
		want.add(done)
		for _, other := range want.runs {
			if err := (comparison{want: want, heading: "their states differ (-one +another"}).check(other.state); err != nil {
				return fmt.Errorf("runs without faults differ in their outcome, so the controller has a race.\nOne run:\n%sAnother run:\n%s"+
					"Result: in stage %d, %wIf both are right, use WithIgnore", done.story, other.story, first+i+1, err)
			}
		}
	}
	return nil
}

// record plays stage i without faults until the controller has been idle for the time quiet, and keeps the outcome.
// A quick run waits that long only if it has not come to the same state as the run before.
func (r *run) record(i int, quiet time.Duration) {
	if r.err != nil {
		return
	}
	r.stage, r.writesBeforeChange = i, 0
	before := len(r.created.all())
	r.perform(r.stages[i])
	if r.quick {
		r.awaitIdle(r.reaction())
	}
	if !r.quick || r.differs() != nil || r.finished() != nil {
		r.fail(r.await(r.timeout, quiet, r.finished, false))
	}
	// Writes after the last change come from periodic requeues, and need no faults.
	writes, created := r.writes.take(), r.created.all()
	r.outcomes = append(r.outcomes, outcome{
		state:   r.state,
		writes:  writes[:min(len(writes), r.writesBeforeChange)],
		watched: sorted(r.watched.take()),
		created: r.stages[i].verb == creates || len(created) > before,
		creates: surplus(nil, created, strings.Clone),
		warned:  r.warned.Load(),
		story:   r.numberedStory(),
	})
}

// finished returns an error if the current stage of a baseline run may not end yet.
func (r *run) finished() error {
	if r.inLastStage() && r.terminating != "" {
		return fmt.Errorf("the scenario ends with %s still terminating", r.terminating)
	}
	return r.check()
}

// logLeftovers names what a scenario that ends with a deletion leaves outside the cluster.
// That may be a leak in every run, or it may be meant, as with a retain policy.
func (s *sweep) logLeftovers() {
	last := len(s.stages) - 1
	left := slices.DeleteFunc(differences(s.pristine, s.unmasked(s.expected[last].runs[0].state), true),
		func(path string) bool { return !strings.HasPrefix(path, outsideRoot) })
	if s.stages[last].verb == deletes && len(left) > 0 {
		s.t.Logf("crashtest: even without faults, %s is left at the end; if that is a leak, WithCheck or Vary will fail on it", left[0])
	}
}

// leftOut lists the paths whose values differ among the baseline runs.
func (s *sweep) leftOut() string {
	var paths []string
	for _, e := range s.expected {
		paths = slices.AppendSeq(paths, maps.Keys(e.withIdentifier))
	}
	return text.OneLine(strings.Join(sorted(paths), ", "), 1000)
}

// sorted returns the distinct items in order.
func sorted(items []string) []string { return sets.List(sets.New(items...)) }

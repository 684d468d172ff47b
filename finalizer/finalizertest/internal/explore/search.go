package explore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/safereconcile/safereconcile/internal/sim"
)

// A searcher runs plans, each in a world of its own.
type searcher struct {
	setup func(*World)
	memo  sim.Memo
}

// run plays a plan to the end. prepare may be nil.
func (s searcher) run(plan []Move, prepare func(*World)) *World {
	w := s.begin(prepare)
	w.Play(plan...)
	w.Finish()
	return w
}

func (s searcher) begin(prepare func(*World)) *World {
	w := NewWorld()
	w.Server.SetMemo(s.memo)
	if prepare != nil {
		prepare(w)
	}
	s.setup(w)
	w.Begin()
	return w
}

// Search runs the world that setup describes without faults, then with each
// call failed in turn, then through the random plans of the seeds from 1 up.
// It returns a misuse, the first [*Failure] after shrinking, or nil.
func Search(setup func(*World), seeds int) error {
	s := searcher{setup, sim.Memo{}}
	w := s.begin(func(w *World) { w.record = true })
	calm := w.calmly(Provisioned)
	w.Play(calm...)
	if w.Finish(); !w.ok() {
		return s.explain(calm, w)
	}

	for _, p := range w.points {
		if err := s.failCall(p, w); err != nil {
			return err
		}
	}
	for _, p := range w.points {
		// Cleanup must cope with half-done work that no retry has completed.
		if p.within != nil && p.within.provisions && p.first && p.during < w.given {
			if err := s.try(w.calmly(Settle, p.move(Delete, false), p.move(Crash, false))); err != nil {
				return err
			}
		}
	}
	plans := randomPlans(w.given, w.edits)
	for seed := 1; seed <= seeds; seed++ {
		if err := s.try(plans.Example(seed)); err != nil {
			return err
		}
	}
	return nil
}

// Replay runs only the plan that a failure gave as its code.
func Replay(setup func(*World), code string) error {
	plan, err := decode(code)
	if err != nil {
		return fmt.Errorf("finalizertest: WithReplay: %w: copy the code from a failure", err)
	}
	return searcher{setup: setup}.run(plan, (*World).Narrate).Err()
}

func createAll(objects int) []Move {
	moves := make([]Move, objects)
	for i := range moves {
		moves[i] = Move{Op: Create, Object: i}
	}
	return moves
}

// calmly returns the plan that sets the traps, creates every object and settles,
// and then makes each edit and settles.
func (w *World) calmly(settle Op, traps ...Move) []Move {
	plan := slices.Concat(traps, createAll(w.given), []Move{{Op: settle}})
	for _, edit := range w.edits {
		plan = append(plan, edit, Move{Op: Settle})
	}
	return plan
}

func (p point) move(op Op, after bool) Move {
	return Move{Op: op, Object: p.during, During: p.during, At: p.at, After: after}
}

// failCall makes one call of the calm run fail in each way that differs.
func (s searcher) failCall(p point, calm *World) error {
	before := calm.calmly(Provisioned, p.move(FailAndRestart, false))
	w := s.run(before, nil)
	if !w.ok() {
		return s.explain(before, w)
	}
	// Users' code made up for the error with more calls, which a crash rules out.
	if p.within != nil && w.handledFault {
		if err := s.try(calm.calmly(Provisioned, p.move(Crash, false))); err != nil {
			return err
		}
	}
	// A restart hides what users' code wrongly remembers of a failed call.
	if p.within != nil {
		if err := s.try(calm.calmly(Provisioned, p.move(Fail, false))); err != nil {
			return err
		}
	}
	if p.reads {
		return nil // It has no effect to come before or after.
	}
	return s.try(calm.calmly(Provisioned, p.move(FailAndRestart, true)))
}

func (s searcher) try(plan []Move) error {
	if w := s.run(plan, nil); !w.ok() {
		return s.explain(plan, w)
	}
	return nil
}

// explain shrinks the plan that ended w, and runs it once more for its story.
func (s searcher) explain(plan []Move, w *World) error {
	if w.misuse != nil {
		return w.misuse
	}
	plan = s.shrink(plan, w.failure)
	var told *Failure
	if !errors.As(s.run(plan, (*World).Narrate).Err(), &told) || !told.sameAs(w.failure) {
		w.failure.Advice = "The same run did not fail again. Make all state anew in the setup function, and keep clocks and chance out of it."
		return w.failure
	}
	told.Advice = fmt.Sprintf("To run only this story, give Explore the option finalizertest.WithReplay(%q).", encode(plan))
	return told
}

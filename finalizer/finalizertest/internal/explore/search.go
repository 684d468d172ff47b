package explore

import (
	"fmt"
	"slices"

	"github.com/safereconcile/safereconcile/internal/sim"
)

// A searcher runs plans, each in a world of its own.
type searcher struct {
	setup func(*World)
	memo  sim.Memo
}

// run plays a plan to the end.
func (s searcher) run(plan []Move, narrates bool) *World {
	w := s.begin(narrates)
	w.Play(plan...)
	w.Finish()
	return w
}

func (s searcher) begin(narrates bool) *World {
	w := NewWorld()
	w.Server.Memo, w.Narrates = s.memo, narrates
	s.setup(w)
	w.Begin()
	return w
}

// Search runs the world that setup describes without faults, then with each
// call failed in turn, and then through the random plans of the seeds from 1 up.
// It returns a misuse, the story of the first failure after shrinking, or nil.
func Search(setup func(*World), seeds int) error {
	s := searcher{setup, sim.Memo{}}
	w := s.begin(false)
	faultless := w.orderlyPlan(Provisioned)
	var faulty, abandoned [][]Move
	w.onCall = func(p *pass, c call) {
		here := func(op Op, after bool) Move {
			return Move{Op: op, Object: p.slot.index, During: p.slot.index, At: p.slot.calls, After: after}
		}
		faults := []Move{here(FailAndRestart, false)}
		if p.user != "" {
			// A crash keeps users' code from making up for the error with more calls.
			// A failure with no restart shows what that code wrongly remembers.
			faults = append(faults, here(Crash, false), here(Fail, false))
		}
		if !c.reads() {
			faults = append(faults, here(FailAndRestart, true))
		}
		for _, fault := range faults {
			faulty = append(faulty, w.orderlyPlan(Provisioned, fault))
		}
		// Cleanup must cope with half-done provisioning that no retry has completed.
		if p.user == provisioning && !p.slot.provisioned && p.slot.template != nil {
			abandoned = append(abandoned, w.orderlyPlan(Settle, here(Delete, false), here(Crash, false)))
		}
	}
	w.Play(faultless...)
	w.Finish()
	if !w.ok() {
		return s.explain(faultless, w)
	}

	plans, ended := append(faulty, abandoned...), w
	for i := 0; i-len(plans) < seeds; i++ {
		var plan []Move
		if i < len(plans) {
			plan = plans[i]
		} else {
			plan = w.randomPlan(1 + i - len(plans))
		}
		// A crash follows the plan that fails the same call. It would repeat that run,
		// unless users' code made more calls there.
		if plan[0].Op == Crash && !ended.calledAfterFault {
			continue
		}
		if ended = s.run(plan, false); !ended.ok() {
			return s.explain(plan, ended)
		}
	}
	return nil
}

// Replay runs only the plan that a failure gave as its code.
func Replay(setup func(*World), code string) error {
	plan, err := decode(code)
	if err != nil {
		return err
	}
	return searcher{setup: setup}.run(plan, true).Err()
}

func (w *World) createAll() (moves []Move) {
	for i := range w.given {
		moves = append(moves, Move{Op: Create, Object: i})
	}
	return moves
}

// orderlyPlan creates every object and settles, and then makes each edit and settles.
// The given moves wait for their calls meanwhile.
func (w *World) orderlyPlan(settle Op, pending ...Move) []Move {
	plan := slices.Concat(pending, w.createAll(), []Move{{Op: settle}})
	for _, edit := range w.edits {
		plan = append(plan, edit, Move{Op: Settle})
	}
	return plan
}

// explain shrinks the plan that ended w, and runs it once more for its story.
func (s searcher) explain(plan []Move, w *World) error {
	if w.misuse != nil {
		return w.misuse
	}
	plan = s.shrink(plan, w)
	advice := "The same run did not fail again. Make all state anew in the setup function, and keep clocks and chance out of it."
	if again := s.run(plan, true); again.failsLike(w) {
		w, advice = again, fmt.Sprintf("To run only this story, give Explore the option finalizertest.WithReplay(%q).", encode(plan))
	}
	return fmt.Errorf("%w\n%s", w.Err(), advice)
}

package explore

import "slices"

// maxShrinkRuns bounds the time to a report, however slow a run is to fail.
const maxShrinkRuns = 2000

func (w *World) failsLike(other *World) bool {
	return w.failure != nil && w.failure.rule == other.failure.rule && w.failure.subject == other.failure.subject
}

// shrink drops and simplifies moves for as long as the plan fails as it did in the
// world failed. An object is dropped with the move that creates it.
func (s searcher) shrink(plan []Move, failed *World) []Move {
	runs := 0
	fails := func(candidate []Move) bool {
		runs++
		return runs <= maxShrinkRuns && s.run(candidate, false).failsLike(failed)
	}
	// An invariant may rely on an object being there. Leaving that one out would
	// break the rule too, but in a story that shows nothing.
	needsMoves := !fails(append(failed.createAll(), Move{Op: Settle}))
	accept := func(candidate []Move) bool {
		creates := slices.DeleteFunc(slices.Clone(candidate), func(m Move) bool { return m.Op != Create || m.At > 0 })
		if len(creates) == 0 || !fails(candidate) || needsMoves && fails(append(creates, Move{Op: Settle})) {
			return false
		}
		plan = candidate
		return true
	}
	for changed := true; changed; {
		changed = false
		for i := len(plan) - 1; i >= 0; i-- {
			changed = slices.ContainsFunc(simpler(plan, i), accept) || changed
		}
		// Two moves may be needless only together, as a write and its delivery are.
		for i := 1; !changed && i < len(plan); i++ {
			for j := 0; !changed && j < i; j++ {
				changed = accept(without(without(plan, i), j))
			}
		}
	}
	return plan
}

func without(plan []Move, i int) []Move { return slices.Delete(slices.Clone(plan), i, i+1) }

// simpler returns the plans in which move i is left out or plainer.
func simpler(plan []Move, i int) [][]Move {
	m, rest := plan[i], without(plan, i)
	candidates := [][]Move{rest}
	if m.Op == Create {
		candidates = withEarlierCalls(rest)
		// An earlier object is likely to need fewer others, so it may take this one's moves.
		for earlier := range m.Object {
			candidates = append(candidates, withEarlierCalls(replaceObject(plan, m.Object, earlier))...)
		}
	}
	plainOp, noChoice := m, m
	noChoice.Choice = 0
	atOnce := Move{Op: m.Op, Object: m.Object, Choice: m.Choice}
	switch {
	case m.Op.isFault():
		plainOp.Op, atOnce = Fail, m
	case m.Op == ReconcileStale || m.Op == Round:
		plainOp.Op = Reconcile
	}
	for _, plainer := range []Move{atOnce, noChoice, plainOp} {
		if plainer != m {
			candidates = append(candidates, slices.Insert(slices.Clone(rest), i, plainer))
		}
	}
	return candidates
}

func replaceObject(plan []Move, from, to int) (replaced []Move) {
	for _, m := range plan {
		if m.Object == from {
			m.Object = to
		}
		if m.During == from {
			m.During = to
		}
		replaced = append(replaced, m)
	}
	return replaced
}

// withEarlierCalls returns the plan, and those in which its first waiting move comes at an
// earlier call. With fewer objects, a reconcile takes fewer calls to reach the same place.
func withEarlierCalls(plan []Move) [][]Move {
	candidates := [][]Move{plan}
	at := slices.IndexFunc(plan, func(m Move) bool { return m.At > 0 })
	for at >= 0 && plan[at].At > 1 {
		plan = slices.Clone(plan)
		plan[at].At--
		candidates = append(candidates, plan)
	}
	return candidates
}

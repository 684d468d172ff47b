package explore

import "slices"

// maxShrinkRuns bounds the time to a report, however slow a run is to fail.
const maxShrinkRuns = 2000

func (f *Failure) sameAs(other *Failure) bool {
	return f != nil && f.Rule == other.Rule && f.subject == other.subject
}

// shrink drops and simplifies moves for as long as the plan fails in the same
// way. Objects go with the moves that create them.
func (s searcher) shrink(plan []Move, failure *Failure) []Move {
	runs := 0
	fails := func(candidate []Move) bool {
		runs++
		return runs <= maxShrinkRuns && s.run(candidate, nil).failure.sameAs(failure)
	}
	// An invariant may rely on an object being there. Leaving that one out would
	// break the rule too, but in a story that shows nothing.
	failsCalmly := func(plan []Move) bool {
		return fails(append(slices.DeleteFunc(slices.Clone(plan), func(m Move) bool { return m.Op != Create || m.At > 0 }), Move{Op: Settle}))
	}
	needsMoves := !fails(append(createAll(s.begin(nil).given), Move{Op: Settle}))
	accept := func(candidate []Move) bool {
		if !slices.ContainsFunc(candidate, func(m Move) bool { return m.Op == Create }) || !fails(candidate) || needsMoves && failsCalmly(candidate) {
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
		changed = changed || slices.ContainsFunc(recast(plan), accept)
		// Two changes may work only together, as dropping a write and its delivery.
		for i := 0; !changed && i < len(plan); i++ {
			rest := without(plan, i)
			changed = slices.ContainsFunc(recast(rest), accept)
			for j := i; !changed && j < len(rest); j++ {
				changed = accept(without(rest, j))
			}
		}
	}
	return plan
}

func without(plan []Move, i int) []Move { return slices.Delete(slices.Clone(plan), i, i+1) }

// recast returns the plans in which an earlier object, which is likely to need
// fewer others, plays the part of a later one.
func recast(plan []Move) (candidates [][]Move) {
	var cast []int
	for _, m := range plan {
		if m.Op == Create && !slices.Contains(cast, m.Object) {
			cast = append(cast, m.Object)
		}
	}
	for _, from := range cast {
		for to := range from {
			alone := slices.DeleteFunc(slices.Clone(plan), func(m Move) bool { return m.Object == to && m.At == 0 && !m.Op.isGlobal() })
			for _, candidate := range [][]Move{alone, slices.Clone(plan)} {
				for i := range candidate {
					m := &candidate[i]
					if m.Object == from {
						m.Object = to
					}
					if m.During == from {
						m.During = to
					}
				}
				candidates = append(append(candidates, candidate), earlier(candidate)...)
			}
		}
	}
	return candidates
}

// simpler returns the plans in which move i is left out or plainer.
func simpler(plan []Move, i int) [][]Move {
	candidates := [][]Move{without(plan, i)}
	m := plan[i]
	if m.Op == Create {
		candidates = append(candidates, earlier(candidates[0])...)
	}
	with := func(plainer Move) {
		if plainer != m {
			candidates = append(candidates, slices.Replace(slices.Clone(plan), i, i+1, plainer))
		}
	}
	if m.Op.isFault() {
		with(Move{Op: Fail, Object: m.Object, During: m.During, At: m.At, After: m.After})
	} else {
		with(Move{Op: m.Op, Object: m.Object, Choice: m.Choice})
		with(Move{Op: m.Op, Object: m.Object, During: m.During, At: m.At, After: m.After})
	}
	if m.Op == ReconcileStale || m.Op == Round {
		with(Move{Op: Reconcile, Object: m.Object, During: m.During, At: m.At, After: m.After})
	}
	return candidates
}

// earlier moves a lone fault to each earlier call, since with fewer objects
// around a reconcile takes fewer calls to reach the same place.
func earlier(plan []Move) (candidates [][]Move) {
	waits := func(m Move) bool { return m.At > 0 }
	at := slices.IndexFunc(plan, waits)
	if at < 0 || slices.ContainsFunc(plan[at+1:], waits) {
		return nil
	}
	for call := plan[at].At - 1; call > 0; call-- {
		candidate := slices.Clone(plan)
		candidate[at].At = call
		candidates = append(candidates, candidate)
	}
	return candidates
}

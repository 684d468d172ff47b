package explore

import (
	"math/rand/v2"
	"slices"

	"pgregory.net/rapid"
)

// uniform draws from 0 to n-1. rapid favours small numbers, which would leave
// the last objects and moves all but untried. Zero still gives zero, for shrinking.
func uniform(n int) *rapid.Generator[int] {
	return rapid.Map(rapid.Uint64(), func(bits uint64) int {
		if bits < uint64(n) {
			return int(bits)
		}
		return int(rand.NewPCG(bits, 0).Uint64() % uint64(n))
	})
}

// The more often an op is listed, the more often it is drawn.
var (
	plainOps = []Op{
		Reconcile, Reconcile, Reconcile, ReconcileStale, ReconcileStale, Delete, Delete, Delete, Create, Create,
		Round, Round, Deliver, Deliver, Collect, Collect, Hold, Unhold, Relist, Restart, Settle,
	}
	intruders = []Op{Fail, Fail, FailAndRestart, Crash, Delete, Delete, Reconcile, Reconcile, Create, Hold, Unhold, Collect}
)

// longestPass is about how many calls a reconcile makes.
const longestPass = 8

// Moves returns a generator of short runs of moves that belong together, for a
// world of the given number of objects.
func Moves(objects int) *rapid.Generator[[]Move] {
	object, choice, shape := uniform(objects), uniform(len(policies)), uniform(9)
	plain, intruder := uniform(len(plainOps)), uniform(len(intruders))
	return rapid.Custom(func(t *rapid.T) []Move {
		target := object.Draw(t, "object")
		reconcile := Move{Op: Reconcile, Object: target}
		switch shape.Draw(t, "shape") {
		case 4: // A second reconcile comes before the cache shows all that the first one wrote.
			delivered := slices.Repeat([]Move{{Op: Deliver, Object: target}}, choice.Draw(t, "events"))
			return slices.Concat([]Move{reconcile}, delivered, []Move{{Op: ReconcileStale, Object: target}})
		case 5: // A namesake takes the object's place.
			return []Move{{Op: Delete, Object: target}, {Op: Round}, {Op: Create, Object: target}}
		case 6, 7: // Something happens in the middle of a reconcile, most often early and to its own object.
			intrusion := Move{
				Op: intruders[intruder.Draw(t, "op")], Object: target, Choice: choice.Draw(t, "choice"),
				During: target, At: rapid.IntRange(1, longestPass).Draw(t, "call"), After: rapid.Bool().Draw(t, "after"),
			}
			if intrusion.Op.reconciles() || rapid.Bool().Draw(t, "elsewhere") {
				intrusion.Object = object.Draw(t, "other")
			}
			return []Move{intrusion, reconcile}
		case 8: // Another owner's write is not in the cache yet.
			return []Move{{Op: Create, Object: target}, {Op: Deliver, Object: target}, {Op: Hold, Object: target}, {Op: ReconcileStale, Object: target}}
		}
		return []Move{{Op: plainOps[plain.Draw(t, "op")], Object: target, Choice: choice.Draw(t, "choice")}}
	})
}

// withEdits makes about a quarter of the moves edits, some in the middle of a reconcile.
func withEdits(moves *rapid.Generator[[]Move], edits []Move) *rapid.Generator[[]Move] {
	if len(edits) == 0 {
		return moves
	}
	shape, which := uniform(8), uniform(len(edits))
	return rapid.Custom(func(t *rapid.T) []Move {
		edit := edits[which.Draw(t, "edit")]
		switch shape.Draw(t, "shape") {
		case 6:
			return []Move{edit}
		case 7:
			edit.During, edit.At = edit.Object, rapid.IntRange(1, longestPass).Draw(t, "call")
			return []Move{edit, {Op: Reconcile, Object: edit.Object}}
		}
		return moves.Draw(t, "moves")
	})
}

// randomPlans start from objects that are provisioned, just created or still to come.
func randomPlans(objects int, edits []Move) *rapid.Generator[[]Move] {
	moves := rapid.SliceOfN(withEdits(Moves(objects), edits), 4+objects, 20+3*objects)
	opening, created := uniform(3), uniform(objects)
	return rapid.Custom(func(t *rapid.T) []Move {
		plan := createAll(objects)
		switch opening.Draw(t, "opening") {
		case 0:
			plan = append(plan, Move{Op: Settle})
		case 1:
			plan = plan[:1+created.Draw(t, "created")]
		}
		return append(plan, slices.Concat(moves.Draw(t, "moves")...)...)
	})
}

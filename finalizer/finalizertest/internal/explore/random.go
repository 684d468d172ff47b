package explore

import (
	"math/rand/v2"
	"slices"
)

// The more often an op is listed, the more often it is drawn.
var (
	betweenReconciles = []Op{
		Reconcile, Reconcile, Reconcile, ReconcileStale, ReconcileStale, Delete, Delete, Delete, Create, Create,
		Round, Round, Deliver, Deliver, Collect, Collect, AddOther, RemoveOther, Relist, Restart, Settle,
	}
	duringReconciles = []Op{Fail, Fail, FailAndRestart, Crash, Delete, Delete, Reconcile, Reconcile, Create, AddOther, RemoveOther, Collect}
)

// longestPass is about how many calls a reconcile makes.
const longestPass = 8

// RandomMoves returns a few moves that belong together. draw returns a number from 0 to n-1.
func (w *World) RandomMoves(draw func(n int) int) []Move {
	target, choice := draw(w.given), draw(len(policies))
	onTarget := func(ops ...Op) (moves []Move) {
		for _, op := range ops {
			moves = append(moves, Move{Op: op, Object: target})
		}
		return moves
	}
	// duringReconcile favours the early calls.
	duringReconcile := func(m Move) []Move {
		m.During, m.At, m.After = target, 1+min(draw(longestPass), draw(longestPass)), draw(2) == 1
		return []Move{m, {Op: Reconcile, Object: target}}
	}
	if len(w.edits) > 0 && draw(4) == 3 {
		edit := w.edits[draw(len(w.edits))]
		if target = edit.Object; draw(2) == 1 {
			return duringReconcile(edit)
		}
		return []Move{edit}
	}
	switch draw(9) {
	case 4: // A second reconcile comes before the cache shows all that the first one wrote.
		return slices.Concat(onTarget(Reconcile), slices.Repeat(onTarget(Deliver), choice), onTarget(ReconcileStale))
	case 5: // A new object takes the name.
		return onTarget(Delete, Round, Create)
	case 6, 7:
		m := Move{Op: duringReconciles[draw(len(duringReconciles))], Object: target, Choice: choice}
		if m.Op.reconciles() || draw(2) == 1 {
			m.Object = draw(w.given)
		}
		return duringReconcile(m)
	case 8: // Another owner's write is not in the cache yet.
		return onTarget(Create, Deliver, AddOther, ReconcileStale)
	}
	return []Move{{Op: betweenReconciles[draw(len(betweenReconciles))], Object: target, Choice: choice}}
}

// randomPlan starts from objects that are provisioned, just created or still to come.
func (w *World) randomPlan(seed int) []Move {
	draw := rand.New(rand.NewPCG(uint64(seed), 0)).IntN
	plan := w.createAll()
	switch draw(3) {
	case 0:
		plan = append(plan, Move{Op: Settle})
	case 1:
		plan = plan[:1+draw(w.given)]
	}
	for range 4 + w.given + draw(8+2*w.given) {
		plan = append(plan, w.RandomMoves(draw)...)
	}
	return plan
}

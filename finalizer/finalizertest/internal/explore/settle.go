package explore

import (
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/finalizer"
)

const (
	// maxTries is how often a reconcile that fails or waits is tried again
	// while no object gets any further. No delay is ever slept.
	maxTries = 50
	// maxRounds ends a run in which objects come and go for ever.
	maxRounds = 10 * maxObjects
	// pollInterval is the shortest delay of an object that expects an event to enqueue it.
	pollInterval = 10 * time.Second
)

func (w *World) sync() {
	for _, k := range w.kinds {
		k.informer.Sync()
	}
}

// A selection says which objects a round reconciles.
type selection int

const (
	// Those with an event, and those whose cleanup failed or will soon go on.
	prompt selection = iota
	// Also those that asked for any other retry.
	polled
	// All. This stands in for the watches of a real controller, which are not known here.
	everything
	// All, and provisioning that fails is tried as often as cleanup is.
	exhaustive
)

func (w *World) selects(which selection, s *slot) bool {
	switch last := s.last; {
	case s.queued, last.state() == retrying && !last.Proceed, last.RequeueAfter > 0 && last.RequeueAfter < pollInterval:
		return true
	case w.NoPolling && last.Reason == finalizer.ChildrenRemain:
		return false
	case which == polled:
		return last.state() != atRest
	}
	return which > polled && s.live != nil
}

// round reports whether it is worth repeating even if it changed nothing.
func (w *World) round(which selection) (again bool) {
	for w.ok() && w.collect(0) {
	}
	for i := 0; i < len(w.slots); i++ { // A reconcile may add slots.
		w.sync()
		if s := w.slots[i]; w.selects(which, s) {
			w.reconcile(s)
			again = again || s.last.state() == retrying && (!s.last.Proceed || which == exhaustive)
		}
	}
	return again
}

// settle runs rounds until more would change nothing.
func (w *World) settle(which selection) {
	tries, wasQuiet := 0, false
	for round := 0; round < maxRounds && tries < maxTries && w.ok(); round++ {
		progress, writes, pending := w.progress, w.audited, len(w.pending)
		again := w.round(which)
		tries++
		if w.progress != progress || len(w.pending) != pending {
			tries = 0
		}
		// A parent that waits gets a second quiet round, since the first may have used an older list.
		quiet := !again && w.audited == writes && len(w.pending) == pending
		if quiet && (wasQuiet || !slices.ContainsFunc(w.slots, func(s *slot) bool { return s.last.state() != atRest })) {
			return
		}
		wasQuiet = quiet
	}
}

// DropPending drops the moves that still wait for their call.
func (w *World) DropPending() { w.pending = nil }

// Finish deletes the given objects one by one, and any that moves have orphaned. Then
// it removes the other owner's finalizers, and checks the rules for the end of a run.
func (w *World) Finish() {
	defer func() { w.process.cancel() }()
	w.audit()
	for range maxRounds {
		w.settle(prompt)
		if w.deleteOrUnblockOne() {
			continue
		}
		// The controller of an object that stays would have a watch on those that are gone.
		for _, s := range w.slots {
			s.queued = s.queued || s.isActive()
		}
		// A move that waited for a call may create an object even now.
		w.settle(polled)
		if !w.deleteOrUnblockOne() {
			w.checkEnd()
			return
		}
	}
	w.Break(ruleDrains, "objects are created again as fast as they are deleted")
}

// deleteOrUnblockOne deletes one object, or else removes the other finalizer from one. It returns
// false if neither is left to do.
func (w *World) deleteOrUnblockOne() bool {
	if !w.ok() {
		return false
	}
	// The objects take turns, since one's provisioning may create another again.
	for range w.slots {
		s := w.slots[w.turn%len(w.slots)]
		w.turn = s.index + 1
		if s.isActive() && (s.template != nil || len(s.lostOwners) > 0) {
			w.delete(s, 0)
			return true
		}
	}
	return slices.ContainsFunc(w.slots, w.removeOtherFinalizer)
}

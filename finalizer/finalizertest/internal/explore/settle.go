package explore

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/finalizer"
)

const (
	// patience is how often a reconcile that fails or waits is tried again
	// while no object gets any further. No delay is ever slept.
	patience = 50
	// maxRounds ends a run in which objects come and go for ever.
	maxRounds = 10 * MaxObjects
	// safetyNet is the delay of a parent that expects to be woken.
	safetyNet = 10 * time.Second
)

func (w *World) sync() {
	for _, kind := range w.kinds {
		kind.cache().Sync()
	}
}

// A reach says which objects a round reconciles.
type reach int

const (
	// Those with an event, and those whose cleanup failed or will soon go on.
	prompt reach = iota
	// Also those that asked for any other retry.
	polled
	// All. This stands in for the watches of a real controller, which are not known here.
	everything
	// All, and provisioning that fails is tried as patiently as cleanup.
	exhaustive
)

func (w *World) reaches(r reach, s *slot) bool {
	switch {
	case !s.of.controlled():
		return false
	case s.due || s.last.prompt():
		return true
	case w.NoPolling && s.last.Reason == finalizer.ChildrenRemain:
		return false
	case r == polled:
		return s.last.unrest() > 0
	}
	return r > polled && s.live != nil
}

// round reports whether it is worth repeating even if it changed nothing.
func (w *World) round(r reach) (retrying bool) {
	for w.ok() && w.collect(0) {
	}
	for i := 0; i < len(w.slots); i++ { // A reconcile may add slots.
		w.sync()
		if s := w.slots[i]; w.reaches(r, s) {
			w.reconcile(s)
			retrying = retrying || s.last.retrying() && (!s.last.Proceed || r == exhaustive)
		}
	}
	return retrying
}

// settle runs rounds until more would change nothing.
func (w *World) settle(r reach) {
	for rounds, idle, quiet := 0, 0, 0; rounds < maxRounds && idle < patience && w.ok(); rounds++ {
		progress, writes, traps := w.progress, w.audited, len(w.traps)
		retrying := w.round(r)
		if idle++; w.progress != progress || len(w.traps) != traps {
			idle = 0
		}
		if quiet++; retrying || w.audited != writes || len(w.traps) != traps {
			quiet = 0
		}
		// A parent's first quiet reconcile may have gone by an older list.
		waiting := slices.ContainsFunc(w.slots, func(s *slot) bool { return s.last.unrest() > 0 })
		if quiet > 1 || quiet == 1 && !waiting {
			return
		}
	}
}

// Disarm drops the moves that still wait for their call.
func (w *World) Disarm() { w.traps = nil }

// Finish deletes the given objects one by one, and any that moves have orphaned.
// It lets the other owner go last, and checks that everything drained and that
// the invariants hold.
func (w *World) Finish() {
	w.audit()
	for rounds := 0; w.ok(); rounds++ {
		if rounds == maxRounds {
			w.Break(ruleDrains, "objects are created again as fast as they are deleted")
		}
		if w.settle(prompt); w.letOneGo() {
			continue
		}
		// Those that stay would have a watch on what has gone.
		for _, s := range w.slots {
			s.due = s.due || s.live != nil && !terminating(s.live)
		}
		// A move that waited for a call may bring an object back even now.
		if w.settle(polled); !w.letOneGo() {
			w.checkDrained()
			w.checkNoHoldIsLeft()
			w.checkInvariants()
			break
		}
	}
	w.process.cancel()
}

func (w *World) letOneGo() bool {
	if !w.ok() {
		return false
	}
	// In turn, since one object's provisioning may bring another back.
	for range w.slots {
		s := w.slots[w.turn%len(w.slots)]
		w.turn = s.index + 1
		if s.live != nil && !terminating(s.live) && (s.template != nil || s.orphaned == s.uid) {
			w.delete(s, metav1.DeletePropagationBackground)
			return true
		}
	}
	at := slices.IndexFunc(w.slots, func(s *slot) bool { return s.held != "" })
	if at >= 0 {
		w.unhold(w.slots[at])
	}
	return at >= 0
}

package explore

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/sim"
)

const ruleKeepsWhatItUses = "nothing provisioned loses what it uses"

// A hold is one that a finalizer of the running process acquires.
type hold struct {
	wiring.Hold
	finalizer   string
	users, used *kind
}

func (h hold) referencesOf(user sim.Object) []types.NamespacedName {
	current, _ := h.Uses(user)
	return current
}

// A use begins when provisioning does. It ends when provisioning succeeds without the used
// object, or the user's finalizer is removed. The hold's own records play no part in it.
type use struct {
	user, used      *slot
	finalizer, hold string
}

// addHold wires a hold as ctrlruntime.Complete would.
func (w *World) addHold(h hold) {
	if !slices.Contains(w.kinds, h.used) {
		w.Misused("the hold %s must keep a Kind of this World: give NewHold that Kind's Store", h.Name)
		return
	}
	if slices.ContainsFunc(w.process.holds, func(other hold) bool { return other.Name == h.Name && other.used == h.used }) {
		w.Misused("two holds on %s are named %s, and would release each other's objects", h.used.Kind(), h.Name)
	}
	w.process.holds = append(w.process.holds, h)
	h.users.handlers = append(h.users.handlers, h.UserHandler(w.enqueue, w.enqueue))
	h.used.handlers = append(h.used.handlers, h.UsedHandler(w.enqueue, w.enqueue))
	h.used.reconcilers = append(h.used.reconcilers, func(ctx context.Context, s *slot) outcome {
		res, err := h.Reconcile(ctx, s.key)
		return outcome{Result: finalizer.Result{RequeueAfter: res.RequeueAfter, Reason: finalizer.Reason(res.Reason), Message: res.Message}, err: err}
	})
}

// beginUses records what obj refers to, just before a finalizer's controller provisions it.
// The function that it returns ends the object's earlier uses.
func (w *World) beginUses(s *slot, obj sim.Object, finalizer string) (endEarlier func()) {
	var current []use
	for _, h := range w.process.holds {
		if h.users != s.kind || h.finalizer != finalizer {
			continue
		}
		for _, key := range h.referencesOf(obj) {
			used := w.slot(h.used, key)
			if used.live == nil || !slices.Contains(used.live.GetFinalizers(), h.Name) {
				w.Break(ruleKeepsWhatItUses, "%s is provisioned while %s is not held", s, used)
			}
			current = append(current, use{s, used, finalizer, h.Name})
		}
	}
	w.uses = append(w.uses, current...)
	return func() {
		w.uses = slices.DeleteFunc(w.uses, func(u use) bool { return u.user == s && u.finalizer == finalizer && !slices.Contains(current, u) })
	}
}

// checkUses is for an object that was written, and is left with the given finalizers.
func (w *World) checkUses(s *slot, finalizers []string) {
	w.uses = slices.DeleteFunc(w.uses, func(u use) bool { return u.user == s && !slices.Contains(finalizers, u.finalizer) })
	for _, u := range w.uses {
		if u.used == s && !slices.Contains(finalizers, u.hold) {
			w.Break(ruleKeepsWhatItUses, "%s lost the hold %s while %s uses it", s, u.hold, u.user)
		}
	}
}

// checkNoHoldIsLeft is for the objects that were not given, and so are never deleted.
func (w *World) checkNoHoldIsLeft() {
	for _, h := range w.process.holds {
		for _, s := range w.slots {
			if s.kind != h.used || s.live == nil {
				continue
			}
			_, marked := s.live.GetAnnotations()[holdrecord.MarkPrefix+h.Name]
			inUse := slices.ContainsFunc(h.users.server.All(), func(user sim.Object) bool { return slices.Contains(h.referencesOf(user), s.key) })
			if !inUse && (marked || slices.Contains(s.live.GetFinalizers(), h.Name)) {
				w.Break("no hold is left", "nothing uses %s, and it still has the hold %s or its mark", s, h.Name)
			}
		}
	}
}

package explore

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/sim"
)

const ruleKeepsWhatItUses = "nothing provisioned loses what it uses"

// A hold is one that the running process acquires.
type hold struct {
	wiring.Hold
	users, used anyKind
}

func (h hold) named(user sim.Object) []types.NamespacedName {
	current, _ := h.Uses(user)
	return current
}

// A use begins when provisioning does. It ends when provisioning succeeds without
// that object, or the user's finalizer goes. It owes nothing to the hold's records.
type use struct {
	user, used      *slot
	finalizer, hold string
}

// drive wires a hold as ctrlruntime.Complete would.
func (k *Kind[T]) drive(h wiring.Hold) {
	w := k.world
	at := slices.IndexFunc(w.kinds, func(kind anyKind) bool { return kind.origin() == h.Origin })
	if at < 0 {
		w.Misused(fmt.Errorf("the hold %s must keep a Kind of this World: give NewHold that Kind's Store", h.Name))
		return
	}
	used := w.kinds[at]
	if slices.ContainsFunc(w.process.holds, func(other hold) bool { return other.Name == h.Name && other.used == used }) {
		w.Misused(fmt.Errorf("two holds on %s are named %s, and would release each other's objects", used.groupKind().Kind, h.Name))
	}
	w.process.holds = append(w.process.holds, hold{h, k, used})
	k.addHandler(func(wake func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		return h.UserHandler(wake, wake)
	})
	used.addHandler(func(wake func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		return h.UsedHandler(wake, wake)
	})
}

// tendHolds reconciles s as a used object, and returns the outcome that is furthest from rest.
func (w *World) tendHolds(ctx context.Context, s *slot) (worst outcome) {
	for _, h := range w.process.holds {
		if h.used != s.of {
			continue
		}
		res, err := h.Reconcile(ctx, s.key)
		o := outcome{Result: finalizer.Result{RequeueAfter: res.RequeueAfter, Reason: finalizer.Reason(res.Reason), Message: res.Message}, err: err}
		if o.unrest() > worst.unrest() {
			worst = o
		}
	}
	return worst
}

// beginUsing notes and returns what an object that may proceed refers to.
func (k *Kind[T]) beginUsing(c controller[T], s *slot, obj T) (uses []use) {
	w := k.world
	for _, mine := range c.wiring.Holds {
		at := slices.IndexFunc(w.process.holds, func(h hold) bool { return h.ID == mine.ID })
		for _, key := range w.process.holds[at].named(obj) {
			u := use{s, w.slot(w.process.holds[at].used, key), c.wiring.Names[0], mine.Name}
			if u.used.live == nil || !slices.Contains(u.used.live.GetFinalizers(), u.hold) {
				w.Break(ruleKeepsWhatItUses, fmt.Sprintf("%s is provisioned while %s is not held", s, u.used))
			}
			if uses = append(uses, u); !slices.Contains(w.uses, u) {
				w.uses = append(w.uses, u)
			}
		}
	}
	return uses
}

// keepUsing ends all other uses by the finalizer's object.
func (w *World) keepUsing(s *slot, finalizer string, kept []use) {
	w.uses = slices.DeleteFunc(w.uses, func(u use) bool { return u.user == s && u.finalizer == finalizer && !slices.Contains(kept, u) })
}

// checkUses is for an object that was written, and is left with the given finalizers.
func (w *World) checkUses(s *slot, finalizers []string) {
	w.uses = slices.DeleteFunc(w.uses, func(u use) bool { return u.user == s && !slices.Contains(finalizers, u.finalizer) })
	for _, u := range w.uses {
		if u.used == s && !slices.Contains(finalizers, u.hold) {
			w.Break(ruleKeepsWhatItUses, fmt.Sprintf("%s lost the hold %s while %s uses it", s, u.hold, u.user))
		}
	}
}

// checkNoHoldIsLeft is for the objects that were not given, and so are never deleted.
func (w *World) checkNoHoldIsLeft() {
	for _, h := range w.process.holds {
		for _, s := range w.slots {
			if s.of != h.used || s.live == nil {
				continue
			}
			_, marked := s.live.GetAnnotations()[holdrecord.MarkPrefix+h.Name]
			inUse := slices.ContainsFunc(w.slots, func(user *slot) bool {
				return user.of == h.users && user.live != nil && slices.Contains(h.named(user.live), s.key)
			})
			if !inUse && (marked || slices.Contains(s.live.GetFinalizers(), h.Name)) {
				w.Break("no hold is left", fmt.Sprintf("nothing uses %s, and it still has the hold %s or its mark", s, h.Name))
			}
		}
	}
}

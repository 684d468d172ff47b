package explore

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// An Op is what a move does. One that does not apply just then does nothing.
type Op uint8

// These can be played at once, or in the middle of a reconcile.
const (
	Create         Op = iota // Create the object, or a namesake of one that is gone.
	Delete                   // Delete it: Choice picks background, foreground or orphan.
	Hold                     // Another owner adds its finalizer.
	Unhold                   // That owner removes it.
	Collect                  // The garbage collector makes the one write that Choice picks.
	Deliver                  // The cache of the object's kind takes one event.
	Relist                   // That cache catches up as after a broken watch.
	Reconcile                // Reconcile the object, after all caches have caught up.
	ReconcileStale           // Reconcile it from the caches as they are.
)

// These can only be played at once.
const (
	Restart     Op = iota + ReconcileStale + 1
	Round          // Reconcile each object that is due, once.
	Settle         // Run everything until nothing changes.
	Provisioned    // Settle, after which every object must be provisioned.
)

// These can only be played in the middle of a reconcile, and fail a call.
const (
	Fail           Op = iota + Provisioned + 1
	FailAndRestart    // The reconcile runs to its end first.
	Crash             // Every later call of the reconcile fails too.
)

// Edit makes the one of the object's edits that Choice picks, at once or in the
// middle of a reconcile.
const Edit = Crash + 1

const opCount = Edit + 1

func (op Op) isFault() bool    { return op >= Fail && op <= Crash }
func (op Op) isGlobal() bool   { return op == Collect || op >= Restart && op != Edit }
func (op Op) canWait() bool    { return op <= ReconcileStale || op >= Fail }
func (op Op) reconciles() bool { return op == Reconcile || op == ReconcileStale }

// A Move is one thing that happens to a world.
type Move struct {
	Op     Op
	Object int
	Choice int
	// At, if not zero, puts the move off until reconciles of the object During
	// make their At-th call from now: before its effect, or After.
	During, At int
	After      bool
}

// OtherFinalizer is the finalizer of [Hold].
const OtherFinalizer = "finalizertest.example.com/other-owner"

// Play makes the moves, unless the run has ended.
func (w *World) Play(moves ...Move) {
	for _, m := range moves {
		if !w.ok() {
			return
		}
		w.audit()
		if m.At == 0 {
			w.play(m)
			continue
		}
		t := trap{m, m.At}
		if m.During < len(w.slots) {
			t.call += w.slots[m.During].calls
		}
		w.traps = append(w.traps, t)
	}
}

func (w *World) play(m Move) {
	s := w.slots[m.Object%w.given]
	switch m.Op {
	case Create:
		w.create(s, nil)
	case Delete:
		w.delete(s, policies[m.Choice%len(policies)])
	case Edit:
		w.edit(s, m.Choice)
	case Hold:
		w.hold(s)
	case Unhold:
		w.unhold(s)
	case Collect:
		w.collect(m.Choice)
	case Deliver:
		s.of.cache().Deliver()
	case Relist:
		w.Tell("the watch on %s breaks, and is listed anew", s.kind.Kind)
		s.of.cache().Relist()
	case Reconcile:
		w.sync()
		w.reconcile(s)
	case ReconcileStale:
		w.reconcile(s)
	case Restart:
		w.restart()
	case Round:
		w.round(polled)
	case Settle:
		w.settle(everything)
	case Provisioned:
		w.settle(exhaustive)
		w.checkProvisioned()
	}
	w.audit()
}

// did turns the server's refusal of a move into a misuse: moves are valid
// unless a given object is not.
func (w *World) did(s *slot, err error) {
	if err != nil {
		w.Misused(fmt.Errorf("the server refuses %s: %w", s, err))
	}
	w.audit()
}

// create fills in the UIDs of ownerReferences, creating owners that never existed.
func (w *World) create(s *slot, dependents []*slot) {
	if s.live != nil {
		return
	}
	obj := objects.Copy(s.template)
	obj.SetResourceVersion("")
	refs := obj.GetOwnerReferences()
	for i, ref := range refs {
		owner := w.owner(s, ref)
		switch {
		case owner == nil && ref.UID == "":
			w.Misused(fmt.Errorf("%s is owned by %s %q of %q, which is not among the objects", s, ref.Kind, ref.Name, ref.APIVersion))
		case owner == nil:
			continue
		case owner.uid == "" && slices.Contains(dependents, owner):
			w.Misused(fmt.Errorf("%s is its own owner, directly or not, and so cannot be created", owner))
		case owner.uid == "":
			w.create(owner, append(dependents, s))
		}
		if !w.ok() {
			return
		}
		refs[i].UID = owner.uid
	}
	obj.SetOwnerReferences(refs)
	if s.uid == "" {
		w.Tell("%s is created", s)
	} else {
		w.Tell("%s is created again", s)
	}
	w.did(s, s.of.create(obj))
}

func (w *World) owner(of *slot, ref metav1.OwnerReference) *slot {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
	if s := w.byID[slotID{kind, types.NamespacedName{Namespace: of.key.Namespace, Name: ref.Name}}]; s != nil {
		return s
	}
	return w.byID[slotID{kind, types.NamespacedName{Name: ref.Name}}]
}

var policies = []metav1.DeletionPropagation{
	metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan,
}

func (w *World) delete(s *slot, policy metav1.DeletionPropagation) {
	switch {
	case s.live == nil:
		return
	case policy == metav1.DeletePropagationBackground:
		w.Tell("%s is deleted", s)
	default:
		w.Tell("%s is deleted with --cascade=%s", s, strings.ToLower(string(policy)))
	}
	w.did(s, s.of.Delete(s.key, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (w *World) edit(s *slot, choice int) {
	if s.live != nil && !terminating(s.live) && len(s.edits) > 0 {
		choice %= len(s.edits)
		w.Tell("%s gets its edit number %d", s, choice+1)
		w.did(s, s.edits[choice]())
	}
}

func (w *World) hold(s *slot) {
	if s.live != nil && !terminating(s.live) && s.held == "" {
		w.Tell("another controller adds its finalizer to %s", s)
		s.held = s.uid
		w.did(s, s.of.setFinalizers(s.key, slices.Concat(s.live.GetFinalizers(), []string{OtherFinalizer})))
	}
}

func (w *World) unhold(s *slot) {
	if s.held != "" && s.live != nil {
		w.Tell("the other controller removes its finalizer from %s", s)
		s.held = ""
		rest := slices.DeleteFunc(slices.Clone(s.live.GetFinalizers()), func(name string) bool { return name == OtherFinalizer })
		w.did(s, s.of.setFinalizers(s.key, rest))
	}
}

func (w *World) collect(choice int) bool {
	chore, did := w.Server.CollectOne(choice)
	if did {
		w.Tell("the garbage collector %s %s", chore.Action, describe(chore.Kind, chore.Key))
		w.audit()
	}
	return did
}

func terminating(obj sim.Object) bool { return obj.GetDeletionTimestamp() != nil }

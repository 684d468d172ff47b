package explore

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// An Op is what a move does. One that does not apply just then does nothing.
type Op rune

const (
	// These can only be played between reconciles.

	Restart     Op = 'a' + iota
	Round          // Reconcile each object that is in the queue, once.
	Settle         // Run everything until nothing changes.
	Provisioned    // Settle, after which every object must be provisioned.

	// These can be played at any time.

	Create         // Create the object, or a new one of its name.
	Delete         // Delete it. Choice picks background, foreground or orphan.
	Edit           // Make the edit of the object that Choice picks.
	AddOther       // Another owner adds its finalizer.
	RemoveOther    // That owner removes it.
	Collect        // The garbage collector makes the one write that Choice picks.
	Deliver        // The cache of the object's kind takes one event.
	Relist         // That cache catches up as after a broken watch.
	Reconcile      // Reconcile the object, after all caches have caught up.
	ReconcileStale // Reconcile it from the caches as they are.

	// These can only be played in the middle of a reconcile, and fail a call.

	Fail
	FailAndRestart // The reconcile runs to its end first.
	Crash          // Every later call of the reconcile fails too.
)

func (op Op) isFault() bool    { return op >= Fail }
func (op Op) reconciles() bool { return op == Reconcile || op == ReconcileStale }

// A Move is one thing that happens to a world.
type Move struct {
	Op             Op
	Object, Choice int
	// If At is not zero, the move waits until reconciles of the object During make their
	// At-th call from now. It is played before that call's effect, or After it.
	During, At int
	After      bool
}

// otherFinalizer is the finalizer of [AddOther].
const otherFinalizer = "finalizertest.example.com/other-owner"

// Play makes the moves, unless the run has ended.
func (w *World) Play(moves ...Move) {
	for _, m := range moves {
		w.audit()
		switch {
		case !w.ok():
			return
		case m.At == 0:
			w.play(m)
			continue
		case m.During < len(w.slots):
			m.At += w.slots[m.During].calls
		}
		w.pending = append(w.pending, m)
	}
}

func (w *World) play(m Move) {
	switch s := w.slots[m.Object%w.given]; m.Op {
	case Create:
		w.create(s, nil)
	case Delete:
		w.delete(s, m.Choice)
	case Edit:
		if s.isActive() && m.Choice < len(s.edits) {
			w.Tell("%s gets its edit number %d", s, m.Choice+1)
			w.edit(s, s.edits[m.Choice])
		}
	case AddOther:
		if s.isActive() && !s.hasOtherFinalizer {
			w.Tell("another controller adds its finalizer to %s", s)
			s.hasOtherFinalizer = true
			w.edit(s, func(obj sim.Object) { obj.SetFinalizers(append(obj.GetFinalizers(), otherFinalizer)) })
		}
	case RemoveOther:
		w.removeOtherFinalizer(s)
	case Collect:
		w.collect(m.Choice)
	case Deliver:
		s.kind.informer.Deliver()
	case Relist:
		w.Tell("the watch on %s breaks, and the informer lists again", s.kind.Kind())
		s.kind.informer.Relist()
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

// wrote follows each write of a move. The server refuses one only if a given object
// or edit is invalid.
func (w *World) wrote(s *slot, err error) {
	if err != nil {
		w.Misused("the server refuses %s: %w", s, err)
	}
	w.audit()
}

// create fills in the UIDs of ownerReferences, and first creates owners that never existed.
func (w *World) create(s *slot, dependents []*slot) {
	if s.live != nil {
		return
	}
	obj := objects.Copy(s.template)
	obj.SetResourceVersion("")
	refs := obj.GetOwnerReferences()
	for i, ref := range refs {
		owner := w.owner(s.key.Namespace, ref)
		switch {
		case owner == nil && ref.UID == "":
			w.Misused("%s is owned by %s %q of %q, which is not among the objects", s, ref.Kind, ref.Name, ref.APIVersion)
		case owner == nil:
			continue
		case owner.uid == "" && slices.Contains(dependents, owner):
			w.Misused("%s is its own owner, directly or not, and so cannot be created", owner)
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
	_, err := s.kind.server.Create(obj)
	w.wrote(s, err)
}

// owner looks in the dependent's namespace, and then among cluster-scoped objects.
func (w *World) owner(namespace string, ref metav1.OwnerReference) *slot {
	k := w.kind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if k == nil {
		return nil
	}
	return cmp.Or(k.slots[types.NamespacedName{Namespace: namespace, Name: ref.Name}], k.slots[types.NamespacedName{Name: ref.Name}])
}

var policies = []metav1.DeletionPropagation{
	metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan,
}

func (w *World) delete(s *slot, choice int) {
	policy := policies[choice%len(policies)]
	switch {
	case s.live == nil:
		return
	case choice == 0:
		w.Tell("%s is deleted", s)
	default:
		w.Tell("%s is deleted with --cascade=%s", s, strings.ToLower(string(policy)))
	}
	w.wrote(s, s.kind.server.Delete(s.key, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (w *World) edit(s *slot, edit func(sim.Object)) {
	_, err := s.kind.server.Edit(s.key, edit)
	w.wrote(s, err)
}

// removeOtherFinalizer reports whether the object had it.
func (w *World) removeOtherFinalizer(s *slot) bool {
	if !s.hasOtherFinalizer {
		return false
	}
	w.Tell("the other controller removes its finalizer from %s", s)
	s.hasOtherFinalizer = false
	w.edit(s, func(obj sim.Object) {
		obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == otherFinalizer }))
	})
	return true
}

// collect reports whether the garbage collector had anything to do.
func (w *World) collect(choice int) bool {
	action := w.Server.CollectOne(choice)
	if action != "" {
		change := w.lastChange()
		w.Tell("the garbage collector %s %s", action, describe(change.Kind.Kind, objects.Key(change.Object)))
		w.audit()
	}
	return action != ""
}

func (w *World) lastChange() sim.Change {
	history := w.Server.History()
	return history[len(history)-1]
}

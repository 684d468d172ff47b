package explore

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
)

const ruleDrains = "everything drains"

// A failure is a broken rule.
type failure struct {
	// A shorter plan shows the same failure only if it has the same rule and subject.
	rule, subject string
	detail        string
}

func (w *World) fail(rule, subject, detail string) {
	if w.failure == nil {
		w.failure = &failure{rule, subject, detail}
	}
}

// Break ends the run with a rule that the caller found to be broken.
func (w *World) Break(rule, format string, args ...any) {
	w.fail(rule, "", fmt.Sprintf(format, args...))
}

// Invariant adds the rule that got returns want once everything has drained.
func Invariant[V any](w *World, rule string, want V, got func() V) {
	switch {
	case rule == "" || got == nil:
		w.Misused("an invariant needs a name and a function")
	case w.process != nil:
		w.Misused("an invariant was added after the setup: add it outside OnStart")
	}
	w.invariants = append(w.invariants, func() {
		if diff := cmp.Diff(want, got(), cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true })); diff != "" {
			// cmp varies its spaces from build to build, and stories should not.
			w.Break(rule, "(-want +got):\n%s", strings.ReplaceAll(diff, "\u00a0", " "))
		}
	})
}

// audit reads the writes that it has not seen, and checks each.
func (w *World) audit() {
	for _, change := range w.Server.History()[w.audited:] {
		w.audited++
		s := w.slot(w.kind(change.Kind), objects.Key(change.Object))
		s.live = change.Object
		after := s.live.GetFinalizers()
		switch change.Type {
		case watch.Added:
			s.uid, s.provisioned, s.lostOwners = s.live.GetUID(), false, nil
			w.checkSize()
			continue
		case watch.Deleted:
			s.live, after = nil, nil
		}
		before := change.Old.GetFinalizers()
		if s.live == nil || !slices.Equal(before, after) {
			w.progress++
		}
		for _, ref := range change.Old.GetOwnerReferences() {
			if !slices.ContainsFunc(change.Object.GetOwnerReferences(), func(kept metav1.OwnerReference) bool { return kept.UID == ref.UID }) {
				s.lostOwners = append(s.lostOwners, ref.UID)
			}
		}
		if s.hasOtherFinalizer && !slices.Contains(after, otherFinalizer) {
			s.hasOtherFinalizer = false
			if !w.Excused[s.uid] {
				w.Break("other owners' finalizers survive", "%s lost %s", s, otherFinalizer)
			}
		}
		w.checkUses(s, after)
		if slices.ContainsFunc(before, isTested) && !slices.ContainsFunc(after, isTested) &&
			!slices.ContainsFunc(s.kind.skips, func(skip func(sim.Object) bool) bool { return skip(change.Old) }) {
			w.checkChildrenGone(s, s.uid, "lost its finalizer", func(string) bool { return true })
		}
	}
}

// isTested tells the finalizers under test from those that moves add.
func isTested(name string) bool { return name != otherFinalizer && !sim.IsCollectorFinalizer(name) }

func (w *World) checkSize() {
	if count := len(slices.DeleteFunc(slices.Clone(w.slots), func(s *slot) bool { return s.live == nil })); count > maxObjects {
		w.Misused("%d objects exist at once, and the limit is %d", count, maxObjects)
	}
}

// checkChildrenGone knows a child by the admission in one of the annotations that count.
// A child that was orphaned may stay.
func (w *World) checkChildrenGone(parent *slot, uid types.UID, event string, counts func(annotation string) bool) {
	for _, child := range w.slots {
		if child.live == nil || child == parent || w.Excused[uid] || slices.Contains(child.lostOwners, uid) {
			continue
		}
		for annotation, value := range child.live.GetAnnotations() {
			if !counts(annotation) || !strings.Contains(value, `"`+string(uid)+`"`) {
				continue
			}
			if admission, ok := record.Read(child.live, annotation); ok && admission.ParentUID == uid {
				w.Break("children go before their parents",
					"%s %s while its child %s exists: check that its finalizer has the relation's WaitForChildren", parent, event, child)
			}
		}
	}
}

// checkAdmitted is for an object that is about to be provisioned. Without an admission
// its parent may have finished waiting for children, which no other rule would notice.
func (w *World) checkAdmitted(s *slot, obj sim.Object) {
	for _, relation := range w.process.awaited {
		if relation.Child == s.kind && relation.Annotation != "" && !slices.Contains(s.kind.admits, relation.Annotation) && relation.HasParent(obj) {
			w.Break("children are admitted by their parents",
				"%s may be provisioned even while its parent is being deleted: give its finalizer the Admit or Release of the relation %q",
				s, relation.Annotation)
		}
	}
}

func (w *World) checkProvisioned() {
	w.breakIfStuck("every object gets provisioned", "is not provisioned", func(s *slot) bool {
		return s.isActive() && s.last.inScope && (!s.last.Proceed || s.last.err != nil)
	})
}

// checkEnd is for the end of a run, when all given objects have been deleted.
func (w *World) checkEnd() {
	w.breakIfStuck(ruleDrains, "is never released", func(s *slot) bool { return s.live != nil && !s.isActive() })
	w.checkNoHoldIsLeft()
	for _, check := range w.invariants {
		if w.ok() {
			check()
		}
	}
}

// breakIfStuck breaks a rule if any object is stuck. It names the one that is the likeliest
// cause of the others.
func (w *World) breakIfStuck(rule, problem string, stuck func(*slot) bool) {
	for _, state := range []int{retrying, atRest, waiting} {
		at := slices.IndexFunc(w.slots, func(s *slot) bool { return stuck(s) && s.last.state() == state })
		if at < 0 {
			continue
		}
		s := w.slots[at]
		why := s.last.Message
		switch {
		case s.last.err != nil:
			why = s.last.err.Error()
		case why == "":
			why = fmt.Sprintf("no controller removes its finalizers %q", s.live.GetFinalizers())
		}
		subject := fmt.Sprint(s.kind.id, s.last.Reason, s.last.Step)
		if state != retrying {
			subject += s.String() // Shrinking could leave any other child without its parent, too.
		}
		w.fail(rule, subject, fmt.Sprintf("%s %s: %s", s, problem, why))
	}
}

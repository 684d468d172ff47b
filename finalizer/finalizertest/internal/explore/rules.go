package explore

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/finalizer/internal/record"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
)

const ruleDrains = "everything drains"

func (w *World) fail(f *Failure) {
	if w.failure == nil {
		w.failure = f
	}
}

// Break ends the run with a rule that the caller found to be broken.
func (w *World) Break(rule, detail string) { w.fail(&Failure{Rule: rule, Detail: detail}) }

// Invariant adds the rule that got returns want once everything has drained.
func Invariant[V any](w *World, rule string, want V, got func() V) {
	switch {
	case rule == "" || got == nil:
		w.Misused(errors.New("an invariant needs a name and a function"))
	case w.process != nil:
		w.Misused(errors.New("an invariant was added after the setup: add it outside OnStart"))
	}
	w.invariants = append(w.invariants, func() *Failure {
		diff := cmp.Diff(want, got(), cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true }))
		if diff == "" {
			return nil
		}
		// cmp varies its spaces from build to build, and stories should not.
		return &Failure{Rule: rule, Detail: "(-want +got):\n" + strings.ReplaceAll(diff, "\u00a0", " ")}
	})
}

func (w *World) checkInvariants() {
	for _, check := range w.invariants {
		if w.ok() {
			w.failure = check()
		}
	}
}

// audit reads the writes that it has not seen, and checks each.
func (w *World) audit() {
	for history := w.Server.History(); w.audited < len(history); w.audited++ {
		change := history[w.audited]
		s := w.slot(w.kind(schema.GroupKind{Group: change.Group, Kind: change.Kind}), objects.Key(change.Object))
		s.live, s.uid = change.Object, change.Object.GetUID()
		var before, after []string
		switch change.Type {
		case watch.Added:
			w.checkSize()
			continue
		case watch.Deleted:
			s.live = nil
			before = change.Old.GetFinalizers()
		default:
			before, after = change.Old.GetFinalizers(), change.Object.GetFinalizers()
			w.noteStripped(s, change)
		}
		if s.live == nil || !slices.Equal(before, after) {
			w.progress++
		}
		if s.held != "" && !slices.Contains(after, OtherFinalizer) {
			s.held = ""
			if !w.excused[s.uid] {
				w.Break("other owners' finalizers survive", fmt.Sprintf("%s lost %s", s, OtherFinalizer))
			}
		}
		w.checkUses(s, after)
		if slices.ContainsFunc(before, isTested) && !slices.ContainsFunc(after, isTested) && !s.of.skips(change.Old) {
			w.checkChildrenGone(s, change.Old, "lost its finalizer", func(string) bool { return true })
		}
	}
}

// isTested tells the finalizers under test from those that moves add.
func isTested(name string) bool {
	return name != OtherFinalizer && name != metav1.FinalizerOrphanDependents && name != metav1.FinalizerDeleteDependents
}

func (w *World) checkSize() {
	count := 0
	for _, s := range w.slots {
		if s.live != nil {
			count++
		}
	}
	if count > MaxObjects {
		w.Misused(fmt.Errorf("%d objects exist at once, and the limit is %d", count, MaxObjects))
	}
}

func (w *World) noteStripped(s *slot, change sim.Change) {
	for _, ref := range change.Old.GetOwnerReferences() {
		if !slices.ContainsFunc(change.Object.GetOwnerReferences(), func(kept metav1.OwnerReference) bool { return kept.UID == ref.UID }) {
			w.stripped[pair{s.uid, ref.UID}], s.orphaned = true, s.uid
		}
	}
}

func (w *World) checkStep(name string, obj metav1.Object, waitedFor []string) {
	if len(waitedFor) > 0 {
		w.checkChildrenGone(w.pass.slot, obj, fmt.Sprintf("reached the step %q", name),
			func(annotation string) bool { return slices.Contains(waitedFor, annotation) })
	}
}

// checkChildrenGone knows a child by its admission. One that was orphaned may stay.
func (w *World) checkChildrenGone(s *slot, parent metav1.Object, event string, counts func(annotation string) bool) {
	uid := parent.GetUID()
	for _, child := range w.slots {
		if child.live == nil || child == s || w.excused[uid] || w.stripped[pair{child.uid, uid}] {
			continue
		}
		for annotation, value := range child.live.GetAnnotations() {
			if !counts(annotation) || !strings.Contains(value, `"`+string(uid)+`"`) {
				continue
			}
			if admission, ok := record.Read(child.live, annotation); ok && admission.ParentUID == uid {
				w.Break("children go before their parents", fmt.Sprintf(
					"%s %s while its child %s exists: check that its finalizer has the relation's WaitForChildren", s, event, child))
			}
		}
	}
}

// checkAdmitted is for an object that may proceed. Unless it is admitted, it can
// do so under a parent that has finished waiting, which no other rule would see.
func (k *Kind[T]) checkAdmitted(s *slot, obj T) {
	for _, relation := range k.world.process.awaited {
		if relation.Child == k.storeOrigin && relation.Annotation != "" && !slices.Contains(k.admits, relation.Annotation) && relation.HasParent(obj) {
			k.world.Break("children are admitted by their parents", fmt.Sprintf(
				"%s may be provisioned even while its parent is being deleted: give its finalizer the Admit or Release of the relation %q",
				s, relation.Annotation))
		}
	}
}

func (w *World) checkProvisioned() {
	w.blame("every object gets provisioned", "is not provisioned", func(s *slot) bool {
		return s.live != nil && !terminating(s.live) && s.of.controlled() && !s.last.unwanted && (!s.last.Proceed || s.last.err != nil)
	})
}

func (w *World) checkDrained() {
	w.blame(ruleDrains, "is never released", func(s *slot) bool { return s.live != nil && terminating(s.live) })
}

// blame names the stuck object that is the likeliest cause of the others.
func (w *World) blame(rule, problem string, stuck func(*slot) bool) {
	var culprit *slot
	rank := func(s *slot) int { return []int{1, 0, 2}[s.last.unrest()] } // Waiting for another is the least.
	for _, s := range w.slots {
		if stuck(s) && (culprit == nil || rank(s) > rank(culprit)) {
			culprit = s
		}
	}
	if culprit == nil {
		return
	}
	why := culprit.last.Message
	switch {
	case culprit.last.err != nil:
		why = culprit.last.err.Error()
	case why == "":
		why = fmt.Sprintf("no controller removes its finalizers %q", culprit.live.GetFinalizers())
	}
	subject := fmt.Sprint(culprit.kind, culprit.last.Reason, culprit.last.Step)
	if !culprit.last.retrying() {
		// Shrinking could leave any other child without its parent, too.
		subject += culprit.key.String()
	}
	w.fail(&Failure{Rule: rule, Detail: fmt.Sprintf("%s %s: %s", culprit, problem, why), subject: subject})
}

package finalizer

import (
	"context"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func ofClass(class string) func(node) {
	return func(n node) { n.Labels = map[string]string{"class": class} }
}
func isUnclassed(n node) bool { return n.Labels["class"] == "" }

func TestObjectOutOfScopeIsLeftAlone(t *testing.T) {
	r := newHoldFixture(t, WithScope(isUnclassed))
	r.keys.create("a", holding(holdName))
	r.create("unrelated", using("a"), ofClass("other"))
	same(t, "result", r.reconcileNamed("unrelated"), Result{})
	r.sent()
	r.wantHeld()
}

func TestObjectLeavesAndComesBack(t *testing.T) {
	r := newHoldFixture(t)
	r.opts = []Option[node]{WithScope(isUnclassed), r.step("slow", NotYet("draining", 0)), Relate(r.store, r.store, fieldLink(Block)).Admit()}
	r.restart()
	r.keys.create("a")
	r.create("parent", holding(ours))
	r.create("user", under("parent"), using("a"), holding(theirs))
	r.provision("user")
	stale, stored := r.get("user"), r.get("user").Annotations

	r.edit("user", ofClass("other"))
	r.refused(r.reconcileNamed("user"), StepWaiting, "draining")
	r.wantHeld("a")
	same(t, "result", r.reconcileNamed("user"), Result{})
	same(t, "events", r.reasons, []Reason{StepSucceeded, StepSucceeded, Left})
	r.hasFinalizers("user", theirs)
	same(t, "annotations", r.get("user").Annotations, nil)
	for range 2 {
		same(t, "the result for a stale copy", r.reconcile(r.fin, stale), Result{})
	}
	r.wantHeld()

	r.edit("user", ofClass(""))
	r.provision("user")
	r.hasFinalizers("user", theirs, ours)
	same(t, "annotations", r.get("user").Annotations, stored)
	r.wantHeld("a")
}

func TestObjectThatIsForcedToLeaveGivesUpItsHolds(t *testing.T) {
	r := newHoldFixture(t, WithScope(isUnclassed))
	r.keys.create("a")
	r.createProvisioned("user", "a")
	r.edit("user", ofClass("other"))
	r.edit("user", holding())
	r.reconcileNamed("user")
	same(t, "steps", r.ran, nil)
	r.wantHeld()
}

func TestObjectThatIsBackInTimeIsNotCleanedUp(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(WithScope(isUnclassed), r.step("clean"))
	stale := r.create("a", holding(ours), ofClass("other"))
	r.edit("a", ofClass(""))
	r.reconcile(f, stale)
	same(t, "steps", r.ran, nil)
	r.hasFinalizers("a", ours)
}

func TestObjectThatLeavesAsItGetsItsFinalizerDoesNotProceed(t *testing.T) {
	r := newFixture(t)
	r.before(sim.Patch, func() { r.edit("a", ofClass("other")) })
	same(t, "result", r.reconcile(r.finalizer(WithScope(isUnclassed)), r.create("a")), Result{})
}

func TestObjectDeletedOutOfScopeIsCleanedUp(t *testing.T) {
	r := newFixture(t)
	r.reconcile(r.finalizer(WithScope(isUnclassed), r.step("clean")), r.terminating("a", ofClass("other")))
	same(t, "steps", r.ran, []string{"clean"})
	r.isGone("a")
}

func TestRetainedObjectSkipsOnlyItsStep(t *testing.T) {
	r := newHoldFixture(t)
	tree := Relate(r.store, r.store, fieldLink(Block))
	destroyed := 0
	r.opts = []Option[node]{tree.WaitForChildren(), tree.Admit(), StepIf("removeByForce", isUnclassed, func(context.Context, node) error {
		destroyed++
		return nil
	})}
	r.restart()
	r.keys.create("a")
	r.createProvisioned("retained", "a")
	r.create("child", under("retained"))
	r.provision("child")
	stale := r.delete("retained")
	r.edit("retained", ofClass("retain"))
	same(t, "reason", r.reconcile(r.fin, stale).Reason, ChildrenRemain)
	r.deleteAndReconcile("child")
	r.reconcile(r.fin, stale)
	same(t, "events", r.reasons, []Reason{StepSucceeded, StepSucceeded, StepSkipped, Removed})
	same(t, "objects destroyed", destroyed, 1)
	r.wantHeld()
}

func TestScopeAndStepIfMisuse(t *testing.T) {
	r := newFixture(t)
	for words, opts := range map[string][]Option[node]{
		"WithScope was given a nil":           {WithScope[node](nil)},
		"given twice":                         {WithScope(isUnclassed), WithScope(isUnclassed)},
		"cannot be used with WaitForChildren": {WithScope(isUnclassed), Relate(r.store, r.store, fieldLink(Block)).WaitForChildren()},
		`"x" has a nil function`:              {StepIf("x", nil, func(context.Context, node) error { return nil })},
	} {
		if _, err := New(ours, r.store, opts...); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestObjectThatLeavesALimitedWatchIsCleanedUp(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(WithScope(isUnclassed), r.step("clean", errBoom))
	r.reconcile(f, r.create("a"))
	lastSeen := r.get("a")
	r.edit("a", ofClass("other"))
	f.Handler(func(types.NamespacedName) {}).OnDelete(lastSeen)
	for _, fails := range []bool{true, false, false} {
		if _, err := f.ReconcileGone(background, keyOf("a")); (err != nil) != fails {
			t.Fatalf("got %v", err)
		}
	}
	same(t, "steps", r.ran, []string{"clean", "clean"})
	r.hasFinalizers("a")
}

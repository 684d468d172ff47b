package finalizer

import (
	"context"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	testclock "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestOneListServesEveryParentItShowsTerminating(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.terminating("a")
	r.terminating("b")
	r.createProvisioned("later")
	r.reconcileNamed("a")
	r.sentAtMost("get a", "list", "get a", "patch a")
	r.reconcileNamed("b")
	r.sentAtMost("get b", "get b", "patch b")

	// The list showed this one childless but alive, which proves nothing.
	r.createProvisioned("c", under("later"))
	same(t, "blockers", r.reconcile(r.fin, r.delete("later")).Blockers, []string{"ns/c"})
}

func TestChildlessParentIsNotListedAgain(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(Relate(r.store, r.store, fieldLink(Block)).WaitForChildren(), r.step("slow", NotYet("", time.Second)))
	parent := r.terminating("p")
	same(t, "reason", r.reconcile(f, parent).Reason, StepWaiting)
	r.reconcile(f, parent)
	same(t, "lists", r.count(sim.List), 0)
	r.isGone("p")
}

// largeFixture has parents of one kind, and enough children of another that a list
// is large. Each list takes 100 ms of a fake clock.
type largeFixture struct {
	*fixture
	children kind
	relation *Relation[node, node]
	fin      *Finalizer[node]
	clock    *testclock.FakeClock
}

func newLargeFixture(t *testing.T) largeFixture {
	r := largeFixture{fixture: newFixture(t)}
	r.clock = r.stopClock()
	r.children = r.addKind("Child")
	for i := range 101 {
		r.children.create(fmt.Sprint("bystander-", i))
	}
	r.relation = Relate(r.store, r.children.store, fieldLink(Block))
	r.fin = r.finalizer(r.relation.WaitForChildren())
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == sim.List {
			r.clock.Step(100 * time.Millisecond)
		}
		return do()
	}
	return r
}

func TestLargeListsAreSpacedOutAndShared(t *testing.T) {
	r := newLargeFixture(t)
	r.reconcile(r.fin, r.terminating("first"))
	r.isGone("first")

	r.children.create("c", under("blocked"))
	for _, name := range []string{"a", "b", "blocked"} {
		same(t, "result", r.reconcile(r.fin, r.terminating(name)), Result{RequeueAfter: 600 * time.Millisecond})
		r.sent()
	}
	r.clock.Step(600 * time.Millisecond)
	r.reconcile(r.fin, r.get("a"))
	r.sentAtMost("get a", "list", "patch a")
	r.reconcile(r.fin, r.get("b"))
	r.sentAtMost("get b", "patch b")
	same(t, "blockers", r.reconcile(r.fin, r.get("blocked")).Blockers, []string{"ns/c"})
	r.sentAtMost("get blocked")
}

// A pause is no error, so one between two failures would reset the caller's
// backoff, and one between two waits would clear its condition.
func TestStuckParentIsNotPausedBetweenTries(t *testing.T) {
	for reason, result := range map[Reason]error{StepFailed: errBoom, StepWaiting: NotYet("busy", time.Minute), RequestFailed: nil} {
		t.Run(string(reason), func(t *testing.T) {
			r := newLargeFixture(t)
			f := r.finalizer(r.relation.WaitForChildren(), Step("s", func(context.Context, node) error {
				r.failing(sim.Patch, "", errBoom)
				return result
			}))
			parent := r.terminating("p")
			for range 3 {
				res, _ := r.try(f, parent)
				same(t, "reason", res.Reason, reason)
			}
		})
	}
}

func TestStuckParentStillSeesLateChildren(t *testing.T) {
	r := newLargeFixture(t)
	informer := r.children.nodes.Informer(r.relation.Handler(func(types.NamespacedName) {}))
	f := r.finalizer(r.relation.WaitForChildren(), r.step("s", NotYet("", 0), NotYet("", 0)))
	for _, name := range []string{"finishes", "never-comes-back"} {
		same(t, "reason", r.reconcile(f, r.terminating(name)).Reason, StepWaiting)
		r.clock.Step(10 * time.Second)
	}
	r.children.create("late", under("finishes"))
	informer.Sync()
	same(t, "blockers", r.reconcile(f, r.get("finishes")).Blockers, []string{"ns/late"})

	r.children.delete("late")
	informer.Sync()
	r.reconcile(f, r.get("finishes"))
	r.sentAtMost("get finishes", "patch finishes")
	r.isGone("finishes")
}

func TestLargeListThatShowedChildrenNeverLetsTheParentGo(t *testing.T) {
	r := newLargeFixture(t)
	r.children.create("c", under("p"))
	parent := r.terminating("p")
	for range 2 {
		same(t, "blockers", r.reconcile(r.fin, parent).Blockers, []string{"ns/c"})
		r.clock.Step(5 * time.Second)
	}
}

package finalizer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	testclock "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestOneListServesEveryParentItShowsTerminating(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	r.terminating("a")
	r.terminating("b")
	r.grow("later")
	r.visit("a")
	r.sent("get a", "list", "get a", "patch a")
	r.visit("b")
	r.sent("get b", "get b", "patch b")

	// The list showed this one childless but alive, which proves nothing.
	r.grow("c", under("later"))
	same(t, "blockers", r.reconcile(r.fin, r.delete("later")).Blockers, []string{"ns/c"})
}

// Fake clients assign no UIDs, so a child could pass for a parent of its name.
func TestListOfAnotherKindShowsNoParentTerminating(t *testing.T) {
	r := newRig(t)
	r.terminating("child")
	answers, _, err := Relate(r.addKind("Parent").store, r.store, fieldLink(Block)).listAll(background, "ns", nil)
	r.check(nil, err)
	same(t, "terminating parents", len(answers), 0)
}

func TestAnswerServesOnePassSoThatLateChildrenCount(t *testing.T) {
	r := newRig(t)
	f := r.finalizer(Relate(r.store, r.store, fieldLink(Block)).WaitForChildren(), r.step("slow", NotYet("", time.Second)))
	parent := r.terminating("p")
	same(t, "reason", r.reconcile(f, parent).Reason, StepWaiting)
	r.create("late", under("p"))
	same(t, "blockers", r.reconcile(f, parent).Blockers, []string{"ns/late"})
}

// largeRig has parents of one kind, and enough children of another that a list
// is large. Each list takes 100 ms of a fake clock.
type largeRig struct {
	*rig
	children kind
	relation *Relation[node, node]
	fin      *Finalizer[node]
	clock    *testclock.FakeClock
}

func newLargeRig(t *testing.T) largeRig {
	r := largeRig{rig: newRig(t), clock: testclock.NewFakeClock(time.Now())}
	r.children = r.addKind("Child")
	for i := range largeList + 1 {
		r.children.create(fmt.Sprint("bystander-", i))
	}
	r.relation = Relate(r.store, r.children.store, fieldLink(Block))
	r.relation.census.clock, r.relation.census.now = r.clock, r.clock.Now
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
	r := newLargeRig(t)
	r.reconcile(r.fin, r.terminating("first"))
	r.isGone("first")

	r.children.create("c", under("blocked"))
	for _, name := range []string{"a", "b", "blocked"} {
		same(t, "result", r.reconcile(r.fin, r.terminating(name)), Result{RequeueAfter: 600 * time.Millisecond})
		r.sent()
	}
	r.clock.Step(600 * time.Millisecond)
	r.reconcile(r.fin, r.get("a"))
	r.sent("get a", "list", "patch a")
	r.reconcile(r.fin, r.get("b"))
	r.sent("get b", "patch b")
	same(t, "blockers", r.reconcile(r.fin, r.get("blocked")).Blockers, []string{"ns/c"})
	r.sent("get blocked")
}

// A pause is no error, so one between two failures would reset the caller's
// backoff, and one between two waits would clear its condition.
func TestStuckParentIsNotPausedBetweenTries(t *testing.T) {
	for reason, result := range map[Reason]error{StepFailed: errBoom, StepWaiting: NotYet("busy", time.Minute), RequestFailed: nil} {
		t.Run(string(reason), func(t *testing.T) {
			r := newLargeRig(t)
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

func TestStuckParentStillSeesLateChildrenAndIsForgottenInTheEnd(t *testing.T) {
	r := newLargeRig(t)
	informer := r.children.nodes.Informer(r.relation.Handler(func(types.NamespacedName) {}))
	f := r.finalizer(r.relation.WaitForChildren(), r.step("s", NotYet("", 0), NotYet("", 0)))
	for _, name := range []string{"finishes", "never-comes-back"} {
		same(t, "reason", r.reconcile(f, r.terminating(name)).Reason, StepWaiting)
		r.clock.Step(answerLifetime)
	}
	r.children.create("late", under("finishes"))
	informer.Sync()
	same(t, "blockers", r.reconcile(f, r.get("finishes")).Blockers, []string{"ns/late"})

	r.children.delete("late")
	informer.Sync()
	r.reconcile(f, r.get("finishes"))
	r.sent("get finishes", "patch finishes")
	same(t, "kept", len(r.relation.census.free), 1)
	r.clock.Step(maxLifetime)
	same(t, "kept", len(r.relation.census.free), 0)
}

func TestLargeListThatShowedChildrenNeverLetsTheParentGo(t *testing.T) {
	r := newLargeRig(t)
	r.children.create("c", under("p"))
	parent := r.terminating("p")
	for range 2 {
		same(t, "blockers", r.reconcile(r.fin, parent).Blockers, []string{"ns/c"})
		r.clock.Step(maxPause)
	}
}

func TestUnclaimedAnswersExpire(t *testing.T) {
	r := newLargeRig(t)
	r.reconcile(r.fin, r.terminating("first"))
	r.reconcile(r.fin, r.terminating("never-comes-back"))
	r.clock.Step(maxPause + answerLifetime)
	same(t, "scopes", len(r.relation.census.scopes), 0)
}

// A list that was already running may predate the parent's last child.
func TestListInFlightDoesNotAnswerForANewcomer(t *testing.T) {
	began, finish := make(chan struct{}), make(chan struct{})
	newcomer := ref{key: keyOf("newcomer")}
	lists := 0
	c := &census[string]{now: time.Now, clock: testclock.NewFakeClock(time.Now())}
	c.list = func(_ context.Context, _ string, asked []ref) (map[ref][]string, listCost, error) {
		var found []string
		if lists++; lists == 1 {
			close(began)
			<-finish
		} else {
			found = []string{"c"}
		}
		answers := map[ref][]string{}
		for _, asker := range asked {
			answers[asker] = found
		}
		return answers, listCost{}, nil
	}
	var first sync.WaitGroup
	first.Add(1)
	go func() {
		defer first.Done()
		_, _, _ = c.ask(background, "ns", ref{key: keyOf("first")})
	}()
	<-began

	cancelled, cancel := context.WithCancel(background)
	cancel()
	if _, _, err := c.ask(cancelled, "ns", newcomer); !errors.Is(err, context.Canceled) {
		t.Errorf("a waiter whose context ended got %v", err)
	}
	close(finish)
	children, _, err := c.ask(background, "ns", newcomer)
	first.Wait()
	if err != nil || len(children) != 1 {
		t.Errorf("got %v, %v; want the child", children, err)
	}
}

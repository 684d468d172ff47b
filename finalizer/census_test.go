package finalizer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	testclock "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/finalizer/internal/sim"
)

func TestOneListServesEveryParentItShowsTerminating(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	r.terminating("a")
	r.terminating("b")
	r.grow("later")
	r.visit("a")
	r.sent("get a", "list", "patch a")
	r.visit("b")
	r.sent("get b", "patch b")

	// The list showed this one childless but alive, which proves nothing.
	r.grow("c", under("later"))
	same(t, "blockers", r.reconcile(r.fin, r.delete("later")).Blockers, []string{"ns/c"})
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
	r.relation.census.clock = r.clock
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
		same(t, "result", r.reconcile(r.fin, r.terminating(name)), Result{RequeueAfter: 300 * time.Millisecond})
		r.sent()
	}
	r.clock.Step(300 * time.Millisecond)
	r.reconcile(r.fin, r.get("a"))
	r.sent("get a", "list", "patch a")
	r.reconcile(r.fin, r.get("b"))
	r.sent("get b", "patch b")
	same(t, "blockers", r.reconcile(r.fin, r.get("blocked")).Blockers, []string{"ns/c"})
	r.sent("get blocked")
}

func TestUnclaimedAnswersExpire(t *testing.T) {
	r := newLargeRig(t)
	r.reconcile(r.fin, r.terminating("first"))
	r.reconcile(r.fin, r.terminating("never-comes-back"))
	r.clock.Step(answerLifetime)
	same(t, "scopes", len(r.relation.census.scopes), 0)
}

// A list that was already running may predate the parent's last child.
func TestListInFlightDoesNotAnswerForANewcomer(t *testing.T) {
	began, finish := make(chan struct{}), make(chan struct{})
	newcomer := ref{key: keyOf("newcomer")}
	lists := 0
	c := &census{clock: testclock.NewFakeClock(time.Now()), list: func(context.Context, string) (*listing, error) {
		found := &listing{}
		if lists++; lists == 1 {
			close(began)
			<-finish
		} else {
			found.children.put(member{ref: ref{key: keyOf("c")}, waiters: []ref{newcomer}})
		}
		return found, nil
	}}
	var first sync.WaitGroup
	first.Add(1)
	go func() {
		defer first.Done()
		_, _, _ = c.childrenOf(background, "ns", ref{key: keyOf("first")})
	}()
	<-began

	cancelled, cancel := context.WithCancel(background)
	cancel()
	if _, _, err := c.childrenOf(cancelled, "ns", newcomer); !errors.Is(err, context.Canceled) {
		t.Errorf("a waiter whose context ended got %v", err)
	}
	close(finish)
	children, _, err := c.childrenOf(background, "ns", newcomer)
	first.Wait()
	if err != nil || len(children) != 1 {
		t.Errorf("got %v, %v; want the child", children, err)
	}
}

package finalizer

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

const (
	orphan     = metav1.DeletePropagationOrphan
	foreground = metav1.DeletePropagationForeground
	plain      = metav1.DeletePropagationBackground
)

func TestChildThatMovesJustBeforeItsDeleteIsSpared(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	r.createProvisioned("old")
	r.createProvisioned("c", under("old"))
	r.watch()
	r.edit("c", under("new"))
	r.reconcile(r.fin, r.delete("old"))
	r.sentAtMost("get old", "delete c", "get c")
	same(t, "terminating", isTerminating(r.get("c")), false)
	r.reconcileNamed("old")
	r.sent()
}

func TestMovedChildIsNotDeletedForItsOwnerReference(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteOwned))
	r.createProvisioned("c", under("old"), r.ownedBy(r.createProvisioned("old")))
	r.edit("c", under("new"))
	same(t, "blockers", r.reconcile(r.fin, r.delete("old")).Blockers, []string{"ns/c"})
	same(t, "deletes", r.count(sim.Delete), 0)
}

func TestDeletePropagatesAsTheCollectorWould(t *testing.T) {
	for _, tt := range []struct {
		carries      []string
		option       bool
		parent, want metav1.DeletionPropagation
	}{
		{nil, false, plain, plain},
		{[]string{ours, "orphan"}, false, plain, orphan},
		{[]string{"orphan"}, false, plain, orphan},
		{[]string{"foregroundDeletion"}, false, plain, foreground},
		{[]string{"orphan"}, false, foreground, foreground},
		{nil, true, plain, foreground},
		{[]string{"orphan"}, true, plain, orphan},
	} {
		t.Run(fmt.Sprint(tt), func(t *testing.T) {
			link := ownerLink(DeleteOwned)
			link.Foreground = tt.option
			r := newTreeFixture(t, link)
			child := r.create("c", r.ownedBy(r.createProvisioned("p")), holding(tt.carries...))
			r.create("grandchild", r.ownedBy(child))
			r.reconcile(r.fin, r.delete("p", tt.parent))
			sent := slices.IndexFunc(r.requests, func(call sim.Call) bool { return call.Verb == sim.Delete })
			same(t, "policy", *r.requests[sent].DeleteOptions.PropagationPolicy, tt.want)
			r.server.CollectGarbage()
			r.settle()
			r.isGone("p")
			same(t, "the grandchild is kept", r.get("grandchild") != nil, tt.want == orphan)
		})
	}
}

func TestForegroundWaitsForWhatTheChildOwns(t *testing.T) {
	r := newFixture(t)
	sets, pods := r.addKind("StatefulSet"), r.addKind("Pod")
	f := r.finalizer(Relate(r.store, sets.store, Link[node]{Policy: DeleteOwned, Owner: ownerLink(Block).Owner, Foreground: true}).WaitForChildren(), r.step("after"))
	parent := r.terminating("p")
	pods.create("pod", sets.ownedBy(sets.create("set", r.ownedBy(parent))), holding(theirs))
	for range 3 {
		same(t, "step", r.reconcile(f, parent).Step, "wait-for-children")
		r.server.CollectGarbage()
	}
	pods.removeByForce("pod")
	r.server.CollectGarbage()
	r.reconcile(f, parent)
	same(t, "steps", r.ran, []string{"after"})
}

// sharedFixture has a child c that is admitted under a, and owned by b too.
func sharedFixture(t *testing.T, policy Policy, reparent bool) *treeFixture {
	link := ownerLink(policy)
	link.Reparent = reparent
	r := newTreeFixture(t, link)
	r.createProvisioned("c", r.ownedBy(r.createProvisioned("a")), r.alsoOwnedBy(r.createProvisioned("b")))
	return r
}

func (r *treeFixture) wantAdmittedUnder(parent string) {
	r.Helper()
	same(r.T, "the child", r.reconcileNamed("c"), Result{Proceed: true})
	r.reconcile(r.fin, r.delete("c"))
	same(r.T, "steps", r.ran, []string{"clean", "c to " + parent})
}

func TestSharedChildGoesOnUnderItsOtherOwner(t *testing.T) {
	for _, policy := range []Policy{Block, DeleteOwned, DeleteAll} {
		for how, reparent := range map[metav1.DeletionPropagation]bool{orphan: false, foreground: false, plain: true} {
			t.Run(fmt.Sprint(policy, how), func(t *testing.T) {
				r := sharedFixture(t, policy, reparent)
				r.reconcile(r.fin, r.delete("a", how)) // Before the collector.
				r.server.CollectGarbage()
				r.reconcileNamed("a")
				r.isGone("a")
				r.wantAdmittedUnder("b")
			})
		}
	}
}

func TestSharedChildStaysAsWithTheCollector(t *testing.T) {
	for _, policy := range []Policy{DeleteOwned, DeleteAll} {
		r := sharedFixture(t, policy, false)
		r.delete("a")
		r.settle()
		r.isGone("a")
		r.wantAdmittedUnder("b")
	}
}

func TestSharedChildThatNamesItsParentInAFieldStaysAndIsWaitedFor(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteOwned))
	r.createProvisioned("c", under("a"), r.ownedBy(r.createProvisioned("a")), r.alsoOwnedBy(r.createProvisioned("b")))
	r.delete("a")
	r.settle()
	same(t, "terminating", isTerminating(r.get("c")), false)
	same(t, "message", r.reconcileNamed("a").Message, "waiting for 1 child: ConfigMap ns/c; delete the children to go on")
}

func TestPausedChildIsWaitedForAndNotDeleted(t *testing.T) {
	r := newTreeFixture(t, ownerLink(DeleteOwned), WithPause(func(n node) bool { return n.Labels["of"] == "paused" }))
	r.createProvisioned("c", r.ownedBy(r.createProvisioned("p")))
	r.edit("c", labelled("paused"))
	informer := r.watch()
	same(t, "message", r.reconcile(r.fin, r.delete("p")).Message, "waiting for 1 child: ConfigMap ns/c; ns/c is paused")
	r.sent()
	r.edit("c", labelled("resumed"))
	r.wantEnqueued(informer, "p")
	r.reconcileNamed("p")
	same(t, "terminating", isTerminating(r.get("c")), true)
}

func TestNoChildIsLeftToAnOwnerThatIsGoing(t *testing.T) {
	for name, going := range map[string]func(*treeFixture){
		"terminating": func(r *treeFixture) { r.delete("b") },
		"gone":        func(r *treeFixture) { r.removeByForce("b") },
		"replaced":    func(r *treeFixture) { r.removeByForce("b"); r.createProvisioned("b") },
		"letting go at the same moment": func(r *treeFixture) {
			r.before(sim.Patch, func() { r.edit("c", func(n node) { n.OwnerReferences = n.OwnerReferences[:1] }) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := sharedFixture(t, DeleteOwned, false)
			going(r)
			r.reconcile(r.fin, r.delete("a"))
			r.reconcileNamed("c")
			same(t, "steps", r.ran, []string{"clean", "c to a"})
		})
	}
}

func TestReparentDeletesNothingUnderBlock(t *testing.T) {
	r := sharedFixture(t, Block, true)
	r.delete("b")
	same(t, "message", r.reconcile(r.fin, r.delete("a")).Message, "waiting for 1 child: ConfigMap ns/c; delete the children to go on")
	same(t, "writes", r.count(sim.Delete)+r.count(sim.Patch), 0)
}

func TestOwnerOfAnotherKindIsLeftToTheCollector(t *testing.T) {
	r := newTreeFixture(t, ownerLink(DeleteOwned))
	others := r.addKind("Other")
	r.createProvisioned("c", others.alsoOwnedBy(others.create("o")), r.ownedBy(r.createProvisioned("a")))
	r.delete("a")
	r.settle()
	r.isGone("a")
	same(t, "owners", len(r.get("c").OwnerReferences), 1)
	same(t, "owner", r.get("c").OwnerReferences[0].Name, "o")
}

func TestWebhooksDenialIsReportedWhateverItsCode(t *testing.T) {
	const words = `admission webhook "keep.example.com" denied the request: still mounted`
	for _, code := range []int32{400, 403, 404, 409, 422, 429, 500} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			r := newTreeFixture(t, fieldLink(DeleteAll))
			r.stopClock()
			r.create("a", under("p"))
			r.create("b", under("p"))
			r.watch()
			r.edit("a", holding(theirs)) // The cached version is out of date as well.
			r.failing(sim.Delete, "a", &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: words}})
			parent := r.terminating("p")
			for range 2 {
				_, err := r.try(r.fin, parent)
				wantFailure(t, err, "deleting child ns/a: "+words)
			}
			r.sent()
			r.isGone("b")
		})
	}
}

func (r *treeFixture) createChildren(n int, edits ...func(node)) {
	for i := range n {
		r.create(fmt.Sprintf("c%04d", i), append(edits, under("p"))...)
	}
}

func TestDenialsAreRemembered(t *testing.T) {
	const children = 200
	for _, watched := range []bool{true, false} {
		t.Run(fmt.Sprint("watched=", watched), func(t *testing.T) {
			r := newTreeFixture(t, fieldLink(DeleteAll))
			clock := r.stopClock()
			r.createChildren(children)
			sync := func() bool { return false }
			if watched {
				sync = r.watch().Sync
			}
			r.failing(sim.Delete, "", apierrors.NewForbidden(schema.GroupResource{}, "", errBoom))
			parent, deletes := r.terminating("p"), 0
			wake := func() {
				sync()
				res, _ := r.try(r.fin, parent)
				if deletes += r.count(sim.Delete); !strings.Contains(res.Message, "forbidden: boom") {
					t.Fatalf("got %+v", res)
				}
				clock.Step(time.Second / 2)
			}
			for range 120 {
				wake()
			}
			if deletes < children || deletes > children+20 {
				t.Errorf("%d deletes in the first minute", deletes)
			}
			deletes = 0
			for i := range children / 2 {
				r.delete(fmt.Sprintf("c%04d", i))
				wake()
			}
			if deletes > 10 {
				t.Errorf("%d deletes while children were removed by hand", deletes)
			}

			r.intercept = nil
			clock.Step(lastRetry)
			for range children/batchSize + 1 {
				r.reconcile(r.fin, parent)
				sync()
			}
			r.isGone("p")
		})
	}
}

func TestOneOfManyProtectedChildrenGoesOnceItMay(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	clock := r.stopClock()
	r.createChildren(20)
	r.watch()
	freed := ""
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == sim.Delete && call.Key.Name != freed {
			return apierrors.NewForbidden(schema.GroupResource{}, "", errBoom)
		}
		return do()
	}
	parent := r.terminating("p")
	_, err := r.try(r.fin, parent)
	wantFailure(t, err, "forbidden")
	freed = "c0013"
	clock.Step(firstFullRetry)
	_, err = r.try(r.fin, parent)
	wantFailure(t, err, "forbidden")
	r.isGone("c0013")
}

func TestOrphaningStopsTheDeletesWithinABatch(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteOwned))
	r.stopClock()
	r.createChildren(400, r.ownedBy(r.createProvisioned("p")))
	stale := r.delete("p")
	r.before(sim.Delete, func() { r.delete("p", orphan) })
	same(t, "delay", r.reconcile(r.fin, stale).RequeueAfter, batchPause)
	same(t, "deletes", r.count(sim.Delete), batchSize)
	r.reconcile(r.fin, stale)
	same(t, "deletes in the next pass", r.count(sim.Delete), 0)
}

func TestOrphaningThatIsOverBeforeTheNextBatchCostsOneDelete(t *testing.T) {
	r := newTreeFixture(t, ownerLink(DeleteOwned))
	r.stopClock()
	r.createChildren(400, r.ownedBy(r.createProvisioned("p")))
	parent := r.delete("p")
	r.reconcile(r.fin, parent)
	same(t, "deletes", r.count(sim.Delete), batchSize)

	r.delete("p", orphan)
	r.server.CollectGarbage()
	r.reconcile(r.fin, parent)
	same(t, "deletes from the old list", r.count(sim.Delete), 1)
	r.reconcile(r.fin, parent)
	r.isGone("p")
}

func TestSlowDeletesEndTheBatchEarly(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	clock := r.stopClock()
	r.createChildren(10)
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == sim.Delete {
			clock.Step(time.Second)
		}
		return do()
	}
	r.reconcile(r.fin, r.terminating("p"))
	same(t, "deletes", r.count(sim.Delete), 3)
}

func TestBatchesShareOneList(t *testing.T) {
	r := newTreeFixture(t, fieldLink(DeleteAll))
	r.stopClock()
	r.createChildren(400)
	parent, lists, deletes := r.terminating("p"), 0, 0
	for range 400/batchSize + 1 {
		r.reconcile(r.fin, parent)
		lists, deletes = lists+r.count(sim.List), deletes+r.count(sim.Delete)
	}
	r.isGone("p")
	same(t, "lists and deletes", []int{lists, deletes}, []int{2, 400})
}

func TestReconcileCostsTheSameHoweverManyChildrenRemain(t *testing.T) {
	bytesPerWake := func(children int) uint64 {
		r := newTreeFixture(t, fieldLink(Block))
		r.stopClock()
		parent := r.terminating("p")
		handler := r.relation.Handler(func(types.NamespacedName) {})
		r.createChildren(children)
		all := r.nodes.All()
		for _, child := range all {
			handler.OnAdd(child, true)
		}
		r.reconcile(r.fin, parent)
		const wakes = 100
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i, child := range all[:wakes] {
			handler.OnDelete(child)
			if _, res, _ := r.fin.Reconcile(background, parent); res.BlockerCount != children-i-1 || res.Blockers[0] != "ns/"+all[i+1].Name {
				t.Fatalf("got %+v", res)
			}
		}
		runtime.ReadMemStats(&after)
		return (after.TotalAlloc - before.TotalAlloc) / wakes
	}
	if few, many := bytesPerWake(300), bytesPerWake(8000); many > 2*few {
		t.Errorf("a wake allocates %d bytes among 300 children, and %d among 8,000", few, many)
	}
}

package finalizer

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func (r *treeRig) watchParents() *sim.Informer[node] {
	return r.nodes.Informer(r.relation.ParentHandler(func(key types.NamespacedName) { r.woken = append(r.woken, key.Name) }))
}

// wakes delivers the events that are due.
func (r *treeRig) wakes(informer *sim.Informer[node], want ...string) {
	r.Helper()
	informer.Sync()
	same(r.T, "woken", r.woken, want)
	r.woken = nil
}

func TestRefusedChildCostsOneReadAPoll(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	r.reconcile(r.fin, r.create("c", under("p")))
	same(t, "reason", r.visit("c").Reason, ParentMissing)
	r.sentAtMost("get p")
	r.grow("p")
	same(t, "result", r.visit("c"), Result{Proceed: true})
}

func TestParentWakesTheChildrenThatItRefused(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	clock, informer := r.stopClock(), r.watchParents()
	r.reconcile(r.fin, r.create("other", under("q")))
	same(t, "delay", r.reconcile(r.fin, r.create("c", under("p"))).RequeueAfter, 5*time.Minute)

	clock.Step(time.Minute)
	same(t, "result", r.visit("c"), Result{Reason: ParentMissing, Message: "parent ns/p does not exist: create it", RequeueAfter: 4 * time.Minute})
	r.sent()
	clock.Step(4 * time.Minute)
	r.visit("c")
	r.sentAtMost("get p")

	r.create("p")
	r.wakes(informer, "c")
	same(t, "reason", r.visit("c").Reason, ParentNotReady)
	r.edit("p", labelled("no-news"))
	r.wakes(informer)
	r.visit("p")
	r.wakes(informer, "c")
	same(t, "result", r.visit("c"), Result{Proceed: true})
	r.sentAtMost("get c", "get p", "patch c")

	same(t, "a changed reference", r.reconcile(r.fin, r.edit("other", under("p"))), Result{Proceed: true})
	r.delete("p")
	r.wakes(informer)
}

func TestParentThatArrivesDuringTheReadStillWakesTheChild(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	informer := r.watchParents()
	r.intercept = func(call sim.Call, do func() error) error {
		err := do()
		if call.Key.Name == "p" {
			r.intercept = nil
			r.create("p", holding(ours))
			informer.Sync()
		}
		return err
	}
	same(t, "reason", r.reconcile(r.fin, r.create("c", under("p"))).Reason, ParentMissing)
	r.wakes(informer, "c")
	same(t, "result", r.visit("c"), Result{Proceed: true})
}

func TestChildPollsForAParentThatTheInformerDoesNotShow(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	r.watchParents()
	r.create("p")
	same(t, "delay", r.reconcile(r.fin, r.create("c", under("p"))).RequeueAfter, pollInterval)
	r.edit("p", holding(ours))
	same(t, "result", r.visit("c"), Result{Proceed: true})
}

func TestParentHandlerTakesMetadataAndForgetsDeletedChildren(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	handler := r.relation.ParentHandler(func(key types.NamespacedName) { r.woken = append(r.woken, key.Name) })
	r.reconcile(r.fin, r.create("c", under("p")))
	parent := meta.AsPartialObjectMetadata(r.create("p"))
	handler.OnAdd(parent, false)
	same(t, "woken", r.woken, []string{"c"})

	r.reconcile(r.fin, r.delete("c"))
	handler.OnDelete(parent)
	same(t, "woken", r.woken, []string{"c"})
}

func replacedRig(t *testing.T, reparent bool) *treeRig {
	link := fieldLink(DeleteAll)
	link.Reparent = reparent
	r := newTreeRig(t, link)
	r.grow("p")
	r.grow("c", under("p"))
	r.destroy("p")
	return r
}

func TestReplacedParentIsNamedOnBothSides(t *testing.T) {
	r := replacedRig(t, false)
	r.grow("p")
	r.watchParents()
	for _, obj := range []func() node{func() node { return r.get("c") }, func() node { return r.delete("p") }, func() node { return r.get("c") }} {
		if res := r.reconcile(r.fin, obj()); res.Proceed || res.Reason != ParentReplaced || !strings.Contains(res.Message, "remove") {
			t.Errorf("got %+v", res)
		}
	}
	same(t, "terminating", isTerminating(r.get("c")), false)
	r.delete("c")
	r.settle()
	r.isGone("p")
}

func TestReplacedParentWakesItsChildren(t *testing.T) {
	for reparent, want := range map[bool]Reason{false: ParentReplaced, true: ""} {
		r := replacedRig(t, reparent)
		informer := r.watchParents()
		r.create("p", holding(ours))
		r.wakes(informer, "c")
		same(t, "reason", r.visit("c").Reason, want)
		if !reparent {
			r.edit("c", func(n node) { n.Annotations = nil })
		}
		r.goesOnUnder("p")
	}
}

func TestInformerThatLagsBehindANewParentStopsNoChild(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	r.grow("p")
	r.watchParents()
	r.destroy("p")
	r.grow("p")
	r.grow("c", under("p"))
	same(t, "result", r.visit("c"), Result{Proceed: true})
	same(t, "writes", r.count(sim.Patch), 0)
}

func TestReparentDrainsChildrenThatNeverNoticedTheNewParent(t *testing.T) {
	r := replacedRig(t, true)
	r.reconcile(r.fin, r.terminating("p"))
	r.visit("c")
	same(t, "steps", r.ran, []string{"clean", "c to p"})
}

func TestParentCreatedDuringTheGracePeriodIsNotTheChilds(t *testing.T) {
	r := newTreeRig(t, fieldLink(Block))
	created := r.create("p").CreationTimestamp
	for deleted, want := range map[time.Duration]bool{-time.Minute: false, time.Minute: true} {
		child := r.create("c"+deleted.String(), under("p"))
		child.DeletionTimestamp = ptr.To(metav1.NewTime(created.Add(deleted + 10*time.Minute)))
		child.DeletionGracePeriodSeconds = ptr.To[int64](600)
		_, found, err := r.relation.Parent(background, child)
		r.check(nil, err)
		same(t, "found", found, want)
	}
}

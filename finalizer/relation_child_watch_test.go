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

func (r *treeFixture) watchParents() *sim.Informer[node] {
	return r.nodes.Informer(r.relation.ParentHandler(func(key types.NamespacedName) { r.enqueued = append(r.enqueued, key.Name) }))
}

// wantEnqueued delivers the events that are due, and checks which objects they enqueue.
func (r *treeFixture) wantEnqueued(informer *sim.Informer[node], want ...string) {
	r.Helper()
	informer.Sync()
	same(r.T, "enqueued", r.enqueued, want)
	r.enqueued = nil
}

func TestRefusedChildCostsOneReadAPoll(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.reconcile(r.fin, r.create("c", under("p")))
	same(t, "reason", r.reconcileNamed("c").Reason, ParentMissing)
	r.sentAtMost("get p")
	r.createProvisioned("p")
	same(t, "result", r.reconcileNamed("c"), Result{Proceed: true})
}

func TestParentEnqueuesTheChildrenThatItRefused(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	clock, informer := r.stopClock(), r.watchParents()
	r.reconcile(r.fin, r.create("other", under("q")))
	same(t, "delay", r.reconcile(r.fin, r.create("c", under("p"))).RequeueAfter, 5*time.Minute)

	clock.Step(time.Minute)
	same(t, "result", r.reconcileNamed("c"), Result{Reason: ParentMissing, Message: "parent ns/p does not exist: create it", RequeueAfter: 4 * time.Minute})
	r.sent()
	clock.Step(4 * time.Minute)
	r.reconcileNamed("c")
	r.sentAtMost("get p")

	r.create("p")
	r.wantEnqueued(informer, "c")
	same(t, "reason", r.reconcileNamed("c").Reason, ParentNotReady)
	r.edit("p", labelled("no-news"))
	r.wantEnqueued(informer)
	r.reconcileNamed("p")
	r.wantEnqueued(informer, "c")
	same(t, "result", r.reconcileNamed("c"), Result{Proceed: true})
	r.sentAtMost("get c", "get p", "patch c")

	same(t, "a changed reference", r.reconcile(r.fin, r.edit("other", under("p"))), Result{Proceed: true})
	r.delete("p")
	r.wantEnqueued(informer)
}

func TestParentThatArrivesDuringTheReadStillEnqueuesTheChild(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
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
	r.wantEnqueued(informer, "c")
	same(t, "result", r.reconcileNamed("c"), Result{Proceed: true})
}

func TestChildPollsForAParentThatTheInformerDoesNotShow(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.watchParents()
	r.create("p")
	same(t, "delay", r.reconcile(r.fin, r.create("c", under("p"))).RequeueAfter, pollInterval)
	r.edit("p", holding(ours))
	same(t, "result", r.reconcileNamed("c"), Result{Proceed: true})
}

func TestParentHandlerTakesMetadataAndForgetsDeletedChildren(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	handler := r.relation.ParentHandler(func(key types.NamespacedName) { r.enqueued = append(r.enqueued, key.Name) })
	r.reconcile(r.fin, r.create("c", under("p")))
	parent := meta.AsPartialObjectMetadata(r.create("p"))
	handler.OnAdd(parent, false)
	same(t, "enqueued", r.enqueued, []string{"c"})

	r.reconcile(r.fin, r.delete("c"))
	handler.OnDelete(parent)
	same(t, "enqueued", r.enqueued, []string{"c"})
}

func replacedFixture(t *testing.T, reparent bool) *treeFixture {
	link := fieldLink(DeleteAll)
	link.Reparent = reparent
	r := newTreeFixture(t, link)
	r.createProvisioned("p")
	r.createProvisioned("c", under("p"))
	r.removeByForce("p")
	return r
}

func TestReplacedParentIsNamedOnBothSides(t *testing.T) {
	r := replacedFixture(t, false)
	r.createProvisioned("p")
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

func TestReplacedParentEnqueuesItsChildren(t *testing.T) {
	for reparent, want := range map[bool]Reason{false: ParentReplaced, true: ""} {
		r := replacedFixture(t, reparent)
		informer := r.watchParents()
		r.create("p", holding(ours))
		r.wantEnqueued(informer, "c")
		same(t, "reason", r.reconcileNamed("c").Reason, want)
		if !reparent {
			r.edit("c", func(n node) { n.Annotations = nil })
		}
		r.wantAdmittedUnder("p")
	}
}

func TestInformerThatLagsBehindANewParentStopsNoChild(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.createProvisioned("p")
	r.watchParents()
	r.removeByForce("p")
	r.createProvisioned("p")
	r.createProvisioned("c", under("p"))
	same(t, "result", r.reconcileNamed("c"), Result{Proceed: true})
	same(t, "writes", r.count(sim.Patch), 0)
}

func TestReparentDrainsChildrenThatNeverNoticedTheNewParent(t *testing.T) {
	r := replacedFixture(t, true)
	r.reconcile(r.fin, r.terminating("p"))
	r.reconcileNamed("c")
	same(t, "steps", r.ran, []string{"clean", "c to p"})
}

func TestParentCreatedDuringTheGracePeriodIsNotTheChilds(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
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

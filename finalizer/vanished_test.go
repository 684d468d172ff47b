package finalizer

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/internal/sim"
)

// lose takes an object to Proceed while a delete is in flight, and returns the
// state that the reconcile saw.
func (r *treeFixture) lose(name string, edits ...func(node)) node {
	r.Helper()
	created := r.create(name, edits...)
	same(r.T, "result", r.reconcile(r.fin, created), Result{Proceed: true})
	last := r.get(name)
	r.check(nil, r.nodes.Remove(keyOf(name)))
	r.isGone(name)
	return last
}

func (r *treeFixture) ownHandler() cache.ResourceEventHandler {
	return r.fin.Handler(func(key types.NamespacedName) { r.enqueued = append(r.enqueued, key.Name) })
}

func (r *treeFixture) gone(name string) (Result, error) {
	r.requests, r.ran, r.reasons = nil, nil, nil
	return r.fin.ReconcileGone(background, keyOf(name))
}

func TestLostObjectIsCleanedUpThroughTheQueue(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	informer := r.nodes.Informer(r.ownHandler())
	r.createProvisioned("p")
	r.lose("c", under("p"))
	r.create("grandchild", under("c"))
	informer.Sync()
	same(t, "enqueued", r.enqueued, []string{"c"})
	same(t, "steps on the informer's goroutine", r.ran, nil)

	_, err := r.gone("c")
	r.check(nil, err)
	same(t, "steps", r.ran, []string{"clean", "c to p"})
	same(t, "last event", r.reasons[len(r.reasons)-1], LostCleaned)
	r.sent("get c", "get p")

	_, err = r.gone("c")
	r.check(nil, err)
	r.sent()
}

func TestNestedTombstoneIsUnwrapped(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.ownHandler().OnDelete(cache.DeletedFinalStateUnknown{Obj: cache.DeletedFinalStateUnknown{Obj: r.lose("a")}})
	same(t, "enqueued", r.enqueued, []string{"a"})
}

func TestOrdinaryDeletionsAreNotLost(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	informer := r.nodes.Informer(r.ownHandler())
	r.createProvisioned("finalized")
	r.reconcile(r.fin, r.delete("finalized"))
	r.create("never-ours")
	r.delete("never-ours")
	informer.Sync()
	same(t, "enqueued", r.enqueued, nil)
}

func TestLostCleanupIsRetriedUntilItSucceeds(t *testing.T) {
	r := &treeFixture{fixture: newFixture(t)}
	r.fin = r.finalizer(r.step("clean", errBoom, NotYet("busy", time.Minute)))
	r.ownHandler().OnDelete(r.lose("a"))

	r.failing(sim.Get, "", errBoom)
	_, err := r.gone("a")
	wantFailure(t, err, "reading ns/a")
	same(t, "steps", r.ran, nil)

	r.intercept = nil
	_, err = r.gone("a")
	wantFailure(t, err, `step "clean"`)
	for _, want := range []time.Duration{time.Minute, 0} {
		res, err := r.gone("a")
		r.check(nil, err)
		same(t, "delay", res.RequeueAfter, want)
		same(t, "steps", r.ran, []string{"clean"})
	}
}

func TestNothingRunsWhileTheNameExists(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	r.ownHandler().OnDelete(r.createProvisioned("left-the-watch"))
	_, err := r.gone("left-the-watch")
	r.check(nil, err)
	same(t, "events", r.reasons, []Reason{LostNameInUse})
	r.hasFinalizers("left-the-watch", ours)

	r.ownHandler().OnDelete(r.lose("a"))
	r.createProvisioned("a")
	same(t, "events", r.reasons, []Reason{LostNameInUse, Added})
	same(t, "steps", r.ran, nil)
}

func TestEveryLostObjectOfANameIsCleanedUpEvenFromAStaleCopy(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	first, second := r.lose("a"), r.lose("a")
	_, err := r.gone("a") // The controller's own handler is the first to see the event.
	r.check(nil, err)
	r.ownHandler().OnDelete(first)
	r.ownHandler().OnDelete(second)
	same(t, "result", r.reconcile(r.fin, second), Result{})
	same(t, "steps", r.ran, []string{"clean", "clean"})
}

func TestNoStepRunsForAnObjectThatVanishedWithoutTheRace(t *testing.T) {
	for name, vanish := range map[string]func(*treeFixture){
		"the watch missed the deletion": func(r *treeFixture) {
			stale := r.createProvisioned("a")
			r.removeByForce("a")
			r.ownHandler().OnDelete(cache.DeletedFinalStateUnknown{Obj: stale})
		},
		"a relist shows a namesake, which goes too": func(r *treeFixture) {
			stale := r.createProvisioned("a")
			r.removeByForce("a")
			r.ownHandler().OnUpdate(stale, r.create("a"))
			r.removeByForce("a")
		},
		"it had the finalizer from the start": func(r *treeFixture) {
			leftTheWatch := r.createProvisioned("a", holding(ours))
			r.removeByForce("a")
			r.ownHandler().OnDelete(leftTheWatch)
		},
		"it got the finalizer long ago": func(r *treeFixture) {
			clock := testingclock.NewFakeClock(time.Now())
			r.fin.vanished.justAdded = utilcache.NewExpiringWithClock(clock)
			leftTheWatch := r.createProvisioned("a")
			r.removeByForce("a")
			clock.Step(raceWindow)
			r.ownHandler().OnDelete(leftTheWatch)
		},
		"it was paused": func(r *treeFixture) {
			last := r.lose("a")
			ofClass("paused")(last)
			r.ownHandler().OnDelete(last)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTreeFixture(t, fieldLink(Block), WithPause(isPaused))
			vanish(r)
			res, err := r.gone("a")
			r.check(nil, err)
			same(t, "result", res, Result{})
			same(t, "steps", r.ran, nil)
			same(t, "events", r.reasons, []Reason{Vanished})
		})
	}
}

func TestStandbyCleansUpNothingThatItSaw(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	obj := r.createProvisioned("left-the-watch")
	standby := r.finalizer(r.step("clean"))
	handler := standby.Handler(func(types.NamespacedName) {})
	handler.OnAdd(obj, true)
	handler.OnDelete(obj)

	r.reconcile(r.fin, r.delete("left-the-watch"))
	r.isGone("left-the-watch")
	r.fin = standby
	_, err := r.gone("left-the-watch")
	r.check(nil, err)
	same(t, "steps", r.ran, nil)

	r.ownHandler().OnDelete(r.lose("a"))
	_, err = r.gone("a")
	r.check(nil, err)
	same(t, "steps once it leads", r.ran, []string{"clean"})
}

func TestLossIsReportedWhenARelistShowsANewObjectOfTheName(t *testing.T) {
	r := newTreeFixture(t, fieldLink(Block))
	old := r.lose("a")
	r.ownHandler().OnUpdate(old, old)
	same(t, "enqueued by an ordinary update", r.enqueued, nil)

	successor := r.create("a")
	r.ownHandler().OnUpdate(old, successor)
	same(t, "enqueued", r.enqueued, []string{"a"})
	r.reconcile(r.fin, successor)
	same(t, "events", r.reasons, []Reason{LostNameInUse, Added})
}

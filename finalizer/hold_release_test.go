package finalizer

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestUnusedKeyIsLeftAsItWasFound(t *testing.T) {
	r := newHoldFixture(t)
	found := r.keys.create("a", holding(theirs), annotated("theirs", "kept"))
	r.createProvisioned("first", "a")
	r.createProvisioned("last", "a")
	r.deleteAndReconcile("first")
	r.sync()
	same(t, "enqueued", r.enqueuedKeys, nil)
	r.deleteAndReconcile("last")
	r.sync()
	same(t, "enqueued", r.enqueuedKeys, []string{"a"})
	r.reconcileUsed("a")
	r.sentAtMost("get a", "patch a", "list", "patch a")
	left := r.keys.get("a")
	left.ResourceVersion = found.ResourceVersion
	same(t, "the key", left, found)
}

func TestKeyOutlastsEveryStep(t *testing.T) {
	r := newHoldFixture(t)
	r.opts = []Option[node]{r.step("slow", NotYet("emptying", 0))}
	r.restart()
	r.keys.create("a")
	r.createProvisioned("user", "a")
	r.edit("user", holding(ours, theirs))
	r.keys.delete("a")
	r.deleteAndReconcile("user")
	r.wantHeld("a")
	r.reconcileNamed("user")
	r.hasFinalizers("user", theirs)
	r.wantHeld() // Whoever else keeps the user may be waiting for the key.
}

func TestTerminatingKeyNamesItsUsers(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	for i := range 7 {
		r.createProvisioned(fmt.Sprint("u", 6-i), "a")
	}
	r.keys.delete("a")
	r.sync()
	fromWatch := r.reconcileUsed("a")
	r.sent()
	r.refused(fromWatch, InUse, "still used by ConfigMap ns/u0, ns/u1, ns/u2, ns/u3, ns/u4 and 2 more")

	r.hold = NewHold(holdName, r.store, r.keys.store, usesOf)
	r.finalizer(r.hold.Acquire())
	same(t, "the result from a list", r.reconcileUsed("a"), fromWatch)
}

// The next user comes before each request of the release in turn, and the key is deleted right after.
func TestUserArrivingDuringAReleaseIsProtected(t *testing.T) {
	for at := range 4 {
		r := newHoldFixture(t)
		r.keys.create("a", holding(holdName))
		r.sync()
		seen := 0
		r.intercept = func(_ sim.Call, do func() error) error {
			if seen++; seen > at {
				r.intercept = nil
				if res := r.reconcile(r.fin, r.create("next", using("a"))); !res.Proceed {
					t.Errorf("before request %d: got %+v", at, res)
				}
				r.keys.delete("a")
			}
			return do()
		}
		r.reconcileUsed("a")
		if r.intercept != nil || r.keys.get("a") == nil {
			t.Errorf("before request %d: the user never came, or lost the key", at)
		}
	}
}

func TestRemovalThatLandsLateFindsAnotherMark(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a", holding(holdName))
	var late func() error
	r.intercept = func(call sim.Call, do func() error) error {
		if strings.Contains(string(call.Patch), `"remove"`) {
			late = do
			return errBoom
		}
		return do()
	}
	if _, err := r.hold.Reconcile(background, keyOf("a")); err == nil {
		t.Fatal("the removal did not fail")
	}
	r.intercept = nil
	r.reconcile(r.fin, r.create("user", using("a")))
	r.reconcileUsed("a") // The watch lags, so this marks the key again.
	if late() == nil {
		t.Error("the old removal went through")
	}
	r.wantHeld("a")
}

func TestHoldGoesWithoutItsUsersHelp(t *testing.T) {
	for name, remove := range map[string]func(*holdFixture){
		"removed by force": func(r *holdFixture) { r.removeByForce("user") },
		"skipped": func(r *holdFixture) {
			r.deleteAndReconcile("user")
			same(r.T, "steps", r.ran, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newHoldFixture(t, WithSkip(func(node) bool { return true }))
			r.keys.create("a")
			r.createProvisioned("user", "a")
			remove(r)
			r.enqueuedKeys = nil
			r.restart()
			same(t, "enqueued", r.enqueuedKeys, []string{"a"})
			r.wantHeld()
		})
	}
}

func TestCopiedMarkIsRemoved(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a", annotated(markKey, "copied"))
	r.sync()
	same(t, "enqueued", r.enqueuedKeys, []string{"a"})
	r.wantHeld()
}

func TestFailedListReleasesNothing(t *testing.T) {
	for _, cause := range []error{errBoom, forbidden(sim.List)} {
		r := newHoldFixture(t)
		r.keys.create("a")
		r.createProvisioned("user", "a")
		r.deleteAndReconcile("user")
		r.sync()
		r.failing(sim.List, "", cause)
		if _, err := r.hold.Reconcile(background, keyOf("a")); err == nil || !strings.Contains(err.Error(), cause.Error()) {
			t.Errorf("got %v, want %v", err, cause)
		}
		same(t, "finalizers", r.keys.get("a").Finalizers, []string{holdName})
	}
}

func TestHoldGoesAfterTheUsersCRD(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("a")
	r.createProvisioned("user", "a")
	r.failing(sim.List, "", apierrors.NewNotFound(schema.GroupResource{}, ""))
	r.wantHeld("a")

	unwatched := NewHold(holdName, r.store, r.keys.store, usesOf)
	r.finalizer(unwatched.Acquire())
	if _, err := unwatched.Reconcile(background, keyOf("a")); err == nil || apierrors.IsNotFound(err) {
		t.Errorf("got %v for a kind that may be mistyped", err)
	}
	r.deleteAndReconcile("user")
	r.wantHeld()
}

func TestControllerConfinedToNamespaces(t *testing.T) {
	r := newHoldFixture(t)
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == sim.List && call.Key.Namespace != "ns" {
			return forbidden(sim.List)
		}
		return do()
	}
	r.keys.create("a")
	r.keys.create("b", inNamespace("lender"))
	r.reconcile(r.fin, r.create("user", using("a", "lender/b")))
	for _, key := range usesOf(r.get("user")) { // The watch has not shown the user yet.
		_, err := r.hold.Reconcile(background, key)
		same(t, "finalizers", r.keys.check(r.keys.nodes.Get(key)).Finalizers, []string{holdName})
		r.check(nil, err)
	}
	r.wantHeld("b", "a")
	r.deleteAndReconcile("user")
	r.wantHeld()
}

func TestHoldsOfTwoKindsOnOneKey(t *testing.T) {
	r := newHoldFixture(t)
	others := r.addKind("Other")
	hold := NewHold("example.com/used-by-others", others.store, r.keys.store, usesOf)
	fin := r.finalizerFor(others, hold.Acquire())
	r.keys.create("a")
	r.createProvisioned("user", "a")
	r.reconcile(fin, others.create("user", using("a")))
	r.deleteAndReconcile("user")
	r.wantHeld()
	same(t, "finalizers", r.keys.get("a").Finalizers, []string{"example.com/used-by-others"})
}

func TestKindThatUsesItself(t *testing.T) {
	r := &holdFixture{fixture: newFixture(t)}
	r.keys = r.kind
	r.restart()
	r.create("a", using("a", "b"))
	r.create("b", using("a"))
	r.provision("a")
	r.provision("b")
	r.wantHeld("a", "b")
	r.deleteAndReconcile("a")
	r.wantHeld("a")
	r.deleteAndReconcile("b")
	r.wantHeld()
	same(t, "objects", len(r.nodes.All()), 0)
}

func TestManyReleasesShareLists(t *testing.T) {
	const count = 300
	r := newHoldFixture(t)
	var due []types.NamespacedName
	for i := range count {
		r.create(fmt.Sprint("bystander", i))
		due = append(due, refTo(r.keys.create(fmt.Sprint("k", i), holding(holdName))).key)
	}
	r.sync()
	clock := r.stopClock()
	lists := 0
	r.intercept = func(call sim.Call, do func() error) error {
		if call.Verb == sim.List {
			lists++
			clock.Step(100 * time.Millisecond)
		}
		return do()
	}
	for len(due) > 0 {
		due = slices.DeleteFunc(due, func(key types.NamespacedName) bool {
			res, err := r.hold.Reconcile(background, key)
			r.check(nil, err)
			return res.RequeueAfter == 0
		})
		clock.Step(5 * time.Second)
	}
	if lists > 3 {
		t.Errorf("%d releases took %d lists", count, lists)
	}
	r.wantHeld()
}

func TestStrippedHoldComesBackForAUserThatIsStopped(t *testing.T) {
	for _, stop := range []func(node){labelled("paused"), using("a", "ns/")} {
		r := newHoldFixture(t, WithPause(func(n node) bool { return n.Labels["of"] == "paused" }))
		r.keys.create("a")
		r.createProvisioned("user", "a")
		r.edit("user", stop)
		r.keys.edit("a", holding())
		r.wantHeld("a")
	}
}

func TestObjectThatIsNeverReconciledKeepsATerminatingKeyOnlyAfterAStart(t *testing.T) {
	r := newHoldFixture(t)
	clock := r.stopClock()
	r.keys.create("a", holding(holdName))
	r.create("filtered", using("a"))
	r.keys.delete("a")
	r.wantHeld("a")
	clock.Step(time.Minute)
	r.wantHeld()
}

// After a restart, the user's event may come before that of the key, which would prove the entry.
func TestFormerKeyInAnotherNamespaceIsEnqueuedWhenItsUserGoes(t *testing.T) {
	r := newHoldFixture(t)
	r.keys.create("old", inNamespace("far"))
	r.createProvisioned("user", "far/old")
	r.edit("user", using())
	r.delete("user")
	r.restart()
	r.reconcileNamed("user")
	r.sync()
	same(t, "enqueued", slices.Contains(r.enqueuedKeys, "old"), true)
}

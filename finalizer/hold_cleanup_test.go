package finalizer

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

// eachFixture has a last step that logs each key in r.ran, and fails for the key "broken".
func eachFixture(t *testing.T, keys ...string) *holdFixture {
	r := newHoldFixture(t)
	r.opts = []Option[node]{Step("delete", func(ctx context.Context, user node) error {
		err := r.hold.Each(ctx, user, func(_ context.Context, key types.NamespacedName) error {
			if r.ran = append(r.ran, key.Name); key.Name == "broken" {
				return errBoom
			}
			return nil
		})
		return errors.Join(err) // A wait must survive being wrapped.
	})}
	r.restart()
	for _, key := range keys {
		r.keys.create(key)
	}
	return r
}

func TestEachSendsNoRequestForWhatIsHeld(t *testing.T) {
	r := eachFixture(t, "a")
	r.createProvisioned("user", "a")
	r.deleteAndReconcile("user")
	same(t, "steps", r.ran, []string{"clean", "a"})
	r.sentAtMost("get user", "get user", "patch user")
}

func TestEachGoesOnAfterAnErrorUntilThatKeyIsListedAsUnused(t *testing.T) {
	r := eachFixture(t, "broken", "good")
	r.createProvisioned("user", "broken")
	r.edit("user", using("good"))
	r.reconcileNamed("user")
	_, err := r.try(r.fin, r.delete("user"))
	wantFailure(t, err, "boom")
	same(t, "steps", r.ran, []string{"clean", "broken", "good"})

	r.reconcile(r.fin, r.edit("user", annotated("unused."+holdName, "other, broken")))
	r.isGone("user")
}

func TestEachSkipsAKeyThatWasNamedAndNeverHeld(t *testing.T) {
	r := eachFixture(t, "a")
	r.createProvisioned("user", "a")
	r.edit("user", using("mistyped"))
	r.reconcileNamed("user")
	r.deleteAndReconcile("user")
	same(t, "steps", r.ran, []string{"clean", "a"})
	r.isGone("user")
}

func TestOnlyAUserKnownToBeNewGoesWithoutItsKey(t *testing.T) {
	for name, tt := range map[string]struct {
		create func(*holdFixture)
		want   Reason
	}{
		"new":    {func(r *holdFixture) { r.create("user", using("a")) }, ""},
		"preset": {func(r *holdFixture) { r.check(r.nodes.Create(r.fin.Preset(blankNode("user", using("a"))))) }, ""},
		"provisioned with none": {func(r *holdFixture) {
			r.createProvisioned("user")
			r.edit("user", using("a"))
		}, ""},
		"older than the hold":        {func(r *holdFixture) { r.create("user", using("a"), holding(ours)) }, ReferenceMissing},
		"older, and no longer valid": {func(r *holdFixture) { r.create("user", using("panic"), holding(ours)) }, ReferenceInvalid},
		"restored without its finalizer": {func(r *holdFixture) {
			r.create("user", using("a"), annotated(holdName, `{"version":1,"uid":"earlier"}`))
		}, ReferenceMissing},
		"restored, after a move from another namespace": {func(r *holdFixture) {
			r.keys.create("old", inNamespace("far"), holding(holdName), annotated("users."+holdName, `{"version":1,"namespaces":["far"]}`))
			r.create("user", annotated(holdName, `{"version":1,"uid":"earlier","held":[{"namespace":"far","name":"old","uid":"x"}]}`))
		}, ReferenceMissing},
		"held, and removed by force": {func(r *holdFixture) {
			r.keys.create("a")
			r.createProvisioned("user", "a")
			r.keys.removeByForce("a")
		}, ReferenceMissing},
	} {
		t.Run(name, func(t *testing.T) {
			r := eachFixture(t)
			tt.create(r)
			r.reconcileNamed("user")
			r.restart()
			same(t, "reason", r.reconcile(r.fin, r.delete("user")).Reason, tt.want)
			same(t, "steps", r.ran, []string{"clean"})
			same(t, "it stays", r.get("user") != nil, tt.want != "")
		})
	}
}

func TestFormerKeyOutlastsTheLossOfTheRecord(t *testing.T) {
	r := eachFixture(t, "old", "new")
	r.createProvisioned("user", "old")
	r.edit("user", using("new"))
	r.reconcileNamed("user")
	r.edit("user", func(n node) { n.Annotations = nil })
	r.wantHeld("new", "old")
	r.deleteAndReconcile("user")
	same(t, "steps", r.ran, []string{"clean", "old", "new"})
}

func TestEntryForAnotherNamespaceNeedsProof(t *testing.T) {
	t.Run("Each", func(t *testing.T) { testProof(t, func() *holdFixture { return eachFixture(t) }) })
	t.Run("Held", func(t *testing.T) {
		testProof(t, func() *holdFixture {
			r := newHoldFixture(t)
			r.opts = []Option[node]{Step("delete", func(_ context.Context, user node) error {
				for _, key := range r.hold.Held(user) {
					r.ran = append(r.ran, key.Name)
				}
				return nil
			})}
			r.restart()
			return r
		})
	})
}

func testProof(t *testing.T, newFixture func() *holdFixture) {
	for namespaces, want := range map[string]struct {
		steps  []string
		reason Reason
	}{
		`{"version":1,"namespaces":["far","ns"]}`: {[]string{"clean", "a"}, ""},
		`{"version":1,"namespaces":["far"]}`:      {[]string{"clean"}, ""},
		// A hold that was stored without namespaces proves nothing either way.
		"": {[]string{"clean"}, ReferenceMissing},
	} {
		r := newFixture()
		key := r.keys.create("a", inNamespace("far"), holding(holdName), annotated("users."+holdName, namespaces))
		r.edit("user", annotated(holdName, fmt.Sprintf(
			`{"version":1,"uid":%q,"held":[{"namespace":"far","name":"a","uid":%q}]}`, r.terminating("user").UID, key.UID)))
		same(t, "reason", r.reconcile(r.fin, r.get("user")).Reason, want.reason)
		same(t, "steps", r.ran, want.steps)
	}
}

func TestStepThatTakesTheLastHeldKeyReachesEveryAccount(t *testing.T) {
	for name, remove := range map[string]func(*holdFixture){
		"deleted": func(r *holdFixture) { r.deleteAndReconcile("user") },
		"removed by a delete that raced with its finalizer": func(r *holdFixture) {
			last := r.get("user")
			r.removeByForce("user")
			r.fin.Handler(func(types.NamespacedName) {}).OnDelete(last)
			_, err := r.fin.ReconcileGone(background, keyOf("user"))
			r.check(nil, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newHoldFixture(t)
			var reached []string
			r.opts = []Option[node]{Step("delete", func(_ context.Context, user node) error {
				held := r.hold.Held(user)
				reached = append(reached, held[len(held)-1].Name)
				return nil
			})}
			r.restart()
			r.create("user")
			for _, key := range []string{"first", "second", "third"} {
				r.keys.create(key)
				r.edit("user", using(key))
				r.reconcileNamed("user")
			}
			remove(r)
			same(t, "accounts", reached, []string{"third", "second", "first"})
			r.isGone("user")
		})
	}
}

// An earlier release stored no record on a user whose key was missing.
func TestStepThatFailsWithAMissingPresumedKeyNamesTheRemedy(t *testing.T) {
	r := newHoldFixture(t)
	r.opts = []Option[node]{Step("delete", func(_ context.Context, user node) error {
		if held := r.hold.Held(user); len(held) > 0 && r.keys.get(held[0].Name) == nil {
			return errBoom
		}
		return nil
	})}
	r.restart()
	_, err := r.try(r.fin, r.terminating("user", using("missing")))
	wantFailure(t, err, "annotate this object with unused."+holdName+"=missing")

	r.reconcile(r.fin, r.edit("user", annotated("unused."+holdName, "missing")))
	r.isGone("user")
}

func TestUnusedAnnotationIsForOneNamespace(t *testing.T) {
	r := eachFixture(t, "login")
	r.keys.create("login", inNamespace("far"))
	r.createProvisioned("user", "login")
	r.edit("user", using("far/login"))
	r.reconcileNamed("user")
	r.edit("user", annotated("unused."+holdName, "far/login"))
	r.deleteAndReconcile("user")
	same(t, "steps", r.ran, []string{"clean", "login"})
}

func TestPresetUserWithoutARecordIsCleanedUpWithTheKeysThatExist(t *testing.T) {
	r := eachFixture(t, "a")
	r.check(r.nodes.Create(r.fin.Preset(blankNode("user", using("a", "missing")))))
	r.deleteAndReconcile("user")
	same(t, "steps", r.ran, []string{"clean", "a"})
	r.isGone("user")
}

func TestNamespaceOfAnEarlierUserProvesNoEntryWithAnotherUID(t *testing.T) {
	r := eachFixture(t)
	r.keys.create("a", inNamespace("far"), holding(holdName), annotated("users."+holdName, `{"version":1,"namespaces":["far","ns"]}`))
	r.edit("user", annotated(holdName, fmt.Sprintf(`{"version":1,"uid":%q,"held":[{"namespace":"far","name":"a","uid":"x"}]}`, r.terminating("user").UID)))
	r.reconcileNamed("user")
	same(t, "steps", r.ran, []string{"clean"})
	same(t, "held", r.hold.Held(r.get("user")), nil)
}

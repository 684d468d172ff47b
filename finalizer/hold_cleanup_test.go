package finalizer

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

// eachRig has a last step that logs each key in r.ran, and fails for the key "broken".
func eachRig(t *testing.T, keys ...string) *holdRig {
	r := newHoldRig(t)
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
	r := eachRig(t, "a")
	r.grow("user", "a")
	r.finish("user")
	same(t, "steps", r.ran, []string{"clean", "a"})
	r.sentAtMost("get user", "get user", "patch user")
}

func TestEachGoesOnAfterAnErrorUntilThatKeyIsExcused(t *testing.T) {
	r := eachRig(t, "broken", "good")
	r.grow("user", "broken")
	r.edit("user", using("good"))
	r.visit("user")
	_, err := r.try(r.fin, r.delete("user"))
	wantFailure(t, err, "boom")
	same(t, "steps", r.ran, []string{"clean", "broken", "good"})

	r.reconcile(r.fin, r.edit("user", annotated("unused."+holdName, "other, broken")))
	r.isGone("user")
}

func TestEachSkipsAKeyThatWasNamedAndNeverHeld(t *testing.T) {
	r := eachRig(t, "a")
	r.grow("user", "a")
	r.edit("user", using("mistyped"))
	r.visit("user")
	r.finish("user")
	same(t, "steps", r.ran, []string{"clean", "a"})
	r.isGone("user")
}

func TestOnlyAUserKnownToBeNewGoesWithoutItsKey(t *testing.T) {
	for name, tt := range map[string]struct {
		create func(*holdRig)
		want   Reason
	}{
		"new":    {func(r *holdRig) { r.create("user", using("a")) }, ""},
		"preset": {func(r *holdRig) { r.check(r.nodes.Create(r.fin.Preset(blankNode("user", using("a"))))) }, ""},
		"provisioned with none": {func(r *holdRig) {
			r.grow("user")
			r.edit("user", using("a"))
		}, ""},
		"older than the hold":        {func(r *holdRig) { r.create("user", using("a"), holding(ours)) }, ReferenceMissing},
		"older, and no longer valid": {func(r *holdRig) { r.create("user", using("panic"), holding(ours)) }, ReferenceInvalid},
		"restored without its finalizer": {func(r *holdRig) {
			r.create("user", using("a"), annotated(holdName, `{"version":1,"uid":"earlier"}`))
		}, ReferenceMissing},
		"restored, after a move from another namespace": {func(r *holdRig) {
			r.keys.create("old", inNamespace("far"), holding(holdName), annotated("users."+holdName, `{"version":1,"namespaces":["far"]}`))
			r.create("user", annotated(holdName, `{"version":1,"uid":"earlier","held":[{"namespace":"far","name":"old","uid":"x"}]}`))
		}, ReferenceMissing},
		"held, and removed by force": {func(r *holdRig) {
			r.keys.create("a")
			r.grow("user", "a")
			r.keys.destroy("a")
		}, ReferenceMissing},
	} {
		t.Run(name, func(t *testing.T) {
			r := eachRig(t)
			tt.create(r)
			r.visit("user")
			r.restart()
			same(t, "reason", r.reconcile(r.fin, r.delete("user")).Reason, tt.want)
			same(t, "steps", r.ran, []string{"clean"})
			same(t, "it stays", r.get("user") != nil, tt.want != "")
		})
	}
}

func TestFormerKeyOutlastsTheLossOfTheRecord(t *testing.T) {
	r := eachRig(t, "old", "new")
	r.grow("user", "old")
	r.edit("user", using("new"))
	r.visit("user")
	r.edit("user", func(n node) { n.Annotations = nil })
	r.wantHeld("new", "old")
	r.finish("user")
	same(t, "steps", r.ran, []string{"clean", "old", "new"})
}

func TestEntryForAnotherNamespaceNeedsProof(t *testing.T) {
	t.Run("Each", func(t *testing.T) { testProof(t, func() *holdRig { return eachRig(t) }) })
	t.Run("Held", func(t *testing.T) {
		testProof(t, func() *holdRig {
			r := newHoldRig(t)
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

func testProof(t *testing.T, newRig func() *holdRig) {
	for namespaces, want := range map[string]struct {
		steps  []string
		reason Reason
	}{
		`{"version":1,"namespaces":["far","ns"]}`: {[]string{"clean", "a"}, ""},
		`{"version":1,"namespaces":["far"]}`:      {[]string{"clean"}, ""},
		// A hold that was stored without namespaces proves nothing either way.
		"": {[]string{"clean"}, ReferenceMissing},
	} {
		r := newRig()
		key := r.keys.create("a", inNamespace("far"), holding(holdName), annotated("users."+holdName, namespaces))
		r.edit("user", annotated(holdName, fmt.Sprintf(
			`{"version":1,"uid":%q,"held":[{"namespace":"far","name":"a","uid":%q}]}`, r.terminating("user").UID, key.UID)))
		same(t, "reason", r.reconcile(r.fin, r.get("user")).Reason, want.reason)
		same(t, "steps", r.ran, want.steps)
	}
}

func TestStepThatTakesTheLastHeldKeyReachesEveryAccount(t *testing.T) {
	for name, remove := range map[string]func(*holdRig){
		"deleted": func(r *holdRig) { r.finish("user") },
		"removed by a delete that raced with its finalizer": func(r *holdRig) {
			last := r.get("user")
			r.destroy("user")
			r.fin.Handler(func(types.NamespacedName) {}).OnDelete(last)
			_, err := r.fin.ReconcileGone(background, keyOf("user"))
			r.check(nil, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newHoldRig(t)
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
				r.visit("user")
			}
			remove(r)
			same(t, "accounts", reached, []string{"third", "second", "first"})
			r.isGone("user")
		})
	}
}

func TestExcuseIsForOneNamespace(t *testing.T) {
	r := eachRig(t, "login")
	r.keys.create("login", inNamespace("far"))
	r.grow("user", "login")
	r.edit("user", using("far/login"))
	r.visit("user")
	r.edit("user", annotated("unused."+holdName, "far/login"))
	r.finish("user")
	same(t, "steps", r.ran, []string{"clean", "login"})
}

func TestPresetUserWithoutARecordIsCleanedUpWithTheKeysThatExist(t *testing.T) {
	r := eachRig(t, "a")
	r.check(r.nodes.Create(r.fin.Preset(blankNode("user", using("a", "missing")))))
	r.finish("user")
	same(t, "steps", r.ran, []string{"clean", "a"})
	r.isGone("user")
}

func TestNamespaceOfAnEarlierUserProvesNoEntryWithAnotherUID(t *testing.T) {
	r := eachRig(t)
	r.keys.create("a", inNamespace("far"), holding(holdName), annotated("users."+holdName, `{"version":1,"namespaces":["far","ns"]}`))
	r.edit("user", annotated(holdName, fmt.Sprintf(`{"version":1,"uid":%q,"held":[{"namespace":"far","name":"a","uid":"x"}]}`, r.terminating("user").UID)))
	r.visit("user")
	same(t, "steps", r.ran, []string{"clean"})
	same(t, "held", r.hold.Held(r.get("user")), nil)
}

package finalizer

import (
	"context"
	"testing"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func isPaused(n node) bool { return n.Labels["class"] == "paused" }

func TestPausedObjectGetsNoRequestAndSaysSo(t *testing.T) {
	for name, state := range map[string]func(*fixture) node{
		"new":      func(r *fixture) node { return r.create("a", ofClass("paused")) },
		"at rest":  func(r *fixture) node { return r.create("a", ofClass("paused"), holding(ours)) },
		"deleted":  func(r *fixture) node { return r.terminating("a", ofClass("paused")) },
		"leaving":  func(r *fixture) node { return r.create("a", ofClass("paused"), holding(ours), under("nobody")) },
		"old name": func(r *fixture) node { return r.create("a", ofClass("paused"), holding("old")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			f := r.finalizer(WithPause(isPaused), WithFormerNames[node]("old"), r.step("clean"),
				WithSkip(func(node) bool { return true }), WithScope(func(n node) bool { return n.Data["parent"] == "" }))
			res := r.reconcile(f, state(r))
			if res.Proceed || res.Reason != Paused || res.RequeueAfter == 0 {
				t.Errorf("got %+v", res)
			}
			r.sent()
			same(t, "events", r.reasons, []Reason{Paused})
		})
	}
}

func TestPauseThatOnlyTheServerShowsIsHeeded(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(WithPause(isPaused), r.step("clean"))
	stale := r.terminating("a")
	r.edit("a", ofClass("paused"))
	same(t, "reason", r.reconcile(f, stale).Reason, Paused)
	same(t, "steps", r.ran, nil)

	r.reconcile(f, r.edit("a", ofClass("")))
	same(t, "steps after the pause", r.ran, []string{"clean"})
	r.isGone("a")

	r.before(sim.Patch, func() { r.edit("b", ofClass("paused")) })
	same(t, "the reason of a new object", r.reconcile(f, r.create("b")).Reason, Paused)
}

func TestEachStepHeedsWhatTheOwnerDidDuringTheOneBefore(t *testing.T) {
	for name, tc := range map[string]struct {
		meanwhile func(node)
		opts      func(*fixture) []Option[node]
	}{
		"a policy for StepIf": {ofClass("retain"), func(r *fixture) []Option[node] {
			return []Option[node]{StepIf("removeByForce", isUnclassed, func(context.Context, node) error {
				r.ran = append(r.ran, "removeByForce")
				return nil
			})}
		}},
		"a policy that the step reads": {ofClass("retain"), func(r *fixture) []Option[node] {
			return []Option[node]{Step("removeByForce", func(_ context.Context, n node) error {
				if isUnclassed(n) {
					r.ran = append(r.ran, "removeByForce")
				}
				return nil
			})}
		}},
		"a wish to skip": {ofClass("skip"), func(r *fixture) []Option[node] {
			return []Option[node]{r.step("removeByForce"), WithSkip(func(n node) bool { return !isUnclassed(n) })}
		}},
		"a pause":                {ofClass("paused"), func(r *fixture) []Option[node] { return []Option[node]{r.step("removeByForce"), WithPause(isPaused)} }},
		"removing the finalizer": {holding(), func(r *fixture) []Option[node] { return []Option[node]{r.step("removeByForce")} }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			drain := Step("drain", func(context.Context, node) error {
				r.edit("a", tc.meanwhile)
				return nil
			})
			r.reconcile(r.finalizer(append([]Option[node]{drain}, tc.opts(r)...)...), r.terminating("a"))
			same(t, "steps", r.ran, nil)
		})
	}
}

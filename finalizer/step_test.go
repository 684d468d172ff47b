package finalizer

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/safereconcile/safereconcile/internal/sim"
)

// withKind is the object as a manager's cache has it. The fixture's store, like a
// typed client, returns none.
func withKind(n node) node {
	n.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	return n
}

func TestKindSurvivesEveryReadAndWrite(t *testing.T) {
	r := newFixture(t)
	seen := map[string]string{}
	see := func(where string, n node) { seen[where] = n.APIVersion + " " + n.Kind }
	relation := Relate(r.store, r.store, fieldLink(Block))
	f := r.finalizer(
		WithObserver(func(_ context.Context, e Event[node]) { see(string(e.Reason), e.Object) }),
		Step("writes", func(_ context.Context, n node) error {
			see("step", n)
			*n = *r.edit("c", func(n node) { n.Data["written"] = "yes" })
			return nil
		}),
		relation.Release(func(_ context.Context, parent, child node) error {
			see("parent", parent)
			see("child", child)
			return nil
		}))
	r.create("p", holding(ours))
	see("first result", r.check(dropResult(f.Reconcile(background, withKind(r.create("c", under("p")))))))
	see("last result", r.check(dropResult(f.Reconcile(background, withKind(r.delete("c"))))))
	see("Add", r.check(dropResult(Add(background, r.store, withKind(r.create("plain")), ours))))

	for _, where := range []string{"Added", "Admitted", "Removed", "step", "parent", "child", "first result", "last result", "Add"} {
		same(t, "the kind in "+where, seen[where], "v1 ConfigMap")
	}
}

func dropResult[R any](n node, _ R, err error) (node, error) { return n, err }

func TestUnsavedEditsAfterAWriteDoNotCount(t *testing.T) {
	writesThenScribbles := func(r *fixture, result error) Option[node] {
		return Step("writes", func(_ context.Context, n node) error {
			*n = *r.edit("a", under("saved"))
			n.Data["parent"], n.Finalizers = "unsaved", nil
			return result
		})
	}
	t.Run("for later steps and the removal", func(t *testing.T) {
		r := newFixture(t)
		r.reconcile(r.finalizer(writesThenScribbles(r, nil), Step("reads", func(_ context.Context, n node) error {
			r.ran = append(r.ran, n.Data["parent"])
			return nil
		})), r.terminating("a"))
		same(t, "the later step saw", r.ran, []string{"saved"})
		r.isGone("a")
	})
	t.Run("for the caller", func(t *testing.T) {
		r := newFixture(t)
		got := r.check(dropResult(r.finalizer(writesThenScribbles(r, NotYet("busy", 0))).Reconcile(background, r.terminating("a"))))
		same(t, "the returned object", got, r.get("a"))
	})
	t.Run("if the object cannot be read again", func(t *testing.T) {
		r := newFixture(t)
		breakReads := Step("outage", func(context.Context, node) error { r.failing(sim.Get, "", errBoom); return nil })
		res, err := r.try(r.finalizer(breakReads, writesThenScribbles(r, nil), r.step("later")), r.terminating("a"))
		wantFailure(t, err, "boom")
		same(t, "reason", res.Reason, RequestFailed)
		same(t, "steps", r.ran, nil)
	})
}

func TestLaterStepsRunAfterAStepRemovedTheFinalizerItself(t *testing.T) {
	r := newFixture(t)
	r.reconcile(r.finalizer(Step("leftover", func(_ context.Context, n node) error {
		*n = *r.edit("a", holding(theirs))
		return nil
	}), r.step("later")), r.terminating("a", holding(ours, theirs)))
	same(t, "steps", r.ran, []string{"later"})
}

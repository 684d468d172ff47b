package finalizer

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/safereconcile/safereconcile/internal/sim"
	"github.com/safereconcile/safereconcile/safe"
)

func TestStepsRunInOrderFromTheTopUntilAllSucceed(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(r.step("stop"), r.step("detach", errBoom, fmt.Errorf("disk: %w", NotYet("still attached", 22*time.Second))), r.step("delete"))
	obj := r.terminating("a")

	res, err := r.try(f, obj)
	same(t, "error", fmt.Sprint(err), `finalizer: example.com/cleanup on ns/a: step "detach": boom; the finalizer stays until a retry succeeds`)
	same(t, "result", res, Result{Reason: StepFailed, Step: "detach", Message: err.Error()})
	same(t, "steps", r.ran, []string{"stop", "detach"})
	r.sent("get a", "get a")

	same(t, "result", r.reconcile(f, obj), Result{RequeueAfter: 22 * time.Second, Reason: StepWaiting, Step: "detach",
		Message: `step "detach" is waiting: disk: still attached`})
	same(t, "steps", r.ran, []string{"stop", "detach"})
	same(t, "events", r.reasons, []Reason{StepSucceeded, StepWaiting})
	r.hasFinalizers("a", ours)

	same(t, "result", r.reconcile(f, obj), Result{})
	same(t, "steps", r.ran, []string{"stop", "detach", "delete"})
	same(t, "events", r.reasons, []Reason{StepSucceeded, StepSucceeded, StepSucceeded, Removed})
	r.sent("get a", "get a", "get a", "patch a") // One read before each step.
	r.isGone("a")
}

func TestWaitAlwaysComesBack(t *testing.T) {
	r := newFixture(t)
	same(t, "delay", r.reconcile(r.finalizer(r.step("s", NotYet("", 0))), r.terminating("a")).RequeueAfter, time.Second)
}

func TestWaitJoinedWithAFailureIsAFailure(t *testing.T) {
	r := newFixture(t)
	_, err := r.try(r.finalizer(r.step("s", errors.Join(NotYet("busy", time.Second), errBoom))), r.terminating("a"))
	wantFailure(t, err, "boom")
}

func TestPanickingStepKeepsTheFinalizer(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(Step("s", func(context.Context, node) error {
		panic(apierrors.NewNotFound(schema.GroupResource{}, "a"))
	}), r.step("later"))
	res, err := r.try(f, r.terminating("a"))
	wantFailure(t, err, "reconcile_test.go")
	if panicked := new(safe.PanicError); !errors.As(err, &panicked) || res.Step != "s" {
		t.Errorf("got %v at step %q, want a PanicError at s", err, res.Step)
	}
	same(t, "steps", r.ran, nil)
	r.hasFinalizers("a", ours)
}

func TestFinalizerStaysWhenTheContextEndsDuringAStep(t *testing.T) {
	for _, later := range []bool{false, true} {
		r := newFixture(t)
		ctx, cancel := context.WithCancel(background)
		steps := []Option[node]{Step("cut-short", func(context.Context, node) error { cancel(); return nil })}
		if later {
			steps = append(steps, r.step("later"))
		}
		_, _, err := r.finalizer(steps...).Reconcile(ctx, r.terminating("a"))
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		same(t, "steps", r.ran, nil)
		r.sent("get a")
	}
}

func TestStepsGetTheLiveCopyAndEachOthersWrites(t *testing.T) {
	r := newFixture(t)
	stale := r.terminating("a")
	r.edit("a", under("live"))
	var seen []string
	look := func(name string, then func(node)) Option[node] {
		return Step(name, func(_ context.Context, n node) error {
			seen = append(seen, n.Data["parent"])
			then(n)
			return nil
		})
	}
	r.reconcile(r.finalizer(
		look("scribbles", func(n node) { n.Data["parent"], n.Finalizers = "memory", nil }),
		look("writes", func(n node) { *n = *r.edit("a", under("written")) }),
		look("reads", func(node) {})), stale)
	same(t, "seen", seen, []string{"live", "live", "written"})
	r.isGone("a")
}

func TestNoStepRunsForAStaleCopy(t *testing.T) {
	for name, meanwhile := range map[string]func(*fixture){
		"gone":                    func(r *fixture) { r.removeByForce("a") },
		"replaced":                func(r *fixture) { r.removeByForce("a"); r.create("a", holding(ours)) },
		"replaced and deleted":    func(r *fixture) { r.removeByForce("a"); r.terminating("a") },
		"ours is already removed": func(r *fixture) { r.edit("a", holding(theirs)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			stale := r.terminating("a", holding(ours, theirs))
			meanwhile(r)
			same(t, "result", r.reconcile(r.finalizer(r.step("clean")), stale), Result{})
			same(t, "steps", r.ran, nil)
			r.sent("get a")
		})
	}
}

func TestNoStepRunsIfOnlyTheArgumentIsTerminating(t *testing.T) {
	r := newFixture(t)
	obj := r.create("a", holding(ours))
	obj.DeletionTimestamp = &metav1.Time{Time: time.Now()}
	same(t, "result", r.reconcile(r.finalizer(r.step("clean")), obj), Result{})
	same(t, "steps", r.ran, nil)
	r.hasFinalizers("a", ours)
}

func TestOnlyTheObjectsOwn404MeansGone(t *testing.T) {
	notFound := func(details *metav1.StatusDetails) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: 404, Reason: metav1.StatusReasonNotFound, Details: details}}
	}
	for name, cause := range map[string]error{
		"removed CRD, typed client": apierrors.NewGenericServerResponse(404, "get", schema.GroupResource{}, "a", "", 0, true),
		"unknown core resource":     notFound(&metav1.StatusDetails{}),
		"webhook":                   notFound(nil),
		"namespace":                 notFound(&metav1.StatusDetails{Name: "ns"}),
		"outage":                    errBoom,
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.failing(sim.Get, "", cause)
			res, err := r.try(r.finalizer(r.step("clean")), r.terminating("a"))
			wantFailure(t, err, "reading ns/a")
			same(t, "reason", res.Reason, RequestFailed)
			same(t, "steps", r.ran, nil)
			r.hasFinalizers("a", ours)
		})
	}
}

func TestRemovalTakesAllOfOursAndNothingElse(t *testing.T) {
	const old, other = "old", "z.example.com/z"
	for _, have := range [][]string{{other, ours, theirs, ours}, {other, old, theirs}, {old, other, theirs, ours}} {
		r := newFixture(t)
		r.reconcile(r.finalizer(r.step("clean"), WithFormerNames[node](old)), r.terminating("a", holding(have...)))
		same(t, "steps", r.ran, []string{"clean"})
		r.hasFinalizers("a", other, theirs)
	}
}

func TestRemovalRaces(t *testing.T) {
	t.Run("another owner leaves", func(t *testing.T) {
		r := newFixture(t)
		r.before(sim.Patch, func() { r.edit("a", holding(ours)) })
		r.reconcile(r.finalizer(r.step("clean")), r.terminating("a", holding(theirs, ours)))
		same(t, "steps", r.ran, []string{"clean"})
		r.isGone("a")
	})
	t.Run("a namesake appears", func(t *testing.T) {
		r := newFixture(t)
		r.before(sim.Patch, func() { r.removeByForce("a"); r.terminating("a") })
		same(t, "result", r.reconcile(r.finalizer(), r.terminating("a")), Result{})
		r.hasFinalizers("a", ours)
	})
}

func TestSkipIsJudgedOnTheLiveObject(t *testing.T) {
	skip := func(n node) { n.Labels = map[string]string{"skip": "true"} }
	r := newTreeFixture(t, fieldLink(DeleteAll), WithSkip(func(n node) bool { return n.Labels["skip"] == "true" }))
	r.createProvisioned("p", skip)
	r.createProvisioned("c", under("p"))
	r.createProvisioned("withdrawn", skip)
	r.watch()

	r.reconcile(r.fin, r.delete("p"))
	same(t, "events", r.reasons, []Reason{Skipped, Removed})
	r.sent("get p", "patch p")
	r.isGone("p")

	stale := r.delete("withdrawn")
	r.edit("withdrawn", func(n node) { n.Labels = nil })
	r.reconcile(r.fin, stale)
	same(t, "steps", r.ran, []string{"clean"})
}

func TestObserverCannotHarmAPass(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(r.step("clean"), WithObserver(func(_ context.Context, e Event[node]) {
		e.Object.Finalizers = nil
		panic("in the observer")
	}))
	r.reconcile(f, r.terminating("a"))
	same(t, "the next observer's events", r.reasons, []Reason{StepSucceeded, Removed})
	r.isGone("a")
}

func TestResultAsCondition(t *testing.T) {
	r := newFixture(t)
	f := r.finalizer(r.step("s", NotYet("busy", time.Second)))
	same(t, "condition", r.reconcile(f, r.create("a")).Condition("Blocked"),
		metav1.Condition{Type: "Blocked", Status: metav1.ConditionFalse, Reason: "NotBlocked", ObservedGeneration: 1})
	same(t, "condition", r.reconcile(f, r.delete("a")).Condition("Blocked"),
		metav1.Condition{Type: "Blocked", Status: metav1.ConditionTrue, Reason: "StepWaiting", Message: `step "s" is waiting: busy`, ObservedGeneration: 2})
}

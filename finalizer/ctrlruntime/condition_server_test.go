//go:build apiserver

package ctrlruntime_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// noLogin is shaped like the errors of package lazyinit.
type noLogin struct{}

func (noLogin) Error() string             { return "the login was refused" }
func (noLogin) RetryAfter() time.Duration { return time.Hour }
func (noLogin) ConditionReason() string   { return "CredentialsRejected" }

// actAsAsked is a provision function that does what the field "act" says.
func (s *site) actAsAsked(_ context.Context, b budget) (ctrl.Result, error) {
	s.did.add("provisioned " + b.Name + " " + field(b, "act"))
	switch field(b, "act") {
	case "fail":
		return ctrl.Result{}, errors.New("an outage")
	case "panic":
		panic("a bug")
	case "wait":
		return ctrl.Result{}, finalizer.NotYet("the disk is attaching", time.Hour)
	case "login":
		return ctrl.Result{}, fmt.Errorf("connecting: %w", noLogin{})
	case "requeue":
		return ctrl.Result{RequeueAfter: time.Hour}, nil
	}
	return ctrl.Result{}, nil
}

func TestServerReadinessFollowsTheObject(t *testing.T) {
	for _, ready := range []string{"Ready", "Available"} {
		t.Run(ready, func(t *testing.T) {
			s := newSite(t)
			finish := make(chan struct{})
			hang := finalizer.Step("hang", func(ctx context.Context, _ budget) error {
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return nil
			})
			check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets(), hang), s.actAsAsked, ctrlruntime.WithCondition(ready)))
			s.start()
			b := s.budget("a", "secret", "key")
			s.awaitCondition(b, ready+"=False ReferenceMissing")
			s.secret("key")
			s.awaitCondition(b, ready+"=True Provisioned")
			for _, tc := range [][3]string{
				{"fail", "False ProvisionFailed", "an outage"},
				{"wait", "False StepWaiting", "the disk is attaching"},
				{"panic", "False ProvisionFailed", "a bug"},
				{"login", "False CredentialsRejected", "the login was refused"},
				{"requeue", "False Provisioning", "asked for a requeue"},
				{"succeed", "True Provisioned", ""},
			} {
				s.set(b, "act", tc[0])
				if got := s.awaitCondition(b, ready+"="+tc[1]); !strings.Contains(got.Message, tc[2]) {
					t.Errorf("the message is %q, want %q in it", got.Message, tc[2])
				}
			}
			s.delete(b)
			s.awaitCondition(b, ready+"=False Deleting")
			close(finish)
			s.awaitGone(b)
		})
	}
}

func TestServerReadyObjectCostsNoRequestAfterARestart(t *testing.T) {
	s := newSite(t)
	run := func() (stop func()) {
		check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets()), s.actAsAsked, ctrlruntime.WithCondition("Ready")))
		return s.start()
	}
	stop := run()
	s.secret("key")
	resting, waiting := s.budget("resting", "secret", "key"), s.budget("waiting", "secret", "late")
	s.awaitCondition(resting, "Ready=True Provisioned")
	s.awaitCondition(waiting, "Ready=False ReferenceMissing")
	stop()

	s.secret("late")
	before := len(s.requests.with("/resting"))
	s.newManager()
	run()
	s.awaitCondition(waiting, "Ready=True Provisioned")
	s.drainQueue()
	if sent := s.requests.with("/resting")[before:]; len(sent) > 0 {
		t.Errorf("sent %q", sent)
	}
}

// setsReady is a provision function that keeps the condition Ready as the field "ready" says.
func (s *site) setsReady(next ctrl.Result) func(context.Context, budget) (ctrl.Result, error) {
	return func(ctx context.Context, b budget) (ctrl.Result, error) {
		s.did.add("provisioned " + b.Name)
		ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Mine", ObservedGeneration: b.Generation}
		if field(b, "ready") == "yes" {
			ready.Status = metav1.ConditionTrue
		}
		if field(b, "through") == "copy" {
			b = b.DeepCopy()
		}
		if meta.SetStatusCondition(&b.Status.Conditions, ready) {
			return next, s.mgr.GetClient().Status().Update(ctx, b)
		}
		return next, nil
	}
}

func TestServerConditionThatProvisionSetsIsKept(t *testing.T) {
	s := newSite(t)
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets()), s.setsReady(ctrl.Result{}), ctrlruntime.WithCondition("Ready")))
	s.start()
	b := s.budget("a")
	s.awaitCondition(b, "Ready=False Mine")
	s.drainQueue()
	if writes := s.requests.with("/a/status"); len(writes) != 1 {
		t.Errorf("the status was written by %q", writes)
	}
	s.set(b, "ready", "yes")
	s.awaitCondition(b, "Ready=True Mine")
	s.set(b, "secret", "missing")
	s.awaitCondition(b, "Ready=False ReferenceMissing")
	s.secret("missing")
	s.awaitCondition(b, "Ready=True Mine")
}

func TestServerPeriodicRequeueReleasesOldReferencesOnceReady(t *testing.T) {
	s := newSite(t)
	check(ctrlruntime.Complete(s.forBudgets().WithEventFilter(predicate.GenerationChangedPredicate{}),
		s.finalizer(s.holdSecrets()), s.setsReady(ctrl.Result{RequeueAfter: time.Hour})))
	s.start()
	first, second, _ := s.secret("first"), s.secret("second"), s.secret("third")
	b := s.budget("a", "secret", "first", "ready", "yes")
	s.awaitCondition(b, "Ready=True Mine")
	s.set(b, "secret", "second")
	s.await("the first Secret's release", func() bool { return !s.isHeld(first) })

	s.set(b, "through", "copy")
	for _, move := range [][2]*corev1.Secret{{second, first}, {first, second}} {
		s.set(b, "secret", move[1].Name)
		s.await("a release after a write through a copy", func() bool { return !s.isHeld(move[0]) })
	}

	s.set(b, "ready", "no")
	s.set(b, "secret", "third")
	s.awaitEvent(b, "Provisioning", "second stays held")
	if !s.isHeld(second) {
		t.Error("a Secret was released before the object was ready without it")
	}
}

func TestServerWaitOfProvisionIsShownAndIsNoError(t *testing.T) {
	s := newSite(t)
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(), s.actAsAsked, ctrlruntime.WithCondition("Blocked")))
	s.start()
	b := s.budget("a", "act", "wait")
	s.awaitEvent(b, "StepWaiting", "the disk is attaching")
	s.awaitCondition(b, "Blocked=True StepWaiting")
	s.set(b, "act", "login")
	s.awaitEvent(b, "CredentialsRejected", "the login was refused")
	s.awaitCondition(b, "Blocked=True CredentialsRejected")
	s.drainQueue()
	if writes := s.requests.with("/a/status"); len(writes) != 2 {
		t.Errorf("the status was written by %q", writes)
	}
	s.never(&s.logs, "Reconciler error")
	s.set(b, "act", "succeed")
	s.await("the condition to go", func() bool { return s.exists(b) && len(b.Status.Conditions) == 0 })
}

func TestServerEventNamesThePresentCause(t *testing.T) {
	s := newSite(t)
	configs := finalizer.NewHold(s.holdName()+"-config", s.budgets(), ctrlruntime.Store(s.mgr, &corev1.ConfigMap{}), refersTo("config"))
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets(), configs.Acquire()), s.provision))
	s.start()
	b := s.budget("a", "secret", "key", "config", "settings")
	s.awaitEvent(b, "ReferenceMissing", "Secret")
	s.secret("key")
	s.awaitEvent(b, "ReferenceMissing", "ConfigMap")
}

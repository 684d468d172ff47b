//go:build apiserver

package ctrlruntime_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func (s *site) destroyUnlessRetained() finalizer.Option[budget] {
	return finalizer.StepIf("destroy", func(b budget) bool { return field(b, "policy") != "Retain" }, s.destroy)
}

func TestServerRetainSetDuringAnEarlierStepIsHonoured(t *testing.T) {
	s := newSite(t)
	drain := finalizer.Step("drain", func(_ context.Context, b budget) error {
		s.set(b.DeepCopy(), "policy", "Retain")
		return nil
	})
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(drain, s.destroyUnlessRetained()), s.provision))
	s.start()
	b := s.budget("a")
	s.awaitDid("provisioned a", 1)
	s.delete(b)
	s.awaitGone(b)
	s.never(&s.did, "destroyed")
}

// A stallingBody loses what arrives while stalled is set, and then ends.
type stallingBody struct {
	io.ReadCloser
	stalled *atomic.Bool
	resume  chan struct{}
}

func (b stallingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.stalled.Load() {
		<-b.resume
		return 0, io.EOF
	}
	return n, err
}

func TestServerObjectStrippedWhileTheWatchStallsIsNotCleanedUp(t *testing.T) {
	s := newSite(t)
	var stalled atomic.Bool
	resume := make(chan struct{})
	s.transport = func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.URL.Query().Get("watch") != "true" {
			return next.RoundTrip(r)
		}
		if stalled.Swap(false) { // The history has expired, so the informer has to list again.
			return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody, Request: r}, nil
		}
		reply, err := next.RoundTrip(r)
		if err == nil {
			reply.Body = stallingBody{reply.Body, &stalled, resume}
		}
		return reply, err
	}
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.destroyUnlessRetained()), s.provision))
	s.start()
	b := s.budget("a")
	s.awaitDid("provisioned a", 2) // The cache shows the finalizer.

	stalled.Store(true)
	s.set(b, "policy", "Retain")
	s.delete(b)
	s.stripFinalizers(b)
	close(resume)
	s.await("the relist", func() bool { return len(s.logs.with("The usual order of cleanup")) > 0 })
	s.never(&s.did, "destroyed")
}

func isPaused[T client.Object](obj T) bool { return obj.GetAnnotations()["paused"] != "" }

func (s *site) pause(obj client.Object) {
	s.patch(obj, `{"metadata":{"annotations":{"paused":"true"}}}`)
}
func (s *site) unpause(obj client.Object) {
	s.patch(obj, `{"metadata":{"annotations":{"paused":null}}}`)
}

// move pauses objects, and then strips and deletes them in either order. It returns
// one that was only deleted.
func (s *site) move(fields ...string) budget {
	var all []budget
	for i := range 11 {
		all = append(all, s.budget(fmt.Sprintf("moved-%02d", i), fields...))
	}
	for _, b := range all {
		s.awaitDid("provisioned "+b.Name, 1)
	}
	s.drainQueue()
	for i, b := range all {
		s.pause(b)
		if i%2 == 1 {
			s.stripFinalizers(b)
		}
		s.delete(b)
		if i%2 == 0 && i > 0 {
			s.stripFinalizers(b)
		}
	}
	s.drainQueue()
	s.never(&s.did, "destroyed moved")
	for i, b := range all {
		if s.exists(b) != (i == 0) {
			s.Errorf("%s exists: %t", b.Name, i != 0)
		}
	}
	return all[0]
}

func TestServerUsedObjectsStepsWaitForItsUsers(t *testing.T) {
	s := newSite(t)
	s.completeSecrets(childrenOfSecrets(s, &corev1.ConfigMap{}))
	rule := &corev1.ConfigMap{ObjectMeta: s.meta("rule")}
	rule.Labels = under("group")
	check(s.Create(background, rule))
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets(), finalizer.Step("destroy", s.destroy)), s.provision))
	s.start()
	group, user := s.secret("group"), s.budget("user", "secret", "group")
	s.awaitDid("provisioned user", 1)
	s.awaitDid("group", 1)

	s.delete(group)
	s.awaitEvent(group, "InUse", "user")
	witness := s.secret("witness")
	s.awaitDid("witness", 1)
	s.delete(witness)
	s.awaitGone(witness)
	s.never(&s.did, "destroyed group")
	if !s.exists(rule) {
		t.Error("its child was deleted while it was in use")
	}

	s.delete(user)
	s.awaitGone(group)
	if order := strings.Join(s.did.with("destroyed"), ", "); !strings.HasSuffix(order, "destroyed user, destroyed group") {
		t.Errorf("got %s", order)
	}
}

// childrenOfSecrets deletes the objects of a kind whose label names a Secret.
func childrenOfSecrets[C client.Object](s *site, child C) finalizer.Option[*corev1.Secret] {
	return finalizer.Relate(ctrlruntime.Store(s.mgr, &corev1.Secret{}), ctrlruntime.Store(s.mgr, child), finalizer.Link[C]{
		Policy: finalizer.DeleteAll, ParentName: func(obj C) string { return obj.GetLabels()["parent"] },
	}).WaitForChildren()
}

func TestServerUsedObjectDeletesChildrenThatAreItsUsers(t *testing.T) {
	s := newSite(t)
	drain := finalizer.Step("drain", func(context.Context, *corev1.Secret) error { return nil })
	s.completeSecrets(drain, childrenOfSecrets(s, &policyv1.PodDisruptionBudget{}))
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(s.holdSecrets()), s.provision))
	s.start()
	group, user := s.secret("group"), s.budget("user", "secret", "group")
	s.patch(user, `{"metadata":{"labels":{"parent":"group"}}}`)
	s.awaitDid("provisioned user", 1)
	s.awaitDid("group", 1)
	s.delete(group)
	s.awaitGone(group)
	s.awaitDid("destroyed group", 1)
}

func (s *site) completeSecrets(first ...finalizer.Option[*corev1.Secret]) {
	destroy := finalizer.Step("destroy", func(_ context.Context, secret *corev1.Secret) error {
		s.did.add("destroyed " + secret.Name)
		return nil
	})
	fin := must(finalizer.New(ours, ctrlruntime.Store(s.mgr, &corev1.Secret{}), append(first, destroy)...))
	check(ctrlruntime.Complete(ctrl.NewControllerManagedBy(s.mgr).For(&corev1.Secret{}), fin, provisioning[*corev1.Secret](&s.did)))
}

func TestServerObjectsThatUseEachOtherDrainOnceAllAreDeleted(t *testing.T) {
	s := newSite(t)
	groups := s.budgets()
	peers := finalizer.NewHold(s.holdName(), groups, groups, refersTo("peers"))
	check(ctrlruntime.Complete(s.forBudgets(), s.finalizer(peers.Acquire(), finalizer.Step("destroy", s.destroy)), s.provision))
	self, a, b, outsider := s.budget("self", "peers", "self"), s.budget("a", "peers", "a.b"), s.budget("b", "peers", "a"), s.budget("outsider", "peers", "b")
	s.start()
	for _, group := range []budget{self, a, b, outsider} {
		s.awaitDid("provisioned "+group.Name, 1)
	}
	s.delete(self)
	s.awaitGone(self)

	for _, group := range []budget{a, b} {
		s.delete(group)
		s.drainQueue()
		s.never(&s.did, "destroyed "+group.Name)
	}
	s.delete(outsider)
	for _, group := range []budget{a, b} {
		s.awaitGone(group)
		s.awaitDid("destroyed "+group.Name, 1)
	}
}

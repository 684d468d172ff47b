package ctrlruntime_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

const usedBy = "example.com/used"

// holdSecrets holds the Secret that an object's label names.
func holdSecrets[T client.Object](m *fakeManager, users *finalizer.Store[T]) finalizer.Option[T] {
	return finalizer.NewHold(usedBy, users, ctrlruntime.Store(m, &corev1.Secret{}), func(obj T) []types.NamespacedName {
		return []types.NamespacedName{{Namespace: obj.GetNamespace(), Name: obj.GetLabels()["secret"]}}
	}).Acquire()
}

func (m *fakeManager) createSecret(name string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: named(name)}
	check(m.server.Create(background, secret))
	return secret
}

func (m *fakeManager) isHeld(name string) bool {
	var secret corev1.Secret
	check(client.IgnoreNotFound(m.server.Get(background, client.ObjectKey{Namespace: "default", Name: name}, &secret)))
	return slices.Contains(secret.Finalizers, usedBy)
}

func TestAHoldNeedsNoControllerAndShowsWhoUsesIt(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	users := m.services()
	var provisioned lines
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyLifeCycle),
		must(finalizer.New(ours, users, holdSecrets(m, users))), provisioning[service](&provisioned)))
	t.Cleanup(m.start())
	m.create("user", map[string]string{"secret": "key"})
	m.events.await("user Warning", 1)
	secret := m.createSecret("key")
	provisioned.await("user", 1)

	check(m.server.Delete(background, secret))
	m.events.await("key Normal InUse", 1)
	awaitGauge("Secret", finalizer.InUse, 1)
	m.delete("user")
	await("the Secret to go", func() bool { return !m.isHeld("key") })
	awaitGauge("Secret", finalizer.InUse, 0)
	if all := provisioned.with(""); len(all) != len(provisioned.with("user")) {
		t.Errorf("provisioned %q", all)
	}
}

func TestAnOldHoldStaysUntilProvisioningHasSucceeded(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	users := m.services()
	var calls lines
	check(ctrlruntime.Complete(m.forServices(), must(finalizer.New(ours, users, holdSecrets(m, users))),
		func(_ context.Context, obj service) (ctrl.Result, error) {
			state := obj.Labels["state"]
			calls.add(state)
			switch state {
			case "detaching":
				return ctrl.Result{RequeueAfter: time.Millisecond}, nil
			case "failing":
				return ctrl.Result{}, context.DeadlineExceeded
			}
			return ctrl.Result{}, nil
		}, ctrlruntime.WithResync(time.Hour)))
	t.Cleanup(m.start())
	m.createSecret("old")
	m.createSecret("new")
	m.create("user", map[string]string{"secret": "old", "state": "first"})
	calls.await("first", 1)
	for _, state := range []string{"detaching", "failing"} {
		m.edit("user", func(obj service) { obj.Labels = map[string]string{"secret": "new", "state": state} })
		calls.await(state, 4)
		if record := m.get("user").Annotations[usedBy]; !m.isHeld("old") || !m.isHeld("new") || !strings.Contains(record, "old") {
			t.Errorf("while %s, old is held: %t, new: %t, and the record is %s", state, m.isHeld("old"), m.isHeld("new"), record)
		}
	}
	m.edit("user", func(obj service) { obj.Labels["state"] = "done" })
	await("the old Secret to be released", func() bool { return !m.isHeld("old") })
}

func TestTwoHoldsOfOneNameFailTheStart(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	services, configMaps := m.services(), ctrlruntime.Store(m, &corev1.ConfigMap{})
	check(ctrlruntime.Complete(m.forServices(), must(finalizer.New(ours, services, holdSecrets(m, services))), provisioning[service](&lines{})))
	check(ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).For(&corev1.ConfigMap{}),
		must(finalizer.New(ours, configMaps, holdSecrets(m, configMaps))), provisioning[configMap](&lines{})))
	ctx, cancel := context.WithTimeout(background, time.Minute)
	defer cancel()
	wantError(t, m.Start(ctx), "is also named "+usedBy)
}

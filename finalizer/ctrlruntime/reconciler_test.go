package ctrlruntime_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func TestReconcilerNeedsNoManager(t *testing.T) {
	reconcileWithoutAManager(t, fake.NewClientBuilder().Build(), "default")
}

// reconcileWithoutAManager takes an object through its life, with one reconcile for each change.
func reconcileWithoutAManager(t *testing.T, c client.Client, namespace string) {
	services, secrets := ctrlruntime.Store(ctrlruntime.FromClient(c), &corev1.Service{}), ctrlruntime.Store(ctrlruntime.FromClient(c), &corev1.Secret{})
	hold := finalizer.NewHold(usedBy, services, secrets, func(obj service) []types.NamespacedName {
		return []types.NamespacedName{{Namespace: obj.Namespace, Name: obj.Labels["secret"]}}
	})
	var did lines
	fin := must(finalizer.New(ours, services, hold.Acquire(), step(func(service) error {
		did.add("cleaned")
		return nil
	})))
	r := must(ctrlruntime.Reconciler(fin, provisioning[service](&did), ctrlruntime.WithCondition("Ready")))
	web := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web", Labels: map[string]string{"secret": "old"}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.com"},
	}
	reconcileAndWant := func(want string) {
		t.Helper()
		must(r.Reconcile(background, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(web)}))
		got := "gone"
		if err := c.Get(background, client.ObjectKeyFromObject(web), web); !apierrors.IsNotFound(err) {
			ready := meta.FindStatusCondition(web.Status.Conditions, "Ready")
			got = fmt.Sprint(ready.Status, " ", ready.Reason)
		}
		var all corev1.SecretList
		check(c.List(background, &all, client.InNamespace(namespace)))
		for _, secret := range all.Items {
			if slices.Contains(secret.Finalizers, usedBy) {
				got += ", holds " + secret.Name
			}
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}

	check(c.Create(background, web))
	reconcileAndWant("False ReferenceMissing")
	var events corev1.EventList
	if check(c.List(background, &events, client.InNamespace(namespace))); len(events.Items) != 1 || events.Items[0].InvolvedObject.Name != "web" {
		t.Errorf("the Events are %+v", events.Items)
	}
	for _, name := range []string{"old", "new"} {
		check(c.Create(background, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}))
	}
	reconcileAndWant("True Provisioned, holds old")
	web.Labels["secret"] = "new"
	check(c.Update(background, web))
	reconcileAndWant("True Provisioned, holds new")
	check(c.Delete(background, web))
	reconcileAndWant("gone")
	reconcileAndWant("gone")
	if got := did.with(""); !slices.Equal(got, []string{"web", "web", "cleaned"}) {
		t.Errorf("did %q", got)
	}
}

// reconcilerFor returns a function that reconciles one Service of a fake client, and returns it.
func reconcilerFor(provision func(client.Client, service) (ctrl.Result, error), opts ...finalizer.Option[service]) (client.Client, func() (service, ctrl.Result, error)) {
	web := &corev1.Service{ObjectMeta: named("web")}
	c := fake.NewClientBuilder().WithObjects(web).Build()
	fin := must(finalizer.New(ours, ctrlruntime.Store(ctrlruntime.FromClient(c), web), opts...))
	r := must(ctrlruntime.Reconciler(fin, func(_ context.Context, obj service) (ctrl.Result, error) { return provision(c, obj) },
		ctrlruntime.WithCondition("Ready")))
	return c, func() (service, ctrl.Result, error) {
		res, err := r.Reconcile(background, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(web)})
		stored := &corev1.Service{}
		check(c.Get(background, client.ObjectKeyFromObject(web), stored))
		return stored, res, err
	}
}

func TestOnlyAWaitWithNoFailureBesideItIsAWait(t *testing.T) {
	notYet, outage := finalizer.NotYet("attaching", time.Minute), errors.New("an outage")
	for _, tc := range []struct {
		err    error
		isWait bool
	}{
		{notYet, true},
		{fmt.Errorf("disk: %w", notYet), true},
		{errors.Join(notYet, nil), true},
		{errors.Join(notYet, notYet), true},
		{errors.Join(notYet, outage), false},
		{fmt.Errorf("disk: %w", errors.Join(outage, notYet)), false},
	} {
		_, reconcile := reconcilerFor(func(client.Client, service) (ctrl.Result, error) { return ctrl.Result{}, tc.err })
		if _, res, err := reconcile(); (err == nil) != tc.isWait || (res.RequeueAfter == time.Minute) != tc.isWait {
			t.Errorf("%q gives %+v and %v", tc.err, res, err)
		}
	}
}

func TestReadyIsFalseWhileProvisionFailsWhateverItSet(t *testing.T) {
	_, reconcile := reconcilerFor(func(c client.Client, obj service) (ctrl.Result, error) {
		meta.SetStatusCondition(&obj.Status.Conditions, metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Mine"})
		check(c.Status().Update(background, obj))
		return ctrl.Result{}, errors.New("an outage")
	})
	if obj, _, _ := reconcile(); !meta.IsStatusConditionFalse(obj.Status.Conditions, "Ready") {
		t.Errorf("the conditions are %+v", obj.Status.Conditions)
	}
}

func TestConditionThatProvisionKeepsErasingIsNotRewrittenAtOnce(t *testing.T) {
	_, reconcile := reconcilerFor(func(c client.Client, obj service) (ctrl.Result, error) {
		obj.Status = corev1.ServiceStatus{}
		return ctrl.Result{}, c.Status().Update(background, obj)
	})
	if obj, _, err := reconcile(); err != nil || !meta.IsStatusConditionTrue(obj.Status.Conditions, "Ready") {
		t.Errorf("got %v, and the conditions are %+v", err, obj.Status.Conditions)
	}
	_, _, err := reconcile()
	wantError(t, err, "check that provision keeps status.conditions")
}

func TestReadyGoesWhenTheObjectLeavesTheScope(t *testing.T) {
	c, reconcile := reconcilerFor(func(client.Client, service) (ctrl.Result, error) { return ctrl.Result{}, nil },
		finalizer.WithScope(func(obj service) bool { return len(obj.Labels) == 0 }))
	obj, _, _ := reconcile()
	obj.Labels = mine
	check(c.Update(background, obj))
	if obj, _, err := reconcile(); err != nil || len(obj.Status.Conditions)+len(obj.Finalizers) > 0 {
		t.Errorf("got %v and %+v", err, obj)
	}
}

func TestRequeueFinishesProvisioningOnlyIfTheObjectIsLeftReady(t *testing.T) {
	type conditions = map[string]metav1.ConditionStatus
	for name, tc := range map[string]struct {
		option   string
		set      conditions
		observed int64
		finished bool
	}{
		"Ready":                       {"Blocked", conditions{"Ready": "True"}, 2, true},
		"Available":                   {"Blocked", conditions{"Available": "True"}, 2, true},
		"Available and not Ready":     {"Blocked", conditions{"Available": "True", "Ready": "False"}, 2, false},
		"Ready and not Available":     {"Blocked", conditions{"Available": "False", "Ready": "True"}, 2, false},
		"the option's type is True":   {"Ready", conditions{"Available": "False", "Ready": "True"}, 2, true},
		"an earlier generation":       {"Blocked", conditions{"Ready": "True"}, 1, false},
		"no observedGeneration":       {"Blocked", conditions{"Ready": "True"}, 0, false},
		"only this package set Ready": {"Ready", nil, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			web := &corev1.Service{ObjectMeta: named("web")}
			web.Generation, web.Labels = 2, map[string]string{"secret": "old"}
			old := &corev1.Secret{ObjectMeta: named("old")}
			c := fake.NewClientBuilder().WithObjects(web, old, &corev1.Secret{ObjectMeta: named("new")}).Build()
			services := ctrlruntime.Store(ctrlruntime.FromClient(c), web)
			hold := finalizer.NewHold(usedBy, services, ctrlruntime.Store(ctrlruntime.FromClient(c), old), func(obj service) []types.NamespacedName {
				return []types.NamespacedName{{Namespace: obj.Namespace, Name: obj.Labels["secret"]}}
			})
			r := must(ctrlruntime.Reconciler(must(finalizer.New(ours, services, hold.Acquire())), func(ctx context.Context, obj service) (ctrl.Result, error) {
				if obj.Labels["secret"] == "old" {
					return ctrl.Result{}, nil
				}
				for conditionType, status := range tc.set {
					meta.SetStatusCondition(&obj.Status.Conditions, metav1.Condition{Type: conditionType, Status: status, Reason: "Mine", ObservedGeneration: tc.observed})
				}
				return ctrl.Result{RequeueAfter: time.Hour}, c.Status().Update(ctx, obj)
			}, ctrlruntime.WithCondition(tc.option)))

			req := ctrl.Request{NamespacedName: client.ObjectKeyFromObject(web)}
			must(r.Reconcile(background, req))
			check(c.Patch(background, web, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"secret":"new"}}}`))))
			must(r.Reconcile(background, req))
			check(c.Get(background, client.ObjectKeyFromObject(old), old))
			if released := len(old.Finalizers) == 0; released != tc.finished {
				t.Errorf("the old Secret has the finalizers %q", old.Finalizers)
			}
		})
	}
}

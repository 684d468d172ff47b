package ctrlruntime_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

type service = *corev1.Service

func (m *fakeManager) services() *finalizer.Store[service] {
	return ctrlruntime.Store(m, &corev1.Service{})
}

func (m *fakeManager) forServices() *ctrl.Builder {
	return ctrl.NewControllerManagedBy(m).For(&corev1.Service{})
}

func (m *fakeManager) finalizer(opts ...finalizer.Option[service]) *finalizer.Finalizer[service] {
	return must(finalizer.New(ours, m.services(), opts...))
}

func step(run func(service) error) finalizer.Option[service] {
	return finalizer.Step("clean", func(_ context.Context, obj service) error { return run(obj) })
}

// onlyLifeCycle lets through an object's creation and the start of its deletion, as a
// generation predicate does for a custom resource whose spec stays the same.
var onlyLifeCycle = predicate.Funcs{
	UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetDeletionTimestamp() == nil && e.ObjectNew.GetDeletionTimestamp() != nil
	},
	DeleteFunc: func(event.DeleteEvent) bool { return false },
}

func TestProvisionIsNeverGivenAnObjectOlderThanItsOwnWrite(t *testing.T) {
	var frozen atomic.Pointer[corev1.Service]
	m := newManager(interceptor.Funcs{Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
		if stale := frozen.Load(); stale != nil {
			stale.DeepCopyInto(obj.(service))
			return nil
		}
		return c.Get(ctx, key, obj)
	}})
	var did lines
	check(ctrlruntime.Complete(m.forServices(), m.finalizer(), func(ctx context.Context, obj service) (ctrl.Result, error) {
		if len(obj.Status.LoadBalancer.Ingress) > 0 {
			did.add("found")
			return ctrl.Result{}, nil
		}
		did.add("created")
		frozen.Store(obj.DeepCopy())
		obj.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{Hostname: "lb"}}
		return ctrl.Result{}, m.server.Status().Update(ctx, obj)
	}))
	t.Cleanup(m.start())
	m.create("a", nil)
	did.await("found", 1)
	if created := did.with("created"); len(created) != 1 {
		t.Errorf("created %d load balancers", len(created))
	}
}

func TestProvisionIsRetriedAsItAsks(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var calls lines
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyLifeCycle), m.finalizer(), func(context.Context, service) (ctrl.Result, error) {
		calls.add("call")
		switch len(calls.with("")) {
		case 1:
			panic("a bug")
		case 2:
			return ctrl.Result{}, errors.New("an outage")
		case 3:
			return ctrl.Result{RequeueAfter: time.Millisecond}, nil
		}
		return ctrl.Result{}, nil
	}, ctrlruntime.WithResync(time.Millisecond), ctrlruntime.Option{}))
	t.Cleanup(m.start())
	m.create("a", nil)
	calls.await("call", 6)
	m.logs.await("an outage", 1)
	if len(m.logs.with("a bug")) == 0 || len(m.logs.with("[recovered]")) > 0 {
		t.Errorf("the panic did not go through safe: %q", m.logs.with("a bug"))
	}
}

// The Secret's arrival enqueues its users, and no predicate sees that.
func TestAWatchOfCompleteDoesNotRevealWhatAPredicateHides(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	users := m.services()
	var did lines
	notPaused := predicate.NewPredicateFuncs(func(obj client.Object) bool { return obj.GetLabels()["paused"] == "" })
	fin := m.finalizer(holdSecrets(m, users), step(func(obj service) error {
		did.add("cleaned " + obj.Name)
		return nil
	}))
	b := ctrl.NewControllerManagedBy(m).For(&corev1.Service{}, builder.WithPredicates(notPaused, onlyLifeCycle))
	check(ctrlruntime.Complete(b, fin, provisioning[service](&did)))
	for _, name := range []string{"stripped", "deleted"} {
		m.create(name, map[string]string{"secret": "key"})
		m.edit(name, finalized)
	}
	t.Cleanup(m.start())
	for _, name := range []string{"stripped", "deleted"} {
		m.events.await(name+" Warning ReferenceMissing", 1)
		m.edit(name, func(obj service) { obj.Labels["paused"] = "true" })
	}
	m.edit("stripped", func(obj service) { obj.Finalizers = nil })
	m.delete("deleted")
	m.create("witness", map[string]string{"secret": "key"})
	m.events.await("witness Warning ReferenceMissing", 1)

	m.createSecret("key")
	did.await("witness", 1)
	m.delete("witness")
	m.awaitGone("witness")
	if len(m.get("stripped").Finalizers) > 0 || len(did.with("cleaned deleted")) > 0 {
		t.Errorf("the stripped object has %q, and the controller did %q", m.get("stripped").Finalizers, did.with(""))
	}
}

// The admission is an annotation, and so looks like an edit that may have paused the object.
func TestADeletionDuringProvisioningIsNoticedBehindAnUpdateFunc(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var did, updates lines
	dropUpdates := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		updates.add(fmt.Sprint("deleted ", e.ObjectNew.GetDeletionTimestamp() != nil))
		return false
	}}
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(dropUpdates), m.finalizer(m.relate().Admit()),
		func(context.Context, service) (ctrl.Result, error) {
			m.delete("a")
			updates.await("deleted true", 1)
			did.add("provisioned")
			return ctrl.Result{}, nil
		}))
	parent := &corev1.ConfigMap{ObjectMeta: named("parent")}
	parent.Finalizers = []string{ours}
	check(m.server.Create(background, parent))
	m.create("a", under("parent"))
	t.Cleanup(m.start())
	did.await("provisioned", 1)
	m.awaitGone("a")
}

func TestAChildIsEnqueuedThroughAnyFilterWhenItsParentChanges(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var provisioned lines
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyLifeCycle), m.finalizer(m.relate().Admit()), provisioning[service](&provisioned)))
	createParent := func() { // Its controller is in another process.
		parent := &corev1.ConfigMap{ObjectMeta: named("parent")}
		parent.Finalizers = []string{ours}
		check(m.server.Create(background, parent))
	}
	createParent()
	m.create("labelled", under("parent"))
	t.Cleanup(m.start())
	provisioned.await("labelled", 1)
	m.create("later", under("parent"))
	provisioned.await("later", 1)

	check(m.storage.Delete(corev1.SchemeGroupVersion.WithResource("configmaps"), "default", "parent"))
	createParent()
	m.events.await("labelled Warning ParentReplaced", 1)
}

var (
	mine      = map[string]string{"class": "mine"}
	onlyMine  = predicate.NewPredicateFuncs(func(obj client.Object) bool { return isMine(obj) })
	finalized = func(obj service) { obj.Finalizers = []string{ours} }
)

func isMine[T client.Object](obj T) bool { return obj.GetLabels()["class"] == "mine" }

// Shards share a finalizer name. One that cleaned up for another would use the
// wrong account, find nothing to delete, and let the object go.
func TestAnObjectOfAnotherShardIsLeftAlone(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	store := m.services()
	tree := finalizer.Relate(store, store, byLabel[service]())
	var did lines
	fin := must(finalizer.New(ours, store, tree.WaitForChildren(), tree.Admit(), step(func(obj service) error {
		did.add(obj.Name)
		return nil
	})))
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyMine), fin, provisioning[service](&did)))
	foreign := []string{"foreign-deleted-before", "foreign-deleted-after", "foreign-parent"}
	for _, name := range foreign {
		m.create(name, nil)
		m.edit(name, finalized)
	}
	m.delete("foreign-deleted-before")
	m.create("last", mine)
	t.Cleanup(m.start())
	did.await("last", 1)

	// The deletion of each child enqueues its parent, and "last" waits for its turn.
	m.create("foreign-child", under("foreign-parent"))
	m.create("last-child", under("last"))
	m.delete("foreign-deleted-after")
	m.delete("last")
	m.events.await("last Normal ChildrenRemain", 1)
	m.delete("foreign-child")
	m.delete("last-child")
	m.awaitGone("last")
	if got := did.with("foreign"); len(got) > 0 || slices.ContainsFunc(foreign, func(name string) bool { return m.get(name) == nil }) {
		t.Errorf("worked on %q, or removed their finalizers", got)
	}
}

func TestAnObjectThatLeftTheScopeIsCleanedUpThroughAnyFilter(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyMine), m.finalizer(finalizer.WithScope(isMine[service])), provisioning[service](&lines{})))
	for _, name := range []string{"left", "left-and-deleted"} {
		m.create(name, nil)
		m.edit(name, finalized)
	}
	m.delete("left-and-deleted")
	t.Cleanup(m.start())
	m.awaitGone("left-and-deleted")
	await("the finalizer to go", func() bool { return len(m.get("left").Finalizers) == 0 })
}

func TestABuilderNeedsNoForIfItWatches(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var provisioned lines
	b := ctrl.NewControllerManagedBy(m).Named("services").Watches(&corev1.Service{}, &handler.EnqueueRequestForObject{})
	check(ctrlruntime.Complete(b.WithEventFilter(onlyLifeCycle), m.finalizer(), provisioning[service](&provisioned)))
	t.Cleanup(m.start())
	m.create("a", nil)
	provisioned.await("a", 1)
	m.delete("a")
	m.awaitGone("a")
}

func TestATerminalErrorOfProvisionIsNotRetried(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var calls lines
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyLifeCycle), m.finalizer(), func(_ context.Context, obj service) (ctrl.Result, error) {
		if calls.add(obj.Name); obj.Name == "invalid" {
			return ctrl.Result{}, reconcile.TerminalError(errors.New("a bad spec"))
		}
		return ctrl.Result{}, errors.New("an outage")
	}))
	t.Cleanup(m.start())
	m.create("invalid", nil)
	m.logs.await("a bad spec", 1)
	m.create("retried", nil)
	calls.await("retried", 4)
	if n := len(calls.with("invalid")); n != 1 {
		t.Errorf("provisioned %d times", n)
	}
	m.delete("invalid")
	m.awaitGone("invalid")
}

func TestAnObjectDeletedInSpiteOfItsFinalizerIsCleanedUp(t *testing.T) {
	t.Run("typed", func(t *testing.T) { loseAnObject(t) })
	t.Run("metadata", func(t *testing.T) { loseAnObject(t, builder.OnlyMetadata) })
}

func loseAnObject(t *testing.T, opts ...builder.ForOption) {
	m := newManager(interceptor.Funcs{})
	var did lines
	fin := m.finalizer(step(func(obj service) error {
		if did.add("cleaning " + obj.Kind + "/" + obj.Name); len(did.with("cleaning")) == 1 {
			return finalizer.NotYet("draining", time.Millisecond)
		}
		return nil
	}))
	check(ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).For(&corev1.Service{}, opts...), fin, provisioning[service](&did)))
	t.Cleanup(m.start())
	m.create("lost", nil)
	did.await("lost", 1)
	check(m.storage.Delete(corev1.SchemeGroupVersion.WithResource("services"), "default", "lost"))
	did.await("cleaning Service/lost", 2)
	m.events.await("lost Normal StepWaiting", 1)
	m.logs.await("LostCleaned", 1)
}

func TestAWaitIsShownOncePerReason(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	var outcome atomic.Pointer[error]
	var attempts, provisioned lines
	then := func(err error) { outcome.Store(&err) }
	fin := m.finalizer(step(func(service) error {
		err := *outcome.Load()
		attempts.add(fmt.Sprint(err))
		return err
	}))
	check(ctrlruntime.Complete(m.forServices(), fin, provisioning[service](&provisioned)))
	t.Cleanup(m.start())
	m.create("a", nil)
	provisioned.await("a", 1)

	then(finalizer.NotYet("draining", time.Millisecond))
	m.delete("a")
	attempts.await("draining", 3)
	awaitGauge("Service", finalizer.StepWaiting, 1)
	then(errors.New("an outage"))
	attempts.await("an outage", 3)
	awaitGauge("Service", finalizer.StepFailed, 1)
	awaitGauge("Service", finalizer.StepWaiting, 0)
	then(nil)
	m.awaitGone("a")
	awaitGauge("Service", finalizer.StepFailed, 0)

	for _, shown := range [][]string{
		m.events.with(`a Normal StepWaiting: step "clean" is waiting: draining`), m.events.with("a Warning StepFailed"),
		m.logs.with(`"reason"="StepWaiting"`), m.logs.with(`"reason"="StepFailed"`),
	} {
		if len(shown) != 1 {
			t.Errorf("shown %d times: %q; all Events: %q", len(shown), shown, m.events.with(""))
		}
	}
}

func TestGaugeForgetsWhatIsGoneOrStopped(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	fin := m.finalizer(step(func(service) error { return finalizer.NotYet("draining", time.Hour) }))
	var provisioned lines
	check(ctrlruntime.Complete(m.forServices().WithEventFilter(onlyLifeCycle), fin, provisioning[service](&provisioned)))
	stop := m.start()
	t.Cleanup(stop)
	for _, name := range []string{"a", "b"} {
		m.create(name, nil)
		provisioned.await(name, 1)
		m.delete(name)
	}
	awaitGauge("Service", finalizer.StepWaiting, 2)
	m.edit("a", func(obj service) { obj.Finalizers = nil })
	awaitGauge("Service", finalizer.StepWaiting, 1)
	stop()
	awaitGauge("Service", finalizer.StepWaiting, 0)
}

func countStatusPatches(into *lines, fail error) interceptor.Funcs {
	return interceptor.Funcs{SubResourcePatch: func(ctx context.Context, c client.Client, _ string, obj client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
		into.add(obj.GetName())
		if fail != nil {
			return fail
		}
		return c.Status().Patch(ctx, obj, patch)
	}}
}

func (m *fakeManager) setCondition(name, conditionType string) {
	obj := m.get(name)
	meta.SetStatusCondition(&obj.Status.Conditions, metav1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: "Earlier"})
	check(m.server.Status().Update(background, obj))
}

func TestConditionIsPresentOnlyDuringAWait(t *testing.T) {
	var patched, provisioned lines
	m := newManager(countStatusPatches(&patched, nil))
	store := m.services()
	tree := finalizer.Relate(store, store, byLabel[service]())
	check(ctrlruntime.Complete(m.forServices(), must(finalizer.New(ours, store, tree.WaitForChildren(), tree.Admit())),
		func(_ context.Context, obj service) (ctrl.Result, error) {
			provisioned.add(fmt.Sprint(obj.Kind, " ", obj.Name, " has ", len(obj.Status.Conditions)))
			return ctrl.Result{}, nil
		}, ctrlruntime.WithCondition("Blocked")))
	m.create("child", under("parent"))
	m.setCondition("child", "Theirs")
	t.Cleanup(m.start())
	await("the condition", func() bool {
		blocked := meta.FindStatusCondition(m.get("child").Status.Conditions, "Blocked")
		return blocked != nil && blocked.Reason == "ParentMissing" && !blocked.LastTransitionTime.IsZero()
	})
	m.create("parent", nil)
	provisioned.await("Service child has", 1)
	if got := m.get("child").Status.Conditions; len(got) != 1 || got[0].Type != "Theirs" || len(provisioned.with("child has 2")) > 0 {
		t.Errorf("the conditions are %+v, and provision saw %q", got, provisioned.with(""))
	}
	if n := len(patched.with("parent")); n > 0 {
		t.Errorf("an object that never waited cost %d writes", n)
	}
}

func TestAChangingMessageDoesNotDefeatBackoff(t *testing.T) {
	var patched, attempts, provisioned lines
	m := newManager(countStatusPatches(&patched, nil))
	fin := m.finalizer(step(func(service) error {
		attempts.add("attempt")
		return finalizer.NotYet(fmt.Sprint("request ", len(attempts.with(""))), time.Millisecond)
	}))
	check(ctrlruntime.Complete(m.forServices(), fin, provisioning[service](&provisioned), ctrlruntime.WithCondition("Blocked")))
	t.Cleanup(m.start())
	m.create("a", nil)
	provisioned.await("a", 1)
	m.delete("a")
	attempts.await("attempt", 30)
	if n := len(patched.with("a")); n == 0 || n > 15 {
		t.Errorf("30 attempts wrote the status %d times", n)
	}
}

func TestControllersThatShareAConditionDoNotFight(t *testing.T) {
	waiting := func(err error) finalizer.Option[service] { return step(func(service) error { return err }) }
	for name, other := range map[string]finalizer.Option[service]{
		"the other has another scope": finalizer.WithScope(isMine[service]),
		"the other has finished":      waiting(nil),
		"the other fails":             waiting(errors.New("an outage")),
	} {
		t.Run(name, func(t *testing.T) {
			var patched, attempts, provisioned lines
			m := newManager(countStatusPatches(&patched, nil))
			draining := m.finalizer(step(func(service) error {
				attempts.add("attempt")
				return finalizer.NotYet("draining", time.Millisecond)
			}))
			for _, fin := range []*finalizer.Finalizer[service]{draining, must(finalizer.New("example.com/other", m.services(), other))} {
				check(ctrlruntime.Complete(m.forServices(), fin, provisioning[service](&provisioned), ctrlruntime.WithCondition("Blocked")))
			}
			m.create("a", nil)
			m.edit("a", func(obj service) { obj.Finalizers = []string{ours, "example.com/other"} })
			m.delete("a")
			t.Cleanup(m.start())
			attempts.await("attempt", 100)
			if n := len(patched.with("a")); n == 0 || n > 10 {
				t.Errorf("100 attempts wrote the status %d times", n)
			}
		})
	}
}

func TestARefusedConditionIsReportedAndStopsNothing(t *testing.T) {
	var patched, provisioned lines
	m := newManager(countStatusPatches(&patched, errors.New("forbidden")))
	check(ctrlruntime.Complete(m.forServices(), m.finalizer(), provisioning[service](&provisioned), ctrlruntime.WithCondition("Blocked")))
	m.create("a", nil)
	m.setCondition("a", "Blocked")
	t.Cleanup(m.start())
	provisioned.await("a", 1)
	m.logs.await("saving the condition Blocked of Service default/a: forbidden", 1)
}

func TestCompleteNamesWhatIsWrong(t *testing.T) {
	m := newManager(interceptor.Funcs{})
	fin, provision := m.finalizer(), provisioning[service](&lines{})
	clientStore := ctrlruntime.ClientStore(m.server, m.server, client.RawPatch, &corev1.Service{}, &corev1.ServiceList{})
	secrets := must(finalizer.New(ours, ctrlruntime.Store(m, &corev1.Secret{})))
	forSecrets := ctrl.NewControllerManagedBy(m).For(&corev1.Secret{})
	widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget"}}
	podMetadata := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
	for want, err := range map[string]error{
		"b is nil":                  ctrlruntime.Complete(nil, fin, provision),
		"fin is nil":                ctrlruntime.Complete(m.forServices(), nil, provision),
		"provision is nil":          ctrlruntime.Complete(m.forServices(), fin, nil),
		"not made by finalizer":     ctrlruntime.Complete(m.forServices(), &finalizer.Finalizer[service]{}, provision),
		"b is For Secret, but fin":  ctrlruntime.Complete(forSecrets, fin, provision),
		"b watches nothing":         ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).Named("services"), fin, provision),
		"b is For Widget":           ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).For(widget), fin, provision),
		"b is For Pod":              ctrlruntime.Complete(ctrl.NewControllerManagedBy(m).For(podMetadata), fin, provision),
		"made by ctrlruntime.Store": ctrlruntime.Complete(m.forServices(), must(finalizer.New(ours, clientStore)), provision),
		"of its relations": ctrlruntime.Complete(m.forServices(),
			m.finalizer(finalizer.Relate(m.services(), clientStore, byLabel[service]()).WaitForChildren()), provision),
		"with a manager": ctrlruntime.Complete(m.forServices(),
			m.finalizer(finalizer.Relate(clientStore, m.services(), byLabel[service]()).WaitForChildren()), provision),
		"WithCondition's type":    ctrlruntime.Complete(m.forServices(), fin, provision, ctrlruntime.WithCondition("")),
		"WithResync's interval":   ctrlruntime.Complete(m.forServices(), fin, provision, ctrlruntime.WithResync(0)),
		"needs status.conditions": ctrlruntime.Complete(forSecrets, secrets, provisioning[*corev1.Secret](&lines{}), ctrlruntime.WithCondition("Blocked")),
	} {
		wantError(t, err, want)
	}
}

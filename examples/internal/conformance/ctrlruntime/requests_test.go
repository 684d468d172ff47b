package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// completeWidgets returns a Widget whose cleanup waits until the label "drained" is there.
func (s *site) completeWidgets(subresources string) custom {
	s.installWidgets(s.cfg, subresources)
	mgr := s.manager()
	fin := newFinalizer(s, ctrlruntime.Store(mgr, s.widget()), finalizer.Step("drain", func(_ context.Context, obj custom) error {
		if obj.GetLabels()["drained"] == "" {
			return finalizer.NotYet("100% full", time.Hour)
		}
		return nil
	}))
	expect.NoError(s.T, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(s.widget()), fin, provision[custom](s), ctrlruntime.WithCondition("Blocked")))
	widget := s.widget()
	widget.SetFinalizers([]string{"example.com/theirs", ours})
	create(s, widget, "a")
	s.start(mgr)
	s.await(&s.did, "provisioned Widget/a")
	s.never(&s.requests, "/widgets/a") // It was at rest.
	return widget
}

func (s *site) awaitConditions(obj custom, want ...string) {
	s.Helper()
	expect.Eventually(s.T, func() error {
		expect.NoError(s.T, s.client.Get(s.Context(), client.ObjectKeyFromObject(obj), obj))
		got, _, _ := unstructured.NestedSlice(obj.Object, "status", "conditions")
		matches := func(condition any, part string) bool { return strings.Contains(fmt.Sprint(condition), part) }
		return expect.That(slices.EqualFunc(got, want, matches), "the conditions are %v, want %q", got, want)
	})
}

func waitReachesEventAndCondition(s *site) {
	widget := s.completeWidgets("status: {}")
	expect.NoError(s.T, s.client.Status().Patch(s.Context(), widget,
		client.RawPatch(types.MergePatchType, []byte(`{"status":{"conditions":[{"type":"Theirs","severity":"Info"}]}}`))))
	s.delete(widget)
	s.awaitConditions(widget, "map[severity:Info type:Theirs]", "reason:StepWaiting status:True type:Blocked")
	expect.Eventually(s.T, func() error {
		var events corev1.EventList
		expect.NoError(s.T, s.client.List(s.Context(), &events, client.InNamespace(s.namespace), client.MatchingFields{
			"involvedObject.uid": string(widget.GetUID()), "involvedObject.kind": "Widget", "reason": "StepWaiting"}))
		return expect.That(len(events.Items) == 1 && events.Items[0].Count == 1 && strings.HasSuffix(events.Items[0].Message, "100% full"), "got %v", events.Items)
	})

	s.patch(widget, `{"metadata":{"labels":{"drained":"true"}}}`)
	s.awaitConditions(widget, "map[severity:Info type:Theirs]") // The other finalizer keeps the object.
	s.never(&s.logs, "Reconciler error")
}

func missingStatusSubresourceIsNamed(s *site) {
	s.delete(s.completeWidgets(""))
	s.await(&s.logs, "saving the condition Blocked of Widget", "no status subresource")
}

func metadataOnlyTransfersNoData(s *site) {
	mgr := s.manager()
	secrets := ctrlruntime.Store(mgr, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}})
	expect.NoError(s.T, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&corev1.Secret{}, builder.OnlyMetadata),
		newFinalizer(s, secrets, clean[*metav1.PartialObjectMetadata](s)), provision[*metav1.PartialObjectMetadata](s)))
	s.start(mgr)
	secret := create(s, &corev1.Secret{}, "a")
	s.await(&s.did, "provisioned Secret/a")
	s.delete(secret)
	s.awaitGone(secret)
	s.await(&s.did, "cleaned Secret/a")
	if all := s.requests.with("/secrets"); len(all) != len(s.requests.with("/secrets", "PartialObjectMetadata")) {
		s.Errorf("some of these ask for whole Secrets: %q", all)
	}
}

func listsCarrySelectorsAndAskForMetadata(s *site) {
	mgr := s.manager()
	parents := ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	fin := newFinalizer(s, parents, finalizer.Relate(parents, ctrlruntime.Store(mgr, &corev1.Secret{}), finalizer.Link[*corev1.Secret]{
		Owner: schema.GroupKind{Kind: "ConfigMap"}, Policy: finalizer.Block,
		Selector: func(parent metav1.Object) (labels.Set, fields.Set) {
			return labels.Set{"parent": parent.GetName()}, fields.Set{"type": "example.com/key"}
		},
	}).WaitForChildren())
	parent := create(s, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Finalizers: []string{ours}}}, "p")
	owned := metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: parent.Name, UID: parent.UID}}}
	create(s, &corev1.Secret{ObjectMeta: owned, Type: "example.com/key"}, "selected", "parent", "p")
	create(s, &corev1.Secret{ObjectMeta: owned, Type: "example.com/key"}, "other-label")
	create(s, &corev1.Secret{ObjectMeta: owned}, "other-type", "parent", "p")
	s.delete(parent)
	expect.NoError(s.T, s.client.Get(s.Context(), client.ObjectKeyFromObject(parent), parent))

	if _, res, err := fin.Reconcile(s.Context(), parent); err != nil || !slices.Equal(res.Blockers, []string{s.namespace + "/selected"}) {
		s.Errorf("got %+v, %v", res, err)
	}
	s.await(&s.requests, "/secrets?", "labelSelector=", "fieldSelector=", "PartialObjectMetadataList")
}

func patchStartsNoInformer(s *site) {
	mgr := s.manager(func(o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
	})
	s.start(mgr)
	mgr.GetCache().WaitForCacheSync(s.Context())
	_, stored, err := finalizer.Add(s.Context(), ctrlruntime.Store(mgr, &corev1.Secret{}), create(s, &corev1.Secret{}, "a"), ours)
	expect.NoError(s.T, errors.Join(err, expect.That(stored, "the finalizer was not stored")))
	s.never(&s.requests, "/secrets?")
}

func deleteOutsideTheCacheBlocksNoRead(s *site) {
	mgr := s.manager(onlyMine, func(o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
	})
	parents := ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	link := finalizer.Link[*corev1.Secret]{Policy: finalizer.DeleteAll, ParentName: func(obj *corev1.Secret) string { return obj.Labels["parent"] }}
	children := finalizer.Relate(parents, ctrlruntime.Store(mgr, &corev1.Secret{}), link)
	expect.NoError(s.T, ctrlruntime.Complete(forConfigMaps(mgr), newFinalizer(s, parents, children.WaitForChildren()), provision[configMap](s)))
	s.start(mgr)
	parent := create(s, &corev1.ConfigMap{}, "parent", "class", "mine")
	uncached := create(s, &corev1.Secret{}, "child", "parent", parent.Name)
	s.await(&s.did, "provisioned")
	s.delete(parent)
	s.awaitGone(uncached)

	ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second)
	defer cancel()
	expect.NoError(s.T, mgr.GetClient().List(ctx, &corev1.SecretList{}))
}

func timedOutStepReachesTheCondition(s *site) {
	s.installWidgets(s.cfg, "status: {}")
	mgr := s.manager(func(o *ctrl.Options) { o.Controller.ReconciliationTimeout = 2 * time.Second })
	fin := newFinalizer(s, ctrlruntime.Store(mgr, s.widget()), finalizer.Step("hang", func(ctx context.Context, _ custom) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	expect.NoError(s.T, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(s.widget()), fin, provision[custom](s), ctrlruntime.WithCondition("Blocked")))
	s.start(mgr)
	widget := create(s, s.widget(), "a")
	s.await(&s.did, "provisioned")
	s.delete(widget)
	s.awaitConditions(widget, "reason:StepFailed status:True type:Blocked")
}

package holds

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func provisionNothing[T client.Object](context.Context, T) (ctrl.Result, error) {
	return ctrl.Result{}, nil
}

// heldGrandchild deletes a Consumer that owns a ConfigMap, which owns a Secret that the
// Consumer holds. The two controllers share nothing but their manager.
func heldGrandchild(s *fixture) {
	const parentKey = "holds.example.com/parent"
	mgr, err := ctrl.NewManager(s.admin, ctrl.Options{
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Cache:      ctrlcache.Options{DefaultNamespaces: map[string]ctrlcache.Config{s.namespace: {}}},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	expect.NoError(s, err)
	consumers, configMaps := ctrlruntime.Store(mgr, blankConsumer()), ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	secrets := ctrlruntime.Store(mgr, &corev1.Secret{})
	link := finalizer.Link[*corev1.ConfigMap]{
		Annotation: parentKey, ParentFinalizer: finalizerName, Policy: finalizer.DeleteOwned,
		Owner: blankConsumer().GroupVersionKind().GroupKind(),
	}

	// If the Secret were removed too early, this step would fail forever.
	useSecret := finalizer.Step("use-secret", func(ctx context.Context, _ consumer) error {
		return s.client.Get(ctx, client.ObjectKeyFromObject(s.secret("grandchild")), &corev1.Secret{})
	})
	parentFin, err := finalizer.New(finalizerName, consumers, finalizer.NewHold(holdName, consumers, secrets, secretsOf).Acquire(),
		finalizer.Relate(consumers, configMaps, link).WaitForChildren(), useSecret)
	expect.NoError(s, err)
	expect.NoError(s, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(blankConsumer()), parentFin, provisionNothing))

	childFin, err := finalizer.New(finalizerName, configMaps, finalizer.Relate(consumers, configMaps, link).Admit(),
		finalizer.Relate(configMaps, secrets, finalizer.Link[*corev1.Secret]{
			Policy: finalizer.DeleteOwned, Owner: schema.GroupKind{Kind: "ConfigMap"},
		}).WaitForChildren())
	expect.NoError(s, err)
	expect.NoError(s, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}), childFin, provisionNothing))

	var running errgroup.Group
	running.Go(func() error { return mgr.Start(s.Context()) })
	s.Cleanup(func() { expect.NoError(s, running.Wait()) })

	parent, grandchild := s.consumer("parent", "grandchild"), s.secret("grandchild")
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "child"}}
	s.create(parent)
	child.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(parent, parent.GroupVersionKind())}
	s.create(child)
	grandchild.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(child, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
	s.create(grandchild)
	s.awaitRecorded(parent, grandchild)
	s.await(child, "admitted", func() bool { return child.Annotations[parentKey] != "" })

	s.delete(parent)
	s.awaitGone(child, parent, grandchild)
}

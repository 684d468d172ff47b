package lazyinit_test

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// clientGoQueue runs the provider from a workqueue of string keys.
func clientGoQueue(s *scene) {
	s.grant("podtemplates", "secrets")
	p := newProvider(s, watchedSecrets(s, nil))
	defer func() { expect.NoError(s, p.clouds.Close()) }()
	queue := workqueue.NewTyped[string]()
	defer queue.ShutDown()
	expect.NoError(s, p.clouds.Notify(s.Context(), &bucket{}, func(n types.NamespacedName) { queue.Add(cache.ObjectName(n).String()) }))

	factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(s.limited), 0, informers.WithNamespace(s.namespace))
	s.Cleanup(factory.Shutdown)
	buckets := factory.Core().V1().PodTemplates()
	enqueue := func(obj any) {
		key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
		queue.Add(key)
	}
	_, err := buckets.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, DeleteFunc: enqueue})
	expect.NoError(s, err)
	factory.Start(s.Context().Done())
	go func() {
		for key, done := queue.Get(); !done; key, done = queue.Get() {
			name, _ := cache.ParseObjectName(key)
			if b, err := buckets.Lister().PodTemplates(name.Namespace).Get(name.Name); err != nil {
				p.clouds.Release(&bucket{}, name.AsNamespacedName())
			} else {
				_, _ = p.Reconcile(s.Context(), b)
			}
			queue.Done(key)
		}
	}()

	b := newBucket("photos", map[string]string{"secret": "cloud"})
	expect.NoError(s, s.admin.Create(s.Context(), b))
	p.await("CredentialsMissing")
	secret := s.createSecret("cloud", "red")
	p.await("red")
	s.setPassword(secret, "blue")
	p.await("blue")
	expect.NoError(s, s.admin.Delete(s.Context(), b))
	s.awaitOpenWatches(0)
}

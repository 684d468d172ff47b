// Package controller turns each Database into a StatefulSet: the defaults, then a
// named template, then the user's patch. It runs on client-go's informers and queue,
// with no manager. Only the StatefulSets go through controller-runtime's client and cache.
package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/merge/children"
	"github.com/safereconcile/safereconcile/safe/informer"
	"github.com/safereconcile/safereconcile/safe/worker"
)

// Controller reconciles the Databases of all namespaces.
type Controller struct {
	kube      kubernetes.Interface
	dynamic   dynamic.Interface
	client    client.Client
	children  *children.Set
	finalizer *finalizer.Finalizer[*unstructured.Unstructured]
	queue     workqueue.TypedRateLimitingInterface[types.NamespacedName]

	databases    informers.GenericInformer
	templates    informers.GenericInformer
	statefulSets ctrlcache.Cache
}

// New returns a controller for the cluster of cfg. It sends no request.
func New(cfg *rest.Config) (*Controller, error) {
	kube, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	dyn, err := dynamic.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	statefulSets, err := ctrlcache.New(cfg, ctrlcache.Options{})
	if err != nil {
		return nil, err
	}
	cached, err := client.New(cfg, client.Options{Cache: &client.CacheOptions{Reader: statefulSets}})
	if err != nil {
		return nil, err
	}
	byNamespace := func() cache.Indexers { return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc} }
	c := &Controller{
		kube:         kube,
		dynamic:      dyn,
		client:       cached,
		children:     children.New(cached, AppliedAnnotation),
		databases:    dynamicinformer.NewFilteredDynamicInformer(dyn, Databases, metav1.NamespaceAll, 0, byNamespace(), nil),
		templates:    dynamicinformer.NewFilteredDynamicInformer(dyn, Templates, metav1.NamespaceAll, 0, byNamespace(), nil),
		statefulSets: statefulSets,
	}
	c.finalizer, err = finalizer.New("templates.example.com/cleanup", finalizer.DynamicStore(dyn.Resource(Databases)),
		finalizer.Step("delete-statefulset", c.deleteStatefulSet),
		finalizer.Step("delete-claims", c.deleteClaims))
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Run reconciles until ctx ends. Call it once.
func (c *Controller) Run(ctx context.Context, opts ...worker.Option) error {
	c.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[types.NamespacedName]())
	defer c.queue.ShutDown()
	if err := c.addHandlers(ctx); err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, shared := range []cache.SharedIndexInformer{c.databases.Informer(), c.templates.Informer()} {
		running.Go(func() { shared.RunWithContext(ctx) })
	}
	running.Go(func() { _ = c.statefulSets.Start(ctx) }) // It fails only if it is started twice.
	// Cleanup must not wait for the templates, whose CRD may have been deleted first.
	if !cache.WaitForCacheSync(ctx.Done(), c.databases.Informer().HasSynced) || !c.statefulSets.WaitForCacheSync(ctx) {
		return nil // ctx has ended.
	}
	return worker.Run(ctx, c.queue, c.reconcile, append([]worker.Option{worker.WithWorkers(4), worker.WithTimeout(time.Minute)}, opts...)...)
}

func (c *Controller) addHandlers(ctx context.Context) error {
	statefulSets, err := c.statefulSets.GetInformer(ctx, &appsv1.StatefulSet{})
	if err != nil {
		return err
	}
	_, errDatabases := c.databases.Informer().AddEventHandler(informer.OnChange(ctx, c.enqueueByName))
	_, errGone := c.databases.Informer().AddEventHandler(c.finalizer.Handler(c.queue.Add))
	_, errTemplates := c.templates.Informer().AddEventHandler(informer.OnChange(ctx, c.enqueueUsers))
	_, errStatefulSets := statefulSets.AddEventHandler(informer.OnChange(ctx, c.enqueueByName))
	return errors.Join(errDatabases, errGone, errTemplates, errStatefulSets)
}

// enqueueByName goes by name and not by owner, so that a Database is also
// enqueued when another owner's StatefulSet of that name is deleted.
func (c *Controller) enqueueByName(_ context.Context, object metav1.Object) {
	c.queue.Add(cache.MetaObjectToName(object).AsNamespacedName())
}

func (c *Controller) enqueueUsers(ctx context.Context, template metav1.Object) {
	databases, err := c.databases.Lister().ByNamespace(template.GetNamespace()).List(labels.Everything())
	if err != nil {
		runtime.HandleErrorWithContext(ctx, err, "Listing the users of a template failed")
	}
	for _, object := range databases {
		db := object.(*unstructured.Unstructured)
		if name, _, _ := unstructured.NestedString(db.Object, "spec", "templateName"); name == template.GetName() {
			c.enqueueByName(ctx, db)
		}
	}
}

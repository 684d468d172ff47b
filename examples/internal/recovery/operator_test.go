package recovery_test

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/informer"
	"github.com/safereconcile/safereconcile/safe/worker"
)

// An operator reads a Widget's optional owner in every place that can run user
// code, and so panics in all of them on a Widget that has none.
type operator struct {
	client client.Client
	opts   []safe.Option
	served sync.Map // "place name" for each place that got past a Widget
}

func newWidget() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "recovery.example.com/v1", "kind": "Widget"}}
}

func (o *operator) owner(place string, object client.Object) string {
	owner := object.(*unstructured.Unstructured).Object["owner"].(string)
	o.served.Store(place+" "+object.GetName(), true)
	return owner
}

func (o *operator) read(ctx context.Context, place string, key client.ObjectKey) error {
	widget := newWidget()
	if err := o.client.Get(ctx, key, widget); err != nil {
		return err
	}
	o.owner(place, widget)
	return nil
}

func (o *operator) in(place string) []safe.Option {
	return append([]safe.Option{safe.WithOperation(place)}, o.opts...)
}

func (o *operator) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	step := func(place string) func(context.Context) error {
		return func(ctx context.Context) error { return o.read(ctx, place, req.NamespacedName) }
	}
	var group errgroup.Group
	group.Go(safe.Func(ctx, step("errgroup"), o.in("errgroup")...))
	background := safe.Go(ctx, step("goroutine"), o.in("goroutine")...)
	return reconcile.Result{}, errors.Join(group.Wait(), <-background, step("reconciler")(ctx))
}

func (o *operator) setUp(ctx context.Context, mgr manager.Manager) error {
	byOwner := func(object client.Object) []string { return []string{o.owner("field index", object)} }
	created := func(e event.CreateEvent) bool { return o.owner("predicate", e.Object) != "" }
	related := func(_ context.Context, object client.Object) []reconcile.Request {
		o.owner("map function", object)
		return nil
	}
	doomed := func(context.Context) error {
		var settings map[string]string
		settings["started"] = "yes" //nolint:staticcheck // the panic under test
		return nil
	}
	return errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, newWidget(), "owner", safe.Callback(ctx, byOwner, nil, o.in("field index")...)),
		builder.ControllerManagedBy(mgr).
			For(newWidget(), builder.WithPredicates(predicate.Funcs{CreateFunc: safe.Callback(ctx, created, true, o.in("predicate")...)})).
			Watches(newWidget(), handler.EnqueueRequestsFromMapFunc(safe.MapFunc(related, nil, o.in("map function")...))).
			// Off, so that it is safe which keeps the process alive.
			WithOptions(controller.Options{RecoverPanic: ptr.To(false), SkipNameValidation: ptr.To(true)}).
			Complete(safe.Reconciler(o, o.in("reconciler")...)),
		mgr.Add(manager.RunnableFunc(safe.Runnable(doomed, o.in("runnable")...))),
		o.setUpClientGo(ctx, mgr),
	)
}

func (o *operator) setUpClientGo(ctx context.Context, mgr manager.Manager) error {
	widgets, err := mgr.GetCache().GetInformer(ctx, newWidget())
	if err != nil {
		return err
	}
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[client.ObjectKey]())
	handle := func(_ context.Context, widget *unstructured.Unstructured) {
		queue.Add(client.ObjectKeyFromObject(widget))
		o.owner("informer handler", widget)
	}
	byOwner := func(object any) ([]string, error) {
		return []string{o.owner("client-go index", object.(client.Object))}, nil
	}
	sync := func(ctx context.Context, key client.ObjectKey) (worker.Result, error) {
		return worker.Result{}, o.read(ctx, "worker", key)
	}
	_, err = widgets.AddEventHandler(informer.Handler(ctx, informer.Funcs[*unstructured.Unstructured]{Add: handle}, o.in("informer handler")...))
	return errors.Join(err,
		widgets.AddIndexers(cache.Indexers{"owner": safe.IndexFunc(ctx, byOwner, o.in("client-go index")...)}),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			return worker.Run(ctx, queue, sync, worker.WithRecovery(o.in("worker")...))
		})),
	)
}

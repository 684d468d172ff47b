package callsites

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
	"github.com/safereconcile/safereconcile/safe"
)

// Callbacks are the functions that a controller hands to its manager.
type Callbacks struct {
	Changed   func(event.UpdateEvent) bool
	UsersOf   func(context.Context, client.Object) []ctrl.Request
	ParentKey func(client.Object) []string
	Sweep     func(context.Context) error
	Login     func(context.Context, lazyinit.Credentials) (Cloud, error)
}

// Wire passes each of the library's adapters to controller-runtime, with every
// type argument but Watch's inferred.
func Wire(ctx context.Context, mgr ctrl.Manager, r *Reconciler, c Callbacks) error {
	store := ctrlruntime.ClientStore(mgr.GetClient(), mgr.GetAPIReader(), client.RawPatch, &Subnet{}, &SubnetList{})
	fin, err := finalizer.New("example.com/cleanup", store)
	if err != nil {
		return err
	}
	informer, err := mgr.GetCache().GetInformer(ctx, &corev1.Secret{})
	if err != nil {
		return err
	}
	guard := lazyinit.NewFrom(secretsource.FromInformer(informer).Secret("default", "cloud"), c.Login)

	return errors.Join(
		mgr.AddReadyzCheck("cloud", guard.Check),
		mgr.Add(manager.RunnableFunc(safe.Runnable(c.Sweep))),
		mgr.GetFieldIndexer().IndexField(ctx, &Subnet{}, "parent", safe.Callback(ctx, c.ParentKey, nil)),
		ctrl.NewControllerManagedBy(mgr).
			For(&Subnet{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: safe.Callback(ctx, c.Changed, true)})).
			Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(safe.MapFunc(c.UsersOf, nil))).
			WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &Subnet{}, fin.Handler)).
			Complete(safe.Reconciler(r)))
}

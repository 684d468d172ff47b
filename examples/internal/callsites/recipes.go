package callsites

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/safe"
)

// These are the recipes of docs/migrating-from-controllerutil.md. Package
// conformance/ctrlruntime runs them, and checks that the page quotes them exactly.

// A PatchHelper saves what has changed in an object since the helper was made,
// as those of cluster-api and Flux do.
type PatchHelper interface {
	Patch(ctx context.Context, obj client.Object) error
}

// ServiceReconciler stands for a reconciler with a Reconcile of its own.
type ServiceReconciler struct {
	client.Client
	NewPatchHelper func(client.Object, client.Client) (PatchHelper, error)
	Provision      func(context.Context, *corev1.Service) (ctrl.Result, error)
	Cleanup        func(context.Context, *corev1.Service) error

	fin *finalizer.Finalizer[*corev1.Service]
}

// SetupWithManager adds the controller to mgr.
func (r *ServiceReconciler) SetupWithManager(mgr ctrl.Manager) (err error) {
	r.fin, err = finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &corev1.Service{}),
		finalizer.Step("delete-load-balancer", r.Cleanup))
	if err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &corev1.Service{}, r.fin.Handler)).
		Complete(safe.Reconciler(r))
}

// Reconcile is the recipe for a deferred patch helper.
func (r *ServiceReconciler) Reconcile(ctx context.Context, req ctrl.Request) (_ ctrl.Result, reterr error) {
	service := &corev1.Service{}
	if err := r.Get(ctx, req.NamespacedName, service); apierrors.IsNotFound(err) {
		res, err := r.fin.ReconcileGone(ctx, req.NamespacedName)
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	} else if err != nil {
		return ctrl.Result{}, err
	}

	service, res, finErr := r.fin.Reconcile(ctx, service)
	if !res.Proceed && !res.Stuck() { // The object may be gone, so patch nothing.
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, finErr
	}

	helper, err := r.NewPatchHelper(service, r.Client) // From the returned object.
	if err != nil {
		return ctrl.Result{}, err
	}
	defer func() { reterr = errors.Join(reterr, helper.Patch(ctx, service)) }()

	meta.SetStatusCondition(&service.Status.Conditions, res.Condition("Blocked"))
	if !res.Proceed {
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, finErr
	}
	return r.Provision(ctx, service)
}

// WithAsReconciler is the recipe for an ObjectReconciler, which calls fin.Reconcile itself.
func WithAsReconciler(mgr ctrl.Manager, fin *finalizer.Finalizer[*corev1.Service], r reconcile.ObjectReconciler[*corev1.Service]) error {
	existing := reconcile.AsReconciler(mgr.GetClient(), r)
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &corev1.Service{}, fin.Handler)).
		Complete(safe.Reconciler(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			if res, err := fin.ReconcileGone(ctx, req.NamespacedName); err != nil || res.Stuck() {
				return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
			}
			return existing.Reconcile(ctx, req)
		})))
}

// WithSecondCluster is the recipe for children in another cluster than their parent.
func WithSecondCluster[Child client.Object](mgr ctrl.Manager, workloadConfig *rest.Config, child Child,
	provision func(context.Context, *corev1.Service) (ctrl.Result, error),
) error {
	workload, err := cluster.New(workloadConfig, func(o *cluster.Options) { o.Scheme = mgr.GetScheme() })
	if err != nil {
		return err
	}
	if err := mgr.Add(workload); err != nil {
		return err
	}
	services := ctrlruntime.Store(mgr, &corev1.Service{})
	children := finalizer.Relate(services, ctrlruntime.Store(workload, child), finalizer.Link[Child]{
		ParentName: func(c Child) string { return c.GetLabels()["example.com/service"] },
		Policy:     finalizer.DeleteAll,
	})
	fin, err := finalizer.New("example.com/cleanup", services, children.WaitForChildren())
	if err != nil {
		return err
	}
	return ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}), fin, provision)
}

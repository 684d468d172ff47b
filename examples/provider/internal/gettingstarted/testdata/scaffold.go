package gettingstarted

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
)

// +kubebuilder:rbac:groups=provider.example.com,resources=buckets,verbs=get;list;watch;create;update;patch;delete
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/status,verbs=get;update;patch
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete

type BucketReconciler struct {
	client.Client
	Cloud *Cloud
}

func (r *BucketReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	bucket := &v1.Bucket{}
	if err := r.Get(ctx, req.NamespacedName, bucket); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.Cloud.EnsureBucket(ctx, bucket.UID); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, client.IgnoreAlreadyExists(r.Create(ctx, gatewayFor(bucket)))
}

func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	b := ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}).Owns(&appsv1.Deployment{})
	return b.Complete(r)
}

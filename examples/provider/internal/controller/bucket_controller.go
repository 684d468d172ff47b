// Package controller reconciles Buckets.
package controller

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/examples/provider/internal/cloud"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/merge/children"
)

// +kubebuilder:rbac:groups=provider.example.com,resources=buckets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/status;buckets/finalizers,verbs=update;patch
// +kubebuilder:rbac:groups="",resources=secrets;configmaps,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch

// BucketReconciler keeps each Bucket's storage and gateway as its spec asks.
type BucketReconciler struct {
	client.Client
	clouds  *lazyinit.Pool[connection, *cloud.Client]
	secrets *finalizer.Hold[*v1.Bucket, *corev1.Secret]
	cas     *finalizer.Hold[*v1.Bucket, *corev1.ConfigMap]
}

// SetupWithManager adds the controller to mgr.
func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	builder := ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}).Owns(&appsv1.Deployment{})
	r.clouds = ctrlsource.NewPool(mgr, builder, &v1.Bucket{}, credentials(mgr), login,
		lazyinit.WithInvalidateOn(cloud.IsUnauthorized))

	buckets := ctrlruntime.Store(mgr, &v1.Bucket{})
	secrets, configMaps := ctrlruntime.Store(mgr, &corev1.Secret{}), ctrlruntime.Store(mgr, &corev1.ConfigMap{})
	r.secrets = finalizer.NewHold("provider.example.com/credentials", buckets, secrets, (*v1.Bucket).Secrets)
	r.cas = finalizer.NewHold("provider.example.com/ca", buckets, configMaps, (*v1.Bucket).ConfigMaps)
	deletesStorage := func(b *v1.Bucket) bool { return b.Spec.DeletionPolicy != v1.Retain }
	fin, err := finalizer.New("provider.example.com/cleanup", buckets, r.secrets.Acquire(), r.cas.Acquire(),
		finalizer.StepIf("delete-bucket", deletesStorage, r.deleteBucket))
	if err != nil {
		return err
	}
	return ctrlruntime.Complete(builder, fin, r.provision, ctrlruntime.WithCondition("Ready"))
}

func (r *BucketReconciler) provision(ctx context.Context, b *v1.Bucket) (ctrl.Result, error) {
	ensure := func(ctx context.Context, api *cloud.Client) error { return api.EnsureBucket(ctx, b.StorageName()) }
	if err := r.clouds.Use(ctx, b, connection{b.Secrets()[0], b.ConfigMaps()[0], b.Spec.Endpoint}, ensure); err != nil {
		return ctrl.Result{}, err
	}
	gateway, err := renderGateway(b)
	if err == nil {
		_, err = children.New(r.Client, "provider.example.com/applied").Sync(ctx, b, gateway)
	}
	return ctrl.Result{}, err
}

// deleteBucket looks in every account that provision may have used.
func (r *BucketReconciler) deleteBucket(ctx context.Context, b *v1.Bucket) error {
	remove := func(ctx context.Context, api *cloud.Client) error { return api.DeleteBucket(ctx, b.StorageName()) }
	return r.secrets.Each(ctx, b, func(ctx context.Context, secret client.ObjectKey) error {
		return r.cas.Each(ctx, b, func(ctx context.Context, ca client.ObjectKey) error {
			return r.clouds.Use(ctx, b, connection{secret, ca, b.Spec.Endpoint}, remove)
		})
	})
}

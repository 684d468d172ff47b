package gettingstarted

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/children"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
)

// +kubebuilder:rbac:groups=provider.example.com,resources=buckets,verbs=get;list;watch;create;update;patch;delete
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/status,verbs=get;update;patch
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;patch

type BucketReconciler struct {
	client.Client
	clouds  *lazyinit.Pool[types.NamespacedName, *Cloud]
	secrets *finalizer.Hold[*v1.Bucket, *corev1.Secret]
}

func secretOf(bucket *v1.Bucket) types.NamespacedName {
	return types.NamespacedName{Namespace: bucket.Namespace, Name: bucket.Spec.SecretRef.Name}
}

func login(ctx context.Context, _ types.NamespacedName, creds lazyinit.Credentials) (*Cloud, error) {
	token, err := creds.Text("token")
	if err != nil {
		return nil, err
	}
	return Login(ctx, token)
}

func (r *BucketReconciler) provision(ctx context.Context, bucket *v1.Bucket) (ctrl.Result, error) {
	if err := r.clouds.Use(ctx, bucket, secretOf(bucket), func(ctx context.Context, cloud *Cloud) error {
		return cloud.EnsureBucket(ctx, bucket.UID)
	}); err != nil {
		return ctrl.Result{}, err
	}
	gateway := gatewayFor(bucket)
	if template := bucket.Spec.Gateway; template != nil {
		locked := merge.WithLocked("metadata.labels.bucket", "spec.containers[name=gateway].image")
		merged, err := merge.Patch(gateway.Spec.Template, template.Raw, locked)
		if err != nil {
			return ctrl.Result{}, err
		}
		gateway.Spec.Template = merged
	}
	_, err := children.New(r.Client, "provider.example.com/applied", &appsv1.Deployment{}).Sync(ctx, bucket, gateway)
	return ctrl.Result{}, err
}

func (r *BucketReconciler) deleteBucket(ctx context.Context, bucket *v1.Bucket) error {
	return r.secrets.Each(ctx, bucket, func(ctx context.Context, secret types.NamespacedName) error {
		return r.clouds.Use(ctx, bucket, secret, func(ctx context.Context, cloud *Cloud) error {
			return cloud.DeleteBucket(ctx, bucket.UID)
		})
	})
}

func (r *BucketReconciler) newFinalizer(cluster ctrlruntime.Cluster) (*finalizer.Finalizer[*v1.Bucket], error) {
	buckets := ctrlruntime.Store(cluster, &v1.Bucket{})
	r.secrets = finalizer.NewHold("provider.example.com/used-by-buckets", buckets, ctrlruntime.Store(cluster, &corev1.Secret{}),
		func(bucket *v1.Bucket) []types.NamespacedName { return []types.NamespacedName{secretOf(bucket)} })
	return finalizer.New("provider.example.com/cleanup", buckets,
		r.secrets.Acquire(),
		finalizer.Step("delete-bucket", r.deleteBucket))
}

func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	b := ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}).Owns(&appsv1.Deployment{})
	r.clouds = ctrlsource.NewPool(mgr, b, &v1.Bucket{}, ctrlsource.Secrets(mgr), login, lazyinit.WithInvalidateOn(IsUnauthorized))
	fin, err := r.newFinalizer(mgr)
	if err != nil {
		return err
	}
	return ctrlruntime.Complete(b, fin, r.provision, ctrlruntime.WithCondition("Ready"))
}

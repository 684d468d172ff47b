package gettingstarted

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
	"github.com/safereconcile/safereconcile/merge"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
)

// +kubebuilder:rbac:groups=provider.example.com,resources=buckets,verbs=get;list;watch;create;update;patch;delete
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/status,verbs=get;update;patch
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/finalizers,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;update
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
	cloud, err := r.clouds.Get(ctx, bucket, secretOf(bucket))
	if err != nil {
		return ctrl.Result{}, err
	}
	if err := cloud.EnsureBucket(ctx, bucket.Namespace, bucket.Name); err != nil {
		return ctrl.Result{}, err
	}
	desired := gatewayFor(bucket)
	if template := bucket.Spec.Gateway; template != nil {
		locked := merge.WithLocked("metadata.labels.bucket", "spec.containers[name=gateway].image")
		if desired.Spec.Template, err = merge.Patch(desired.Spec.Template, template.Raw, locked); err != nil {
			return ctrl.Result{}, err
		}
	}
	live := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: desired.Namespace, Name: desired.Name}}
	_, err = ctrl.CreateOrUpdate(ctx, r.Client, live, func() error {
		next, _, err := merge.Sync(live, desired, "provider.example.com/applied")
		if err == nil {
			*live = *next
		}
		return err
	})
	return ctrl.Result{}, err
}

func (r *BucketReconciler) deleteBucket(ctx context.Context, bucket *v1.Bucket) error {
	secret, held := secretOf(bucket), r.secrets.Held(bucket)
	if len(held) > 0 {
		secret = held[len(held)-1] // The spec may by now name a Secret that never existed.
	}
	cloud, err := r.clouds.Get(ctx, bucket, secret)
	if len(held) == 0 && errors.Is(err, lazyinit.ErrNoCredentials) {
		return nil // It never had a Secret, so it has no storage.
	}
	if err != nil {
		return err
	}
	return cloud.DeleteBucket(ctx, bucket.Namespace, bucket.Name)
}

func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	core, err := corev1client.NewForConfig(mgr.GetConfig())
	if err != nil {
		return err
	}
	r.clouds = lazyinit.NewPool(func(secret types.NamespacedName) lazyinit.Source {
		return secretsource.Watch(core.Secrets, secret.Namespace, secret.Name)
	}, login)
	b := ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}).Owns(&appsv1.Deployment{}).
		WatchesRawSource(ctrlsource.For(mgr, &v1.Bucket{}, r.clouds))
	buckets := ctrlruntime.Store(mgr, &v1.Bucket{})
	r.secrets = finalizer.NewHold("provider.example.com/used-by-buckets", buckets, ctrlruntime.Store(mgr, &corev1.Secret{}),
		func(bucket *v1.Bucket) []types.NamespacedName { return []types.NamespacedName{secretOf(bucket)} })
	fin, err := finalizer.New("provider.example.com/cleanup", buckets,
		r.secrets.Acquire(),
		finalizer.Step("delete-bucket", r.deleteBucket))
	if err != nil {
		return err
	}
	return ctrlruntime.Complete(b, fin, r.provision, ctrlruntime.WithCondition("Blocked"))
}

package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// OrphanAnnotation, set to "true", lets a Bucket go and leaves its data.
const OrphanAnnotation = "storage.example.com/orphan"

// Storage is the cloud. Both calls must be idempotent.
type Storage interface {
	Ensure(ctx context.Context, token string, bucket types.UID) error
	Delete(ctx context.Context, token string, bucket types.UID) error
}

type reconciler struct {
	reader  client.Reader // The manager's own client would cache every Secret's data.
	storage Storage
	secrets *finalizer.Hold[*Bucket, *corev1.Secret]
}

// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=storage.example.com,resources=buckets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=storage.example.com,resources=buckets/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch

// Setup adds the Bucket controller to mgr, whose scheme must include the core
// kinds and [AddToScheme].
func Setup(mgr ctrl.Manager, storage Storage) error {
	r := &reconciler{reader: mgr.GetAPIReader(), storage: storage}
	buckets := ctrlruntime.Store(mgr, &Bucket{})
	r.secrets = finalizer.NewHold("storage.example.com/in-use", buckets, ctrlruntime.Store(mgr, &corev1.Secret{}),
		func(b *Bucket) []types.NamespacedName { return []types.NamespacedName{secretOf(b)} })
	fin, err := finalizer.New("storage.example.com/delete-bucket", buckets,
		r.secrets.Acquire(),
		finalizer.StepIf("delete-bucket", func(b *Bucket) bool { return b.Annotations[OrphanAnnotation] != "true" }, r.deleteBucket))
	if err != nil {
		return err
	}
	return ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&Bucket{}), fin, r.provision, ctrlruntime.WithCondition("Blocked"))
}

func secretOf(b *Bucket) types.NamespacedName {
	return types.NamespacedName{Namespace: b.Namespace, Name: b.Spec.SecretName}
}

func (r *reconciler) provision(ctx context.Context, bucket *Bucket) (ctrl.Result, error) {
	token, err := r.token(ctx, secretOf(bucket))
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, r.storage.Ensure(ctx, token, bucket.UID)
}

func (r *reconciler) deleteBucket(ctx context.Context, bucket *Bucket) error {
	return r.secrets.Each(ctx, bucket, func(ctx context.Context, secret types.NamespacedName) error {
		token, err := r.token(ctx, secret)
		if err != nil {
			return err
		}
		return r.storage.Delete(ctx, token, bucket.UID)
	})
}

func (r *reconciler) token(ctx context.Context, key types.NamespacedName) (string, error) {
	var secret corev1.Secret
	err := r.reader.Get(ctx, key, &secret)
	return string(secret.Data["token"]), err
}

package callsites

import (
	"context"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/merge/children"
)

// Subnet and SubnetList stand for a custom resource.
type (
	Subnet struct {
		corev1.ConfigMap
		Spec struct{ ParentName string }
	}
	SubnetList struct{ client.ObjectList }
)

// Reconciler stands for a Subnet's.
type Reconciler struct{ reconcile.Reconciler }

// Bucket stands for another custom resource.
type Bucket = corev1.PersistentVolumeClaim

// Cloud stands for an SDK's client.
type Cloud interface {
	EnsureBucket(context.Context, types.UID) error
	DeleteBucket(context.Context, types.UID) error
}

func deploymentFor(bucket *Bucket) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: bucket.Namespace, Name: bucket.Name}}
}

func serviceFor(bucket *Bucket) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: bucket.Namespace, Name: bucket.Name}}
}

// +kubebuilder:rbac:groups=example.com,resources=buckets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=example.com,resources=buckets/status;buckets/finalizers,verbs=update;patch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch

type BucketReconciler struct {
	Cloud    Cloud
	children *children.Set
}

func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	r.children = children.New(mgr.GetClient(), "example.com/applied", &appsv1.Deployment{}, &corev1.Service{})
	fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &Bucket{}),
		finalizer.Step("delete-bucket", r.deleteBucket))
	if err != nil {
		return err
	}
	b := ctrl.NewControllerManagedBy(mgr).For(&Bucket{}).Owns(&appsv1.Deployment{}).Owns(&corev1.Service{})
	return ctrlruntime.Complete(b, fin, r.provision, ctrlruntime.WithCondition("Ready"))
}

func (r *BucketReconciler) provision(ctx context.Context, bucket *Bucket) (ctrl.Result, error) {
	if err := r.Cloud.EnsureBucket(ctx, bucket.UID); err != nil {
		return ctrl.Result{}, err
	}
	_, err := r.children.Sync(ctx, bucket, deploymentFor(bucket), serviceFor(bucket))
	return ctrl.Result{}, err
}

func (r *BucketReconciler) deleteBucket(ctx context.Context, bucket *Bucket) error {
	return r.Cloud.DeleteBucket(ctx, bucket.UID) // It succeeds if the bucket is already gone.
}

// FindBugs is the README's snippet for package crashtest.
func FindBugs(t *testing.T, cfg *rest.Config, run crashtest.Controller, bucket *Bucket) {
	// Fail each write, lose its reply, and crash around it. Each stage must end as it does without faults.
	crashtest.Sweep(t, cfg, run, []crashtest.Stage{crashtest.Create(bucket), crashtest.Delete(bucket)})

	// Edit each field of the spec. The object must end like one created that way, come to rest, and leave nothing behind.
	crashtest.Vary(t, cfg, run, bucket)
}

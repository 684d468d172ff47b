package callsites

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/safe"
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
	DeleteVolume(ctx context.Context, id string) error
}

// BucketReconciler stands for the reader's own.
type BucketReconciler struct {
	client.Client
	provision    func(context.Context, *Bucket) (ctrl.Result, error)
	deleteBucket func(context.Context, *Bucket) error
}

func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	fin, err := finalizer.New("example.com/cleanup", ctrlruntime.Store(mgr, &Bucket{}),
		finalizer.Step("delete-bucket", r.deleteBucket))
	if err != nil {
		return err
	}
	return ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&Bucket{}), fin, r.provision)
}

// Safe is the README's snippet for package safe.
func Safe(ctx context.Context, sync func(context.Context) error) error {
	err := safe.Do(ctx, sync, safe.WithOperation("sync"))
	return err
}

// Hold is the README's snippet for package finalizer.
func Hold(mgr ctrl.Manager, r *BucketReconciler, secretsOf func(*Bucket) []types.NamespacedName) (*finalizer.Finalizer[*Bucket], error) {
	buckets := ctrlruntime.Store(mgr, &Bucket{})
	secrets := finalizer.NewHold("example.com/used-by-buckets", buckets, ctrlruntime.Store(mgr, &corev1.Secret{}), secretsOf)
	fin, err := finalizer.New("example.com/cleanup", buckets,
		secrets.Acquire(), // Its Secrets stay until the steps have succeeded.
		finalizer.Step("delete-bucket", r.deleteBucket))
	return fin, err
}

// Merge is the README's snippet for package merge.
func Merge(ctx context.Context, r *BucketReconciler, live, desired *appsv1.Deployment, defaults, template corev1.PodTemplateSpec) (err error) {
	desired.Spec.Template, err = merge.Overlay(defaults, template) // Containers and env merge by name.
	if err != nil {
		return err
	}
	next, changed, err := merge.Sync(live, desired, "example.com/applied")
	if err != nil || !changed {
		return err
	}
	return r.Update(ctx, next)
}

// Lazyinit is the README's snippet for package lazyinit.
func Lazyinit(ctx context.Context, clientset kubernetes.Interface, login func(context.Context, string) (Cloud, error)) error {
	guard := lazyinit.NewFrom(secretsource.Watch(clientset.CoreV1().Secrets, "kube-system", "cloud"),
		func(ctx context.Context, creds lazyinit.Credentials) (Cloud, error) {
			token, err := creds.Text("token")
			if err != nil {
				return nil, err
			}
			return login(ctx, token)
		})

	cloud, err := guard.Get(ctx) // in each Reconcile: a client, or why there is none
	if err != nil {
		return err
	}
	return cloud.DeleteVolume(ctx, "volume")
}

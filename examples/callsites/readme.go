package callsites

import (
	"context"

	corev1 "k8s.io/api/core/v1"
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

// Cloud stands for an SDK's client.
type Cloud interface {
	DeleteVolume(ctx context.Context, id string) error
}

// Reconciler stands for the reader's own.
type Reconciler struct {
	reconcile.Reconciler
	deleteRoutes func(context.Context, *Subnet) error
	returnRange  func(ctx context.Context, parent, child *Subnet) error
}

// Safe is the README's snippet for package safe.
func Safe(ctx context.Context, mgr ctrl.Manager, r *Reconciler, sync func(context.Context) error) error {
	err := safe.Do(ctx, sync, safe.WithOperation("sync"))
	if err != nil {
		return err
	}

	err = ctrl.NewControllerManagedBy(mgr).For(&Subnet{}).Complete(safe.Reconciler(r))
	return err
}

// NewFinalizer is the README's first snippet for package finalizer.
func NewFinalizer(mgr ctrl.Manager, r *Reconciler) (*finalizer.Finalizer[*Subnet], error) {
	store := ctrlruntime.ManagerStore(mgr, client.RawPatch, &Subnet{}, &SubnetList{})
	tree := finalizer.Relate(store, store, finalizer.Link[*Subnet]{
		ParentName:      func(s *Subnet) string { return s.Spec.ParentName },
		ParentFinalizer: "ipam.example.com/release",
		Annotation:      "ipam.example.com/parent",
		Policy:          finalizer.DeleteOwned,
	})
	fin, err := finalizer.New("ipam.example.com/release", store,
		tree.WaitForChildren(),
		finalizer.Step("delete-routes", r.deleteRoutes),
		tree.Release(r.returnRange))
	return fin, err
}

// UseFinalizer is the README's second snippet for package finalizer.
func UseFinalizer(ctx context.Context, fin *finalizer.Finalizer[*Subnet], subnet *Subnet, provision func(*Subnet) error) (ctrl.Result, error) {
	subnet, res, err := fin.Reconcile(ctx, subnet) // first thing in Reconcile
	if err != nil || !res.Proceed {
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	}
	return ctrl.Result{}, provision(subnet)
}

// Merge is the README's snippet for package merge.
func Merge(defaults, template corev1.PodTemplateSpec) (corev1.PodTemplateSpec, error) {
	pod, err := merge.Overlay(defaults, template) // containers and env by name, quantities whole
	if err != nil {
		return pod, err
	}
	return merge.Patch(pod, []byte(`spec: {hostNetwork: false, nodeSelector: null}`))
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

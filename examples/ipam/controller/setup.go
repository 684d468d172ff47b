package controller

import (
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// +kubebuilder:rbac:groups=ipam.example.com,resources=networks,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=ipam.example.com,resources=subnets,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=ipam.example.com,resources=networks/status;subnets/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch

// Setup adds the Network and Subnet controllers to mgr, whose scheme must include [AddToScheme].
func Setup(ctx context.Context, mgr ctrl.Manager) error {
	status, blocked := mgr.GetClient().Status(), ctrlruntime.WithCondition(ConditionBlocked)
	clean, err := newCleanup(ctrlruntime.Store(mgr, &Network{}), ctrlruntime.Store(mgr, &Subnet{}), status)
	retry, indexErr := retryPending(ctx, mgr)
	if err := errors.Join(err, indexErr); err != nil {
		return err
	}
	networks := ctrl.NewControllerManagedBy(mgr).For(&Network{})
	subnets := ctrl.NewControllerManagedBy(mgr).For(&Subnet{}).Watches(&Subnet{}, retry).Watches(&Network{}, retry).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4})
	nothing := func(context.Context, *Network) (ctrl.Result, error) { return ctrl.Result{}, nil }
	return errors.Join(
		ctrlruntime.Complete(networks, clean.network, nothing, blocked),
		ctrlruntime.Complete(subnets, clean.subnet, provisioner{clean, status}.provision, blocked))
}

package controller

import (
	"context"
	"errors"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/safereconcile/safereconcile/finalizer"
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

// cleanup orders deletion: a Network waits for its root Subnets, a Subnet waits
// for those under it, and each Subnet then gives its range back.
type cleanup struct {
	roots   *finalizer.Relation[*Network, *Subnet]
	tree    *finalizer.Relation[*Subnet, *Subnet]
	network *finalizer.Finalizer[*Network]
	subnet  *finalizer.Finalizer[*Subnet]
}

func newCleanup(networks *finalizer.Store[*Network], subnets *finalizer.Store[*Subnet], status statusPatcher) (cleanup, error) {
	link := func(annotation string, parentName func(*Subnet) string) finalizer.Link[*Subnet] {
		// Optional lets a Network be deleted after the Subnet CRD was removed.
		return finalizer.Link[*Subnet]{Annotation: annotation, ParentName: parentName,
			ParentFinalizer: Finalizer, Policy: finalizer.DeleteOwned, Optional: true}
	}
	roots := finalizer.Relate(networks, subnets, link("ipam.example.com/network", (*Subnet).parentNetwork))
	tree := finalizer.Relate(subnets, subnets, link("ipam.example.com/parent-subnet", (*Subnet).parentSubnet))
	network, networkErr := finalizer.New(Finalizer, networks, roots.WaitForChildren())
	subnet, subnetErr := finalizer.New(Finalizer, subnets,
		tree.WaitForChildren(),
		tree.Release(returnRange[*Subnet](status)),
		roots.Release(returnRange[*Network](status)),
		finalizer.WithSkip(func(s *Subnet) bool { return s.Annotations[SkipAnnotation] == "true" }))
	return cleanup{roots, tree, network, subnet}, errors.Join(networkErr, subnetErr)
}

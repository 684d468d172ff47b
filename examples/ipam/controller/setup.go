package controller

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/safe"
)

const (
	subnetWorkers = 4
	// These cache indexes hold the Subnets that have no range yet, by parent.
	pendingBySubnet  = "pendingBySubnet"
	pendingByNetwork = "pendingByNetwork"
)

// Setup adds the Network and Subnet controllers to mgr, whose scheme must
// include [AddToScheme].
func Setup(ctx context.Context, mgr ctrl.Manager) error {
	c := mgr.GetClient()
	clean, err := newCleanup(
		ctrlruntime.ManagerStore(mgr, client.RawPatch, &Network{}, &NetworkList{}),
		ctrlruntime.ManagerStore(mgr, client.RawPatch, &Subnet{}, &SubnetList{}), c.Status())
	if err != nil {
		return err
	}
	underSubnet, err := wakePending(ctx, mgr, pendingBySubnet, (*Subnet).parentSubnet)
	if err != nil {
		return err
	}
	underNetwork, err := wakePending(ctx, mgr, pendingByNetwork, (*Subnet).parentNetwork)
	if err != nil {
		return err
	}

	nothing := func(context.Context, *Network) error { return nil }
	if err := ctrl.NewControllerManagedBy(mgr).For(&Network{}).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &Subnet{}, clean.roots.Handler)).
		Complete(safe.Reconciler(reconciler[*Network]{c, &Network{}, clean.network, nothing})); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).For(&Subnet{}).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &Subnet{}, clean.tree.Handler, clean.subnet.Handler)).
		Watches(&Subnet{}, underSubnet).
		Watches(&Network{}, underNetwork).
		WithOptions(controller.Options{MaxConcurrentReconciles: subnetWorkers}).
		Complete(safe.Reconciler(reconciler[*Subnet]{c, &Subnet{}, clean.subnet, provisioner{clean, c.Status()}.reserve}))
}

// wakePending returns a handler that retries the children without a range when
// their parent changes, since it may have got its own or had one returned.
func wakePending(ctx context.Context, mgr ctrl.Manager, index string, parentName func(*Subnet) string) (handler.EventHandler, error) {
	err := mgr.GetFieldIndexer().IndexField(ctx, &Subnet{}, index, func(obj client.Object) []string {
		if subnet, ok := obj.(*Subnet); ok && subnet.Status.Reserved == "" {
			return []string{parentName(subnet)}
		}
		return nil
	})
	return handler.EnqueueRequestsFromMapFunc(safe.MapFunc(func(ctx context.Context, parent client.Object) []ctrl.Request {
		var pending SubnetList
		if err := mgr.GetClient().List(ctx, &pending, client.InNamespace(parent.GetNamespace()), client.MatchingFields{index: parent.GetName()}); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Listing the Subnets that wait for a parent", "parent", parent.GetName())
		}
		requests := make([]ctrl.Request, len(pending.Items))
		for i := range pending.Items {
			requests[i].NamespacedName = client.ObjectKeyFromObject(&pending.Items[i])
		}
		return requests
	}, nil)), err
}

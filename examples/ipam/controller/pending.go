package controller

import (
	"cmp"
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/safereconcile/safereconcile/safe"
)

// pendingUnder indexes the Subnets that have no range yet by their parent's name.
// If a Network and a Subnet have the same name, a change to one also retries the
// other's children, which is harmless.
const pendingUnder = "pendingUnder"

// retryPending returns a handler that retries the Subnets without a range when
// their parent changes, since the parent may now have a range, or more free space.
func retryPending(ctx context.Context, mgr ctrl.Manager) (handler.EventHandler, error) {
	err := mgr.GetFieldIndexer().IndexField(ctx, &Subnet{}, pendingUnder, func(obj client.Object) []string {
		if subnet, ok := obj.(*Subnet); ok && subnet.Status.Reserved == "" {
			return []string{cmp.Or(subnet.parentSubnet(), subnet.parentNetwork())}
		}
		return nil
	})
	return handler.EnqueueRequestsFromMapFunc(safe.MapFunc(func(ctx context.Context, parent client.Object) []ctrl.Request {
		var pending SubnetList
		if err := mgr.GetClient().List(ctx, &pending, client.InNamespace(parent.GetNamespace()), client.MatchingFields{pendingUnder: parent.GetName()}); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Listing the Subnets that wait for a parent", "parent", parent.GetName())
		}
		requests := make([]ctrl.Request, len(pending.Items))
		for i := range pending.Items {
			requests[i].NamespacedName = client.ObjectKeyFromObject(&pending.Items[i])
		}
		return requests
	}, nil)), err
}

package controller

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A provisioner gives Subnets their ranges.
type provisioner struct {
	cleanup
	status statusPatcher
}

// provision gives subnet a range, or a condition that says why it has none.
func (p provisioner) provision(ctx context.Context, subnet *Subnet) (ctrl.Result, error) {
	if subnet.Status.Reserved != "" {
		return ctrl.Result{}, nil
	}
	before := copyPool(subnet)
	if err := p.reserve(ctx, subnet); err != nil || equality.Semantic.DeepEqual(before, subnet) {
		return ctrl.Result{}, err
	}
	err := p.status.Patch(ctx, subnet, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) {
		return ctrl.Result{}, nil // The newer version's event will start another reconcile.
	}
	return ctrl.Result{}, client.IgnoreNotFound(err)
}

// reserve takes a range from the parent and sets subnet's status in memory.
func (p provisioner) reserve(ctx context.Context, subnet *Subnet) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		parent, found, err := p.parent(ctx, subnet)
		if err != nil {
			return err
		}
		if !found {
			return refuse("ParentGone", "the parent was removed without its cleanup; delete this Subnet")
		}
		reserved, err := takeRange(ctx, p.status, parent, subnet)
		if err == nil {
			subnet.Status.Reserved = reserved
		}
		return err
	})
	ready := metav1.Condition{Type: ConditionReady, Status: metav1.ConditionTrue, Reason: "Reserved", ObservedGeneration: subnet.Generation}
	if refused, ok := errors.AsType[*refusal](err); ok {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, refused.reason, refused.message
	} else if err != nil {
		return err
	}
	meta.SetStatusCondition(&subnet.Status.Conditions, ready)
	return nil
}

func (p provisioner) parent(ctx context.Context, subnet *Subnet) (pool, bool, error) {
	if subnet.parentSubnet() != "" {
		return p.tree.Parent(ctx, subnet)
	}
	return p.roots.Parent(ctx, subnet)
}

package controller

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
)

// reconciler serves Networks or Subnets.
type reconciler[T pool] struct {
	client    client.Client
	blank     T
	fin       *finalizer.Finalizer[T]
	provision func(context.Context, T) error
}

func (r reconciler[T]) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	obj := copyPool(r.blank)
	if err := r.client.Get(ctx, req.NamespacedName, obj); apierrors.IsNotFound(err) {
		res, err := r.fin.ReconcileGone(ctx, req.NamespacedName)
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	} else if err != nil {
		return ctrl.Result{}, err
	}

	obj, res, err := r.fin.Reconcile(ctx, obj)
	before := copyPool(obj)
	switch {
	case res.Stuck():
		meta.SetStatusCondition(&obj.poolStatus().Conditions, res.Condition(ConditionBlocked))
	case res.Proceed:
		meta.RemoveStatusCondition(&obj.poolStatus().Conditions, ConditionBlocked)
		err = r.provision(ctx, obj)
	}
	if err := errors.Join(err, r.saveStatus(ctx, before, obj)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: res.RequeueAfter}, nil
}

func (r reconciler[T]) saveStatus(ctx context.Context, before, after T) error {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	err := r.client.Status().Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) {
		return nil // The newer version is on its way, and brings another reconcile.
	}
	return client.IgnoreNotFound(err)
}

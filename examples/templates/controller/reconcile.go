package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/safe/worker"
)

func (c *Controller) reconcile(ctx context.Context, key types.NamespacedName) (worker.Result, error) {
	cached, err := c.databases.Lister().ByNamespace(key.Namespace).Get(key.Name)
	if apierrors.IsNotFound(err) {
		res, err := c.finalizer.ReconcileGone(ctx, key)
		return worker.Result{RequeueAfter: res.RequeueAfter}, err
	} else if err != nil {
		return worker.Result{}, err
	}

	object, res, err := c.finalizer.Reconcile(ctx, cached.(*unstructured.Unstructured))
	var db Database
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &db); err != nil {
		return worker.Result{}, err
	}
	switch {
	case res.Proceed && db.Spec.TemplateName != "" && !c.templates.Informer().HasSynced():
		res.RequeueAfter = time.Second
	case res.Proceed:
		err = c.reportApplied(ctx, &db, c.apply(ctx, &db, object))
	case res.Stuck():
		err = errors.Join(err, c.writeStatus(ctx, &db, res.Condition(ConditionBlocked)))
	}
	return worker.Result{RequeueAfter: res.RequeueAfter}, err
}

// reportApplied puts the outcome of apply in the status, and returns what is worth a retry.
func (c *Controller) reportApplied(ctx context.Context, db *Database, err error) error {
	condition := metav1.Condition{Type: ConditionApplied, Status: metav1.ConditionFalse}
	var refused refusal
	switch {
	case err == nil:
		condition.Status, condition.Reason = metav1.ConditionTrue, "UpToDate"
	case apierrors.IsConflict(err):
		return nil // The StatefulSet has changed since, and that brings another reconcile.
	case errors.As(err, &refused):
		condition.Reason, condition.Message, err = refused.reason, err.Error(), nil
	default:
		condition.Reason, condition.Message = "WriteFailed", err.Error()
	}
	return errors.Join(err, c.writeStatus(ctx, db, condition))
}

// writeStatus sends nothing if the status already says the same.
func (c *Controller) writeStatus(ctx context.Context, db *Database, condition metav1.Condition) error {
	condition.ObservedGeneration = db.Generation
	condition.Message = fmt.Sprintf("%.1000s", condition.Message)
	changed := meta.SetStatusCondition(&db.Status.Conditions, condition)
	if condition.Type == ConditionApplied { // Then the finalizer is not waiting.
		changed = meta.RemoveStatusCondition(&db.Status.Conditions, ConditionBlocked) || changed
	}
	if !changed {
		return nil
	}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(db)
	if err != nil {
		return err
	}
	_, err = c.dynamic.Resource(Databases).Namespace(db.Namespace).
		UpdateStatus(ctx, &unstructured.Unstructured{Object: object}, metav1.UpdateOptions{})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The Database has changed since, and that brings another reconcile.
	}
	return err
}

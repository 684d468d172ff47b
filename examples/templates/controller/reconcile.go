package controller

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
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
		var applied Applied
		applied, err = c.apply(ctx, &db)
		err = c.reportApplied(ctx, &db, applied, err)
	case res.Stuck():
		err = errors.Join(err, c.writeStatus(ctx, &db, db.Status.Applied, res.Condition(ConditionBlocked)))
	}
	return worker.Result{RequeueAfter: res.RequeueAfter}, err
}

// apply writes the StatefulSet if it is not as db asks. After an error the
// StatefulSet is as it was, so a bad edit does not disturb a running database.
func (c *Controller) apply(ctx context.Context, db *Database) (Applied, error) {
	last := db.Status.Applied
	spec, err := c.render(db)
	if err != nil {
		return last, err
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return last, err
	}
	hash := fmt.Sprintf("%x", sha256.Sum256(encoded))

	client := c.kube.AppsV1().StatefulSets(db.Namespace)
	set, err := c.cachedStatefulSet(db)
	switch {
	case apierrors.IsNotFound(err):
		set, err = client.Create(ctx, &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{
				Name:            db.Name,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(db, db.GroupVersionKind())},
			},
			Spec: spec,
		}, metav1.CreateOptions{})
	case err != nil:
	case !metav1.IsControlledBy(set, db):
		err = refusal{"NameTaken", fmt.Errorf("StatefulSet %s belongs to someone else; delete it or rename the Database", db.Name)}
	case last != Applied{SpecHash: hash, Generation: set.Generation}:
		set = set.DeepCopy()
		set.Spec = spec
		set, err = client.Update(ctx, set, metav1.UpdateOptions{})
	}
	if apierrors.IsInvalid(err) {
		err = refusal{"InvalidStatefulSet", err}
	}
	if err != nil {
		return last, err
	}
	return Applied{SpecHash: hash, Generation: set.Generation}, nil
}

// reportApplied puts the outcome of apply in the status, and returns what is worth a retry.
func (c *Controller) reportApplied(ctx context.Context, db *Database, applied Applied, err error) error {
	condition := metav1.Condition{Type: ConditionApplied, Status: metav1.ConditionFalse}
	var refused refusal
	switch {
	case err == nil:
		condition.Status, condition.Reason = metav1.ConditionTrue, "UpToDate"
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return nil // The cache is behind, and the event that updates it brings another reconcile.
	case errors.As(err, &refused):
		condition.Reason, condition.Message, err = refused.reason, err.Error(), nil
	default:
		condition.Reason, condition.Message = "WriteFailed", err.Error()
	}
	return errors.Join(err, c.writeStatus(ctx, db, applied, condition))
}

// writeStatus sends nothing if the status already says the same.
func (c *Controller) writeStatus(ctx context.Context, db *Database, applied Applied, condition metav1.Condition) error {
	condition.ObservedGeneration = db.Generation
	condition.Message = fmt.Sprintf("%.1000s", condition.Message)
	changed := meta.SetStatusCondition(&db.Status.Conditions, condition)
	if condition.Type == ConditionApplied { // The finalizer has let this pass through.
		changed = meta.RemoveStatusCondition(&db.Status.Conditions, ConditionBlocked) || changed
	}
	if !changed && applied == db.Status.Applied {
		return nil
	}
	db.Status.Applied = applied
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

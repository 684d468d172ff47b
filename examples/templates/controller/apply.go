package controller

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/merge"
)

// AppliedAnnotation is where [merge.Sync] remembers which fields the controller has set.
const AppliedAnnotation = "templates.example.com/applied"

// apply writes the StatefulSet if it is not as db asks. After an error the
// StatefulSet is as it was, so a bad edit does not disturb a running database.
func (c *Controller) apply(ctx context.Context, db *Database) error {
	spec, err := c.render(db)
	if err != nil {
		return err
	}
	desired := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{
			Name:            db.Name,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(db, db.GroupVersionKind())},
		},
		Spec: spec,
	}

	live, err := c.cachedStatefulSet(db)
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case !metav1.IsControlledBy(live, db):
		return refusal{"NameTaken", fmt.Errorf("StatefulSet %s belongs to someone else; delete it or rename the Database", db.Name)}
	case live.Annotations[AppliedAnnotation] == "":
		// Sync removes nothing from an object that it has not seen. This one is
		// from a version of the controller that owned the whole spec.
		live = live.DeepCopy()
		live.Spec = spec
	}

	next, changed, err := merge.Sync(live, desired, AppliedAnnotation)
	if err != nil {
		return refusal{"InvalidStatefulSet", err}
	}
	client := c.kube.AppsV1().StatefulSets(db.Namespace)
	if live == nil {
		_, err = client.Create(ctx, next, metav1.CreateOptions{})
	} else if changed {
		paths, _ := merge.SyncDiff(live, desired, AppliedAnnotation)
		klog.FromContext(ctx).Info("Updating the StatefulSet", "statefulSet", klog.KObj(live), "paths", paths)
		_, err = client.Update(ctx, next, metav1.UpdateOptions{})
	}
	if apierrors.IsInvalid(err) {
		return refusal{"InvalidStatefulSet", err}
	}
	return err
}

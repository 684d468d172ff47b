package controller

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/merge/children"
)

// AppliedAnnotation is where [children.Set] remembers which fields the controller has set.
const AppliedAnnotation = "templates.example.com/applied"

// apply writes the StatefulSet if it differs from what db asks for. An error leaves the
// StatefulSet unchanged, so a bad edit does not disturb a running database.
// owner is the informer's copy of db.
func (c *Controller) apply(ctx context.Context, db *Database, owner client.Object) error {
	spec, err := c.render(db)
	if err != nil {
		return err
	}
	desired := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: db.Namespace, Name: db.Name}, Spec: spec}
	if err = c.resetUnrecorded(ctx, db, desired); err == nil {
		_, err = c.children.Sync(ctx, owner, desired)
	}
	switch {
	case errors.Is(err, children.ErrNameTaken):
		return refusal{"NameTaken", err}
	case apierrors.IsInvalid(err):
		return refusal{"InvalidStatefulSet", err}
	}
	return err
}

// resetUnrecorded is for a StatefulSet from a version of the controller that assigned
// the whole spec. Sync removes nothing from an object that it has not seen, so a field
// that was dropped during the upgrade would stay. A new controller needs none of this.
func (c *Controller) resetUnrecorded(ctx context.Context, db *Database, desired *appsv1.StatefulSet) error {
	live := &appsv1.StatefulSet{}
	err := c.client.Get(ctx, client.ObjectKeyFromObject(desired), live)
	if err != nil || !metav1.IsControlledBy(live, db) || live.Annotations[AppliedAnnotation] != "" {
		return client.IgnoreNotFound(err)
	}
	next := live.DeepCopy()
	desired.Spec.DeepCopyInto(&next.Spec)
	return c.client.Patch(ctx, next, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}))
}

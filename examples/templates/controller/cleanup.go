package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/safereconcile/safereconcile/finalizer"
)

// The steps merge nothing, so a Database can be deleted even if its template
// or patch is missing or invalid.

// deleteStatefulSet waits until the StatefulSet and its pods are gone. Otherwise the
// StatefulSet would recreate the claims that the next step deletes.
func (c *Controller) deleteStatefulSet(ctx context.Context, db *unstructured.Unstructured) error {
	if slices.Contains(db.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return finalizer.NotYet("the garbage collector is orphaning the StatefulSet", time.Minute)
	}
	set, err := c.getStatefulSet(ctx, db)
	if err != nil || set == nil || !metav1.IsControlledBy(set, db) {
		return err
	}
	if set.DeletionTimestamp == nil {
		err := c.kube.AppsV1().StatefulSets(set.Namespace).Delete(ctx, set.Name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &set.UID, ResourceVersion: &set.ResourceVersion},
			PropagationPolicy: new(metav1.DeletePropagationForeground),
		})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return finalizer.NotYet("the StatefulSet is being deleted", time.Minute) // Its events enqueue the Database sooner.
}

// deleteClaims deletes the data, unless an orphaned StatefulSet still uses it.
func (c *Controller) deleteClaims(ctx context.Context, db *unstructured.Unstructured) error {
	if set, err := c.getStatefulSet(ctx, db); err != nil || set != nil {
		return err
	}
	client := c.kube.CoreV1().PersistentVolumeClaims(db.GetNamespace())
	ours := metav1.ListOptions{LabelSelector: UIDLabel + "=" + string(db.GetUID())}
	if err := client.DeleteCollection(ctx, metav1.DeleteOptions{}, ours); err != nil {
		return err
	}
	// A new Database of this name would otherwise find the old one's claims.
	left, err := client.List(ctx, ours)
	if err != nil || len(left.Items) == 0 {
		return err
	}
	return finalizer.NotYet(fmt.Sprintf("claim %s is being deleted", left.Items[0].Name), 2*time.Second)
}

// getStatefulSet returns the StatefulSet that was made for db, orphaned or
// not, or nil. It asks the API server, since the cache might not have seen it yet.
func (c *Controller) getStatefulSet(ctx context.Context, db *unstructured.Unstructured) (*appsv1.StatefulSet, error) {
	set, err := c.kube.AppsV1().StatefulSets(db.GetNamespace()).Get(ctx, db.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && set.Spec.Selector.MatchLabels[UIDLabel] != string(db.GetUID()) {
		return nil, nil
	}
	return set, err
}

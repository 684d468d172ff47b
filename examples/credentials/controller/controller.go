// Package controller shows on each PersistentVolumeClaim the status of its
// OpenStack volume, or the reason why it cannot be read.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

const (
	// VolumeAnnotation holds the ID of a claim's volume.
	VolumeAnnotation = "cinder.example.com/volume-id"
	// StatusAnnotation is what the controller writes.
	StatusAnnotation = "cinder.example.com/status"

	pollInterval = 5 * time.Second
)

// CacheOptions keep the manager to one namespace and one Secret, as rbac.yaml does.
func CacheOptions(secret types.NamespacedName) cache.Options {
	return cache.Options{
		DefaultNamespaces: map[string]cache.Config{secret.Namespace: {}},
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}: {Field: fields.OneTermEqualSelector("metadata.name", secret.Name)},
		},
	}
}

// Setup adds the controller and its readiness check to mgr. The Secret need not
// exist yet. Close the result once the manager has stopped.
func Setup(ctx context.Context, mgr ctrl.Manager, secret types.NamespacedName) (*Cloud, error) {
	informer, err := mgr.GetCache().GetInformer(ctx, &corev1.Secret{})
	if err != nil {
		return nil, err
	}
	cloud := NewCloud(secretsource.FromInformer(informer).Secret(secret.Namespace, secret.Name))
	if err := mgr.AddReadyzCheck("openstack", cloud.Check); err != nil {
		return nil, errors.Join(err, cloud.Close())
	}
	r := &reconciler{client: mgr.GetClient(), cloud: cloud}
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.PersistentVolumeClaim{}).Complete(r); err != nil {
		return nil, errors.Join(err, cloud.Close())
	}
	return cloud, nil
}

type reconciler struct {
	client client.Client
	cloud  *Cloud
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var claim corev1.PersistentVolumeClaim
	if err := r.client.Get(ctx, req.NamespacedName, &claim); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	id := claim.Annotations[VolumeAnnotation]
	if id == "" {
		return ctrl.Result{}, nil
	}

	requeueAfter := pollInterval
	status, err := VolumeStatus(ctx, r.cloud, id)
	if retryAfter := lazyinit.RetryAfter(err); retryAfter > 0 {
		// The guard's errors hold no credentials, so they can be shown. A call during a
		// long pause causes no login, and notices if the Secret has been corrected.
		status, requeueAfter = err.Error(), min(retryAfter, pollInterval)
	} else if err != nil {
		return ctrl.Result{}, fmt.Errorf("reading volume %q: %w", id, err)
	}

	if claim.Annotations[StatusAnnotation] != status {
		patch := client.MergeFrom(claim.DeepCopy())
		claim.Annotations[StatusAnnotation] = status
		if err := r.client.Patch(ctx, &claim, patch); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	return ctrl.Result{RequeueAfter: requeueAfter}, nil
}

// VolumeStatus asks the cloud, with a client that stays open through a rotation.
func VolumeStatus(ctx context.Context, cloud *Cloud, id string) (status string, err error) {
	err = cloud.Use(ctx, func(ctx context.Context, storage *gophercloud.ServiceClient) error {
		// gophercloud puts the ID into the URL as it is.
		switch volume, err := volumes.Get(ctx, storage, url.PathEscape(id)).Extract(); {
		case gophercloud.ResponseCodeIs(err, http.StatusNotFound):
			status = "no such volume"
		case err != nil:
			return err
		default:
			status = volume.Status
		}
		return nil
	})
	return status, err
}

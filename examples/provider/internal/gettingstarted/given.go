// Package gettingstarted is the controller that docs/getting-started.md ends with.
// This file has what that page takes as given: an SDK and a Deployment.
package gettingstarted

import (
	"context"
	"errors"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
)

// Cloud stands for an SDK's client.
type Cloud struct{ readOnly bool }

// storage has the UID of each Bucket that has a bucket in the cloud.
var storage sync.Map

var errUnauthorized = errors.New("unauthorized")

// IsUnauthorized reports whether the cloud has refused the token.
func IsUnauthorized(err error) bool { return errors.Is(err, errUnauthorized) }

// Login accepts any token but "revoked". The token "read-only" may not delete.
func Login(_ context.Context, token string) (*Cloud, error) {
	if token == "revoked" {
		return nil, errUnauthorized
	}
	return &Cloud{readOnly: token == "read-only"}, nil
}

// EnsureBucket succeeds if the bucket exists.
func (c *Cloud) EnsureBucket(_ context.Context, uid types.UID) error {
	storage.Store(uid, true)
	return nil
}

// DeleteBucket succeeds if the bucket is gone.
func (c *Cloud) DeleteBucket(_ context.Context, uid types.UID) error {
	if c.readOnly {
		return errors.New("access denied")
	}
	storage.Delete(uid)
	return nil
}

func gatewayFor(bucket *v1.Bucket) *appsv1.Deployment {
	labels := map[string]string{"bucket": bucket.Name}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: bucket.Namespace, Name: bucket.Name,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(bucket, v1.GroupVersion.WithKind("Bucket"))},
		},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "gateway", Image: "registry.example.com/gateway:1"}}},
			},
		},
	}
}

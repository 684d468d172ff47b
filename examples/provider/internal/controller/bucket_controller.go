// Package controller reconciles Buckets.
package controller

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/examples/provider/internal/cloud"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
	"github.com/safereconcile/safereconcile/merge"
)

// +kubebuilder:rbac:groups=provider.example.com,resources=buckets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=provider.example.com,resources=buckets/status;buckets/finalizers,verbs=update;patch
// +kubebuilder:rbac:groups="",resources=secrets;configmaps,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;update

// BucketReconciler keeps each Bucket's storage and gateway as its spec asks.
type BucketReconciler struct {
	client.Client
	clouds  *lazyinit.Pool[connection, *cloud.Client]
	secrets *finalizer.Hold[*v1.Bucket, *corev1.Secret]
	cas     *finalizer.Hold[*v1.Bucket, *corev1.ConfigMap]
}

// SetupWithManager adds the controller to mgr.
func (r *BucketReconciler) SetupWithManager(mgr ctrl.Manager) error {
	core, err := corev1client.NewForConfig(mgr.GetConfig())
	if err != nil {
		return err
	}
	r.clouds = lazyinit.NewPool(func(c connection) lazyinit.Source {
		return lazyinit.Join(map[string]lazyinit.Source{
			"auth": secretsource.Watch(core.Secrets, c.namespace, c.secret).NotSecret("username"),
			"tls":  secretsource.WatchConfigMap(core.ConfigMaps, c.namespace, c.ca),
		})
	}, login, lazyinit.WithInvalidateOn(func(err error) bool { return errors.Is(err, cloud.ErrUnauthorized) }))

	buckets := ctrlruntime.Store(mgr, &v1.Bucket{})
	r.secrets = finalizer.NewHold("provider.example.com/credentials", buckets, ctrlruntime.Store(mgr, &corev1.Secret{}), (*v1.Bucket).Secrets)
	r.cas = finalizer.NewHold("provider.example.com/ca", buckets, ctrlruntime.Store(mgr, &corev1.ConfigMap{}), (*v1.Bucket).ConfigMaps)
	fin, err := finalizer.New("provider.example.com/cleanup", buckets, r.secrets.Acquire(), r.cas.Acquire(),
		finalizer.StepIf("delete-bucket", func(b *v1.Bucket) bool { return b.Spec.DeletionPolicy != v1.Retain }, r.deleteBucket))
	if err != nil {
		return err
	}
	builder := ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}).Owns(&appsv1.Deployment{}).
		WatchesRawSource(ctrlsource.For(mgr, &v1.Bucket{}, r.clouds))
	return ctrlruntime.Complete(builder, fin, r.provision, ctrlruntime.WithCondition("Blocked"))
}

// Buckets with equal connections share one login.
type connection struct{ namespace, secret, ca, endpoint string }

func connectionOf(b *v1.Bucket) connection {
	return connection{b.Namespace, b.Spec.SecretRef.Name, b.Spec.CARef.Name, b.Spec.Endpoint}
}

func login(ctx context.Context, c connection, creds lazyinit.Credentials) (*cloud.Client, error) {
	username, usernameErr := creds.Text("auth/username")
	password, passwordErr := creds.Text("auth/password")
	ca, caErr := creds.Text("tls/ca.crt")
	if err := errors.Join(usernameErr, passwordErr, caErr); err != nil {
		return nil, err
	}
	api, err := cloud.Login(ctx, c.endpoint, ca, username, password)
	if errors.Is(err, cloud.ErrUnauthorized) {
		return nil, lazyinit.Reject(err) // Trying again soon could lock the account.
	} else if err != nil {
		return nil, err
	}
	renew := api.Expires.Add(-time.Until(api.Expires) / 5)
	return api, errors.Join(lazyinit.OnClose(ctx, api.Close), lazyinit.RenewAt(ctx, renew, api.Expires))
}

func (r *BucketReconciler) provision(ctx context.Context, b *v1.Bucket) (ctrl.Result, error) {
	err := r.clouds.Use(ctx, b, connectionOf(b), func(ctx context.Context, api *cloud.Client) error { return api.EnsureBucket(ctx, b.StorageName()) })
	if err == nil {
		err = r.syncGateway(ctx, b)
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: lazyinit.ConditionReason(err), ObservedGeneration: b.Generation}
	if err != nil {
		ready.Status, ready.Message = metav1.ConditionFalse, err.Error()
	}
	if meta.SetStatusCondition(&b.Status.Conditions, ready) {
		if err := r.Status().Update(ctx, b); err != nil {
			return ctrl.Result{}, err
		}
	}
	if delay := lazyinit.RetryAfter(err); delay > 0 {
		return ctrl.Result{RequeueAfter: delay}, nil // Not finished, so the Secret used before stays held.
	}
	return ctrl.Result{}, err
}

func (r *BucketReconciler) syncGateway(ctx context.Context, b *v1.Bucket) error {
	desired, err := renderGateway(b)
	if err != nil {
		return err
	}
	live := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: desired.Namespace, Name: desired.Name}}
	_, err = ctrl.CreateOrUpdate(ctx, r.Client, live, func() error {
		if live.UID != "" && !metav1.IsControlledBy(live, b) {
			return errors.New("the Deployment " + live.Name + " is not this Bucket's: delete it, or use another name")
		}
		next, _, err := merge.Sync(live, desired, "provider.example.com/applied")
		if err == nil {
			*live = *next
		}
		return err
	})
	return err
}

func (r *BucketReconciler) deleteBucket(ctx context.Context, b *v1.Bucket) error {
	c, secrets, cas := connectionOf(b), r.secrets.Held(b), r.cas.Held(b)
	held := len(secrets) > 0 && len(cas) > 0
	if held { // The spec may by now name a Secret that never existed.
		c.secret, c.ca = secrets[len(secrets)-1].Name, cas[len(cas)-1].Name
	}
	err := r.clouds.Use(ctx, b, c, func(ctx context.Context, api *cloud.Client) error { return api.DeleteBucket(ctx, b.StorageName()) })
	if !held && errors.Is(err, lazyinit.ErrNoCredentials) {
		return nil // It never had credentials, so it has no storage.
	}
	if delay := lazyinit.RetryAfter(err); delay > 0 {
		return finalizer.NotYet(err.Error(), delay)
	}
	return err
}

package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/safe"
)

const (
	// CredentialsLabel, set to "true", offers a Secret to Buckets.
	CredentialsLabel = "storage.example.com/credentials"
	// OrphanAnnotation, set to "true", lets a Bucket go and leaves its data.
	OrphanAnnotation = "storage.example.com/orphan"

	secretFinalizer = "storage.example.com/in-use"
	bucketFinalizer = "storage.example.com/delete-bucket"
	admittedUnder   = "storage.example.com/secret"
)

// Storage is the cloud. Both calls must be idempotent.
type Storage interface {
	Ensure(ctx context.Context, token string, bucket types.UID) error
	Delete(ctx context.Context, token string, bucket types.UID) error
}

// Secrets are watched by metadata only, so that none of their data is cached.
type secretMeta = metav1.PartialObjectMetadata

func blankSecret() *secretMeta {
	return &secretMeta{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
}

type reconciler struct {
	client  client.Client
	live    client.Reader
	storage Storage
	secrets *finalizer.Finalizer[*secretMeta]
	buckets *finalizer.Finalizer[*Bucket]
}

// Setup adds the Secret and Bucket controllers to mgr, whose scheme must
// include the core kinds and [AddToScheme].
func Setup(mgr ctrl.Manager, storage Storage) error {
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), storage: storage}
	secretList := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}}
	secrets := ctrlruntime.ManagerStore(mgr, client.RawPatch, blankSecret(), secretList)
	buckets := ctrlruntime.ManagerStore(mgr, client.RawPatch, &Bucket{}, &BucketList{})

	// The Secret is the parent. Block, since deleting a Secret must not delete data.
	uses := finalizer.Relate(secrets, buckets, finalizer.Link[*Bucket]{
		Annotation:      admittedUnder,
		ParentFinalizer: secretFinalizer,
		ParentName:      func(b *Bucket) string { return b.Spec.SecretName },
		Policy:          finalizer.Block,
		Optional:        true,
	})
	recorder := mgr.GetEventRecorder("buckets")
	var secretErr, bucketErr error
	r.secrets, secretErr = finalizer.New(secretFinalizer, secrets,
		uses.WaitForChildren(),
		finalizer.WithObserver(countAndRecord[*secretMeta](recorder)))
	r.buckets, bucketErr = finalizer.New(bucketFinalizer, buckets,
		uses.Admit(),
		finalizer.Step("delete-bucket", r.deleteBucket),
		finalizer.WithSkip(func(b *Bucket) bool { return b.Annotations[OrphanAnnotation] == "true" }),
		finalizer.WithObserver(countAndRecord[*Bucket](recorder)),
		finalizer.WithObserver(r.showBlocked))
	if err := errors.Join(secretErr, bucketErr); err != nil {
		return err
	}

	if err := ctrl.NewControllerManagedBy(mgr).For(blankSecret()).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &Bucket{}, uses.Handler)).
		Complete(safe.Reconciler(reconcile.Func(r.reconcileSecret), safe.WithObserver(countPanic))); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).For(&Bucket{}).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &Bucket{}, r.buckets.Handler)).
		Complete(safe.Reconciler(reconcile.Func(r.reconcileBucket), safe.WithObserver(countPanic)))
}

func (r *reconciler) reconcileSecret(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	secret := blankSecret()
	if err := r.client.Get(ctx, req.NamespacedName, secret); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	// A Secret that has lost its label still has to be let go one day.
	if secret.Labels[CredentialsLabel] != "true" && !controllerutil.ContainsFinalizer(secret, secretFinalizer) {
		return ctrl.Result{}, nil
	}
	_, res, err := r.secrets.Reconcile(ctx, secret)
	return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
}

func (r *reconciler) reconcileBucket(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	bucket := &Bucket{}
	if err := r.client.Get(ctx, req.NamespacedName, bucket); apierrors.IsNotFound(err) {
		res, err := r.buckets.ReconcileGone(ctx, req.NamespacedName)
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	} else if err != nil {
		return ctrl.Result{}, err
	}
	bucket, res, err := r.buckets.Reconcile(ctx, bucket)
	if err != nil || !res.Proceed {
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	}
	if err := r.setCondition(ctx, bucket, res.Condition(conditionBlocked)); err != nil {
		return ctrl.Result{}, err
	}
	token, err := r.token(ctx, bucket)
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, r.storage.Ensure(ctx, token, bucket.UID)
}

func (r *reconciler) deleteBucket(ctx context.Context, bucket *Bucket) error {
	token, err := r.token(ctx, bucket)
	switch {
	case err == nil:
		return r.storage.Delete(ctx, token, bucket.UID)
	case !apierrors.IsNotFound(err):
		return err
	case bucket.Annotations[admittedUnder] == "":
		return nil // It never had a Secret, so nothing was created.
	}
	return finalizer.NotYet(fmt.Sprintf("Secret %s was removed by force: restore it, or set the annotation %s=true to leave the data behind",
		bucket.Spec.SecretName, OrphanAnnotation), 10*time.Second)
}

func (r *reconciler) token(ctx context.Context, bucket *Bucket) (string, error) {
	var secret corev1.Secret
	err := r.live.Get(ctx, types.NamespacedName{Namespace: bucket.Namespace, Name: bucket.Spec.SecretName}, &secret)
	return string(secret.Data["token"]), err
}

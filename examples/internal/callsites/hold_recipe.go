package callsites

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
	"github.com/safereconcile/safereconcile/safe"
)

// HoldingReconciler is the recipe for a hold in a controller with its own Reconcile.
type HoldingReconciler struct {
	client.Client
	SecretsOf          func(*corev1.Service) []types.NamespacedName
	Provision, Cleanup func(context.Context, *corev1.Service) error

	fin     *finalizer.Finalizer[*corev1.Service]
	secrets *finalizer.Hold[*corev1.Service, *corev1.Secret]
}

const secretPrefix = "secret/" // No object's name has a slash.

// SetupWithManager adds the controller to mgr.
func (r *HoldingReconciler) SetupWithManager(mgr ctrl.Manager) (err error) {
	services := ctrlruntime.Store(mgr, &corev1.Service{})
	r.secrets = finalizer.NewHold("example.com/used-by-services", services, ctrlruntime.Store(mgr, &corev1.Secret{}), r.SecretsOf)
	r.fin, err = finalizer.New("example.com/cleanup", services, r.secrets.Acquire(), finalizer.Step("clean-up", r.Cleanup))
	if err != nil {
		return err
	}
	handlers := func(enqueue func(types.NamespacedName)) (users, used cache.ResourceEventHandlerFuncs) {
		return r.secrets.Handlers(enqueue, func(key types.NamespacedName) {
			enqueue(types.NamespacedName{Namespace: key.Namespace, Name: secretPrefix + key.Name})
		})
	}
	onService := func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		users, _ := handlers(enqueue)
		return users
	}
	onSecret := func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		_, used := handlers(enqueue)
		return used
	}
	secret := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.Service{}).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &corev1.Service{}, r.fin.Handler, onService)).
		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), secret, onSecret)).
		Complete(safe.Reconciler(r))
}

// Reconcile looks after a Service, or after a Secret that Services hold.
func (r *HoldingReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if name, isSecret := strings.CutPrefix(req.Name, secretPrefix); isSecret {
		res, err := r.secrets.Reconcile(ctx, types.NamespacedName{Namespace: req.Namespace, Name: name})
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	}
	service := &corev1.Service{}
	if err := r.Get(ctx, req.NamespacedName, service); apierrors.IsNotFound(err) {
		res, err := r.fin.ReconcileGone(ctx, req.NamespacedName)
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	} else if err != nil {
		return ctrl.Result{}, err
	}
	service, res, err := r.fin.Reconcile(ctx, service)
	if err != nil || !res.Proceed {
		return ctrl.Result{RequeueAfter: res.RequeueAfter}, err
	}
	if err := r.Provision(ctx, service.DeepCopy()); err != nil {
		return ctrl.Result{}, err
	}
	_, err = r.fin.Provisioned(ctx, service) // This gives up the Secrets that it used before.
	return ctrl.Result{}, err
}

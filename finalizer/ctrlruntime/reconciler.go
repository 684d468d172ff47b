package ctrlruntime

import (
	"context"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/safe"
)

// reconciler is the Reconcile that users of Complete do not write.
type reconciler[T client.Object] struct {
	settings
	kind        *kind
	fin         *finalizer.Finalizer[T]
	provision   func(context.Context, T) (reconcile.Result, error)
	provisioned []func(context.Context, T) error
	sides       []side
	tracker     *tracker
}

// afterConflict is when to try again with an object that was out of date. The
// newer one brings an event, but a predicate may drop it.
const afterConflict = 100 * time.Millisecond

func (r *reconciler[T]) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	return safe.Call(ctx, func(ctx context.Context) (reconcile.Result, error) {
		for _, side := range r.sides {
			if key, ok := side.keyOf(req); ok {
				return side.reconcile(ctx, key)
			}
		}
		state := r.tracker.begin(req.NamespacedName)
		defer r.tracker.end(req.NamespacedName, state)
		obj, err := r.get(ctx, req.NamespacedName, state.version)
		switch {
		case apierrors.IsNotFound(err):
			return r.reconcileGone(ctx, req.NamespacedName, state)
		case err != nil:
			return reconcile.Result{}, err
		}
		return r.reconcile(ctx, obj, state)
	}, safe.WithKey(req.Namespace, req.Name))
}

// get reads from the cache, unless that lags behind a version already seen. With
// an older object, provision would miss its own status and create things twice.
func (r *reconciler[T]) get(ctx context.Context, key types.NamespacedName, seen uint64) (T, error) {
	var cached client.Reader = r.kind.cluster.GetClient()
	if _, ok := r.kind.blank.(runtime.Unstructured); ok {
		cached = r.kind.cluster.GetCache() // The client would ask the server, though the kind is watched.
	}
	obj := objects.Copy(r.kind.blank)
	err := cached.Get(ctx, key, obj)
	if err == nil && version(obj) < seen && obj.GetDeletionTimestamp() == nil {
		obj = objects.Copy(r.kind.blank)
		err = r.kind.cluster.GetAPIReader().Get(ctx, key, obj)
	}
	return obj.(T), err
}

// version is zero where resource versions are not numbers, and nothing then lags.
func version(obj client.Object) uint64 {
	n, _ := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	return n
}

func (r *reconciler[T]) reconcileGone(ctx context.Context, key types.NamespacedName, state *tracked) (reconcile.Result, error) {
	res, err := r.fin.ReconcileGone(ctx, key)
	r.tracker.show(ctx, r.kind.named(key), state, res)
	state.forget = !res.Stuck()
	return requeue(res.RequeueAfter, err)
}

func (r *reconciler[T]) reconcile(ctx context.Context, cached T, state *tracked) (reconcile.Result, error) {
	obj, res, err := r.fin.Reconcile(ctx, cached)
	if !res.Stuck() && !res.Proceed && (res.RequeueAfter > 0 || err != nil) {
		return requeue(res.RequeueAfter, err) // A pause to share a list says nothing new.
	}
	r.tracker.show(ctx, obj, state, res)
	if state.version == 0 { // An earlier process may have left a condition on an object of ours.
		state.hasCondition = res.Proceed || slices.Contains(cached.GetFinalizers(), r.tracker.finalizer)
	}
	obj, saveErr := r.saveCondition(ctx, obj, state, res)
	state.version = version(obj)

	next := reconcile.Result{RequeueAfter: res.RequeueAfter}
	switch {
	case err == nil && apierrors.IsConflict(saveErr):
		return requeue(afterConflict, nil)
	case res.Proceed:
		next, err = r.runProvision(ctx, obj, state)
	}
	switch {
	case saveErr != nil && err == nil:
		return requeue(0, saveErr)
	case saveErr != nil && !apierrors.IsConflict(saveErr):
		// Joined with a terminal error it would not be retried either, and err must keep its meaning.
		log.FromContext(ctx).Error(saveErr, "Cannot save the condition")
	}
	return next, err
}

func (r *reconciler[T]) runProvision(ctx context.Context, obj T, state *tracked) (reconcile.Result, error) {
	given := objects.Copy(obj)
	// Clients decode a write's reply into their argument, also before an error or a panic.
	defer func() {
		if given.GetUID() == obj.GetUID() {
			state.version = max(state.version, version(given))
		}
	}()
	next, err := r.provision(ctx, given)
	if err != nil || next.RequeueAfter > 0 || next.Requeue { // Newer Results also have a Priority.
		return next, err
	}
	for _, provisioned := range r.provisioned {
		if err := provisioned(ctx, obj); err != nil {
			return requeue(0, err)
		}
	}
	next.RequeueAfter = r.resync
	return next, nil
}

func requeue(after time.Duration, err error) (reconcile.Result, error) {
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: after}, nil
}

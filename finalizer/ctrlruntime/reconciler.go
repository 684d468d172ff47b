package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/safe"
)

// Reconciler returns what [Complete] runs, for a unit test or a builder of your own.
// It needs no manager: make fin's stores with [FromClient], from a fake client or
// from envtest's. One call of Reconcile takes an object as far as it can go, with
// its holds and its condition.
//
// It watches nothing, so an object that waits for another asks to be requeued. A held
// object is released in the reconcile in which its last user stops using it.
//
// In production, prefer Complete. Only Complete releases a hold that a crash left behind,
// notices an object that was deleted in spite of its finalizer, makes a held object's
// steps wait for its users, and checks controllers against each other.
func Reconciler[T client.Object](fin *finalizer.Finalizer[T],
	provision func(context.Context, T) (reconcile.Result, error), opts ...Option,
) (reconcile.Reconciler, error) {
	r, err := newReconciler(fin, provision, opts)
	if err != nil {
		return nil, fmt.Errorf("finalizer: Reconciler: %w", err)
	}
	return r, nil
}

type reconciler[T client.Object] struct {
	controller
	settings
	fin       *finalizer.Finalizer[T]
	wiring    *wiring.Finalizer[T]
	provision func(context.Context, T) (reconcile.Result, error)
	tracker   *tracker
	waits     *waits
	watched   bool // Complete has added the Finalizer's handlers.
}

func newReconciler[T client.Object](fin *finalizer.Finalizer[T], provision func(context.Context, T) (reconcile.Result, error), opts []Option) (*reconciler[T], error) {
	switch {
	case fin == nil:
		return nil, errors.New("fin is nil")
	case provision == nil:
		return nil, errors.New("provision is nil")
	case wiring.Of[T](fin) == nil:
		return nil, errors.New("fin was not made by finalizer.New")
	}
	w := wiring.Of[T](fin)
	own, ours := w.Origin.(*kind)
	r := &reconciler[T]{
		controller: controller{kind: own, names: w.Names, hasScope: w.HasScope, parents: w.Parents, children: w.Children},
		fin:        fin, wiring: w, provision: provision,
		tracker: &tracker{finalizer: w.Names[0], objects: map[types.NamespacedName]*tracked{}},
		waits:   newWaits(w.Names[0]),
	}
	for _, h := range w.Holds {
		used, ok := h.Origin.(*kind)
		ours = ours && ok
		r.holds = append(r.holds, hold{h, used, own})
	}
	if !ours {
		return nil, errors.New("each store of fin, and of its holds, must be made by ctrlruntime.Store")
	}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&r.settings)
		}
	}
	return r, cmp.Or(r.misuse, r.checkCondition(), registerGauge())
}

func (r *reconciler[T]) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	return safe.Call(ctx, func(ctx context.Context) (reconcile.Result, error) {
		if strings.Contains(req.Name, "/") {
			return requeue(r.reconcileUsed(ctx, req.NamespacedName))
		}
		return r.reconcileOwn(ctx, req.NamespacedName)
	}, safe.WithKey(req.Namespace, req.Name))
}

func (r *reconciler[T]) reconcileOwn(ctx context.Context, key types.NamespacedName) (next reconcile.Result, err error) {
	var reader client.Reader = r.kind.client
	if _, ok := r.kind.blank.(runtime.Unstructured); ok && r.watched {
		reader = r.kind.cluster.GetCache() // The client would ask the server, though the kind is watched.
	}
	cached, err := get[T](ctx, r.kind, reader, key)
	if client.IgnoreNotFound(err) != nil {
		return next, err
	}
	state, lag := r.tracker.noteVersion(key, cached.GetResourceVersion())
	newest := cached
	switch {
	case lag > 0:
		return requeue(lag, nil)
	case err != nil:
		res, goneErr := r.fin.ReconcileGone(ctx, key)
		r.waits.show(ctx, r.kind, key, "", res)
		next, err = requeue(res.RequeueAfter, goneErr)
	default:
		state.cachedVersion = cached.GetResourceVersion()
		newest, next, err = r.reconcile(ctx, cached, state)
	}
	if !r.watched {
		releaseErr := r.releaseUnwatched(ctx, state, cached, newest, &next)
		next, err = alsoFailed(ctx, next, err, releaseErr)
	}
	r.tracker.noteVersion(key, newest.GetResourceVersion()) // The reconcile's own writes are no pause.
	return next, err
}

// reconcile also returns the newest copy that it has seen.
func (r *reconciler[T]) reconcile(ctx context.Context, cached T, state *tracked) (T, reconcile.Result, error) {
	// A step or provision may take long, so the condition is brought up to date before
	// them too. If one of these two saves fails, the save at the end reports it.
	if r.isReadiness() && cached.GetDeletionTimestamp() != nil && !state.savedNotReady() {
		_, _ = r.saveCondition(ctx, cached, state, outcome{stage: beforeSteps})
	}
	obj, res, err := r.fin.Reconcile(ctx, cached)
	if res.Proceed && !r.isReadiness() {
		if saved, _ := r.saveCondition(ctx, obj, state, outcome{stage: beforeProvision}); saved.GetResourceVersion() != obj.GetResourceVersion() {
			obj, res, err = r.fin.Reconcile(ctx, saved) // The reply may show an edit.
		}
	}
	next, err := requeue(res.RequeueAfter, err)
	if !res.Stuck() && !res.Proceed && (res.RequeueAfter > 0 || err != nil) {
		return obj, next, err // The object only waits its turn for a shared list.
	}

	result := outcome{reason: res.Reason, message: res.Message, steady: res.Step == "" && err == nil}
	if res.Proceed {
		// The object may be deleted while provision runs. The Finalizer's writes must not look like a pause then.
		r.tracker.noteVersion(objects.Key(obj), obj.GetResourceVersion())
		obj, next, result, err = r.runProvision(ctx, obj)
		if res = (finalizer.Result{}); result.shown {
			res.Reason, res.Message = result.reason, result.message
		}
	}
	if res.Reason == finalizer.InUse {
		res = finalizer.Result{} // The hold shows this wait already.
	}
	r.waits.show(ctx, r.kind, objects.Key(obj), obj.GetUID(), res)
	obj, saveErr := r.saveCondition(ctx, obj, state, result)
	next, err = alsoFailed(ctx, next, err, saveErr)
	return obj, next, err
}

func requeue(after time.Duration, err error) (reconcile.Result, error) {
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: after}, nil
}

// alsoFailed adds a second error to the outcome of a reconcile. It does not join the
// two, because controller-runtime would retry neither if the first is terminal.
func alsoFailed(ctx context.Context, next reconcile.Result, err, second error) (reconcile.Result, error) {
	switch {
	case second != nil && err == nil:
		return requeue(0, second)
	case second != nil:
		log.FromContext(ctx).Error(second, "The reconcile had a second error")
	}
	return next, err
}

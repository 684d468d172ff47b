package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
// object is released in the reconcile in which its last user gives it up.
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
	settings
	fin       *finalizer.Finalizer[T]
	wiring    *wiring.Finalizer[T]
	provision func(context.Context, T) (reconcile.Result, error)
	kind      *kind
	holds     []hold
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
	r := &reconciler[T]{fin: fin, wiring: wiring.Of[T](fin), provision: provision}
	r.tracker = &tracker{finalizer: r.wiring.Names[0], objects: map[types.NamespacedName]*tracked{}}
	r.kind, _ = r.wiring.Origin.(*kind)
	ours := r.kind != nil
	for _, h := range r.wiring.Holds {
		used, ok := h.Origin.(*kind)
		r.holds, ours = append(r.holds, hold{Hold: h, kind: used, users: r.kind}), ours && ok
	}
	if !ours {
		return nil, errors.New("each store of fin, and of its holds, must be made by ctrlruntime.Store")
	}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&r.settings)
		}
	}
	var err error
	r.waits, err = newWaits(r.wiring.Names[0])
	return r, cmp.Or(r.misuse, r.checkCondition(), err)
}

func (r *reconciler[T]) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	return safe.Call(ctx, func(ctx context.Context) (reconcile.Result, error) {
		if h, key, isUsed := r.usedObject(req.NamespacedName); isUsed {
			return requeue(r.reconcileUsed(ctx, h, key))
		}
		return r.reconcileOwn(ctx, req.NamespacedName)
	}, safe.WithKey(req.Namespace, req.Name))
}

func (r *reconciler[T]) reconcileOwn(ctx context.Context, key types.NamespacedName) (next reconcile.Result, err error) {
	var reader client.Reader = r.kind.client
	if _, ok := r.kind.blank.(runtime.Unstructured); ok && r.watched {
		reader = r.kind.cluster.GetCache() // The client would ask the server, though the kind is watched.
	}
	obj, err := r.get(ctx, reader, key)
	gone := apierrors.IsNotFound(err)
	if err != nil && !gone {
		return next, err
	}
	state, lag := r.tracker.noteVersion(key, obj.GetResourceVersion())
	if lag > 0 {
		return requeue(lag, nil)
	}

	r.noteUses(state, obj)
	var res finalizer.Result
	if gone {
		res, err = r.fin.ReconcileGone(ctx, key)
		r.waits.show(ctx, r.kind, key, "", res)
		next, err = requeue(res.RequeueAfter, err)
	} else {
		obj, next, err = r.reconcile(ctx, obj, state)
		r.tracker.noteVersion(key, obj.GetResourceVersion()) // No predicate has hidden the reconcile's own writes from it.
	}
	releaseErr := r.releaseUnwatched(ctx, state, obj, &next)
	if gone && !res.Stuck() && len(state.uses) == 0 {
		r.tracker.forget(key)
	}
	return alsoFailed(ctx, next, err, releaseErr)
}

// reconcile also returns the newest copy that it has seen.
func (r *reconciler[T]) reconcile(ctx context.Context, cached T, state *tracked) (T, reconcile.Result, error) {
	// A step or provision may take long, so the condition is brought up to date before
	// them too. If one of these two saves fails, the last one reports it.
	if r.isReadiness() && cached.GetDeletionTimestamp() != nil && !state.savedNotReady() {
		_, _ = r.saveCondition(ctx, cached, cached, state, outcome{stage: beforeSteps})
	}
	obj, res, err := r.fin.Reconcile(ctx, cached)
	if res.Proceed && !r.isReadiness() {
		if saved, _ := r.saveCondition(ctx, cached, obj, state, outcome{stage: beforeProvision}); saved.GetResourceVersion() != obj.GetResourceVersion() {
			obj, res, err = r.fin.Reconcile(ctx, saved) // The reply may show an edit.
		}
	}
	next, err := requeue(res.RequeueAfter, err)
	if !res.Stuck() && !res.Proceed && (res.RequeueAfter > 0 || err != nil) {
		return obj, next, err // The object only waits its turn for a shared list.
	}

	result := outcome{reason: res.Reason, message: res.Message, steady: res.Step == "" && err == nil}
	if res.Proceed {
		r.noteUses(state, obj)
		obj, next, result, err = r.runProvision(ctx, obj)
		if res = (finalizer.Result{}); result.shown {
			res.Reason, res.Message = result.reason, result.message
		}
	}
	if res.Reason == finalizer.InUse {
		res = finalizer.Result{} // The hold shows this wait already.
	}
	r.waits.show(ctx, r.kind, objects.Key(obj), obj.GetUID(), res)
	obj, saveErr := r.saveCondition(ctx, cached, obj, state, result)
	next, err = alsoFailed(ctx, next, err, saveErr)
	return obj, next, err
}

func (r *reconciler[T]) get(ctx context.Context, from client.Reader, key types.NamespacedName) (T, error) {
	obj := objects.Copy(r.kind.blank).(T)
	return obj, from.Get(ctx, key, obj)
}

func requeue(after time.Duration, err error) (reconcile.Result, error) {
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: after}, nil
}

// alsoFailed adds a second error to the outcome of a reconcile. It does not join the
// two: beside a terminal error, the second would not be retried either.
func alsoFailed(ctx context.Context, next reconcile.Result, err, second error) (reconcile.Result, error) {
	switch {
	case second != nil && err == nil:
		return requeue(0, second)
	case second != nil:
		log.FromContext(ctx).Error(second, "The reconcile met a second error")
	}
	return next, err
}

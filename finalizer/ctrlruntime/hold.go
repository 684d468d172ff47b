package ctrlruntime

import (
	"context"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
)

// A hold puts its used objects on the queue of their users' controller. They then
// share that controller's leader election, workers and backoff.
type hold struct {
	wiring.Hold
	kind, users *kind
}

// request returns the key under which a used object is queued. No object's name has a slash.
func (h hold) request(key types.NamespacedName) types.NamespacedName {
	key.Name = h.Name + "/" + h.kind.Kind() + "/" + key.Name
	return key
}

func (h hold) onSharedQueue(handler func(enqueueUser, enqueueUsed wiring.Enqueue) cache.ResourceEventHandlerFuncs, users *tracker) wiring.Handler {
	return func(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
		return handler(users.unlessPaused(enqueue), func(key types.NamespacedName) { enqueue(h.request(key)) })
	}
}

// reconcileUsed is for a key that hold.request made.
func (r *reconciler[T]) reconcileUsed(ctx context.Context, req types.NamespacedName) (time.Duration, error) {
	key := types.NamespacedName{Namespace: req.Namespace, Name: path.Base(req.Name)}
	at := slices.IndexFunc(r.holds, func(h hold) bool { return h.request(key) == req })
	if at < 0 {
		return 0, nil
	}
	outcome, err := r.holds[at].Reconcile(ctx, key)
	if r.watched && (outcome.Reason != "" || err == nil) { // Without a watch, nothing would end the wait.
		r.waits.show(ctx, r.holds[at].kind, key, outcome.UID, finalizer.Result{Reason: finalizer.Reason(outcome.Reason), Message: outcome.Message})
	}
	return outcome.RequeueAfter, err
}

// formerReference names one object that obj holds and no longer refers to, if there is any.
func (r *reconciler[T]) formerReference(obj T) string {
	for _, h := range r.holds {
		if _, former := h.Uses(obj); len(former) > 0 {
			return h.kind.Kind() + " " + former[0].Name
		}
	}
	return ""
}

// usesOf returns the requests for all that obj refers to or holds.
func (r *reconciler[T]) usesOf(obj T) sets.Set[types.NamespacedName] {
	requests := sets.New[types.NamespacedName]()
	for _, h := range r.holds {
		for _, key := range slices.Concat(h.Uses(obj)) {
			requests.Insert(h.request(key))
		}
	}
	return requests
}

// releaseUnwatched reconciles the objects that a user no longer holds, which no watch
// would enqueue. before and after are the user at the start and the end of a reconcile.
func (r *reconciler[T]) releaseUnwatched(ctx context.Context, state *tracked, before, after T, next *reconcile.Result) error {
	kept := r.usesOf(after)
	state.uses = state.uses.Union(r.usesOf(before)).Union(kept)
	for req := range state.uses.Difference(kept) {
		switch delay, err := r.reconcileUsed(ctx, req); {
		case err != nil:
			return err
		case delay == 0 || delay >= usersPoll: // It is released, or its last other user will release it.
			state.uses.Delete(req)
		case next.RequeueAfter == 0 || delay < next.RequeueAfter:
			next.RequeueAfter = delay
		}
	}
	return nil
}

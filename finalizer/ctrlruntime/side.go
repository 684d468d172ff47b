package ctrlruntime

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
)

// A side reconciles the objects that a hold keeps. It shares its users' queue,
// and so their controller's leader election, workers and backoff.
type side struct {
	seam.Side
	kind    *kind
	tracker *tracker
	// prefix marks the side's requests. No object's name holds a slash.
	prefix string
}

func newSide(need seam.Side) (side, error) {
	k, err := kindOf(need.Origin)
	if err != nil {
		return side{}, err
	}
	tracker, err := newTracker(k, need.Name)
	return side{Side: need, kind: k, tracker: tracker, prefix: need.Name + "/" + k.Kind() + "/"}, err
}

func (s side) watches(users *kind, known *tracker) []seam.Watch {
	both := func(handler func(enqueueUser, enqueueUsed func(types.NamespacedName)) cache.ResourceEventHandlerFuncs) handlerFunc {
		return func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
			return handler(known.ifKnown(enqueue), func(key types.NamespacedName) {
				enqueue(types.NamespacedName{Namespace: key.Namespace, Name: s.prefix + key.Name})
			})
		}
	}
	return []seam.Watch{
		{Origin: s.kind, MetadataOnly: true, Handler: both(s.UsedHandler)},
		{Origin: users, Handler: both(s.UserHandler)},
	}
}

func (s side) keyOf(req reconcile.Request) (types.NamespacedName, bool) {
	name, ok := strings.CutPrefix(req.Name, s.prefix)
	return types.NamespacedName{Namespace: req.Namespace, Name: name}, ok
}

func (s side) reconcile(ctx context.Context, key types.NamespacedName) (reconcile.Result, error) {
	state := s.tracker.begin(key)
	defer s.tracker.end(key, state)
	outcome, err := s.Reconcile(ctx, key)
	if outcome.Reason != "" || err == nil {
		obj := s.kind.named(key)
		obj.SetUID(outcome.UID)
		s.tracker.show(ctx, obj, state, finalizer.Result{Reason: finalizer.Reason(outcome.Reason), Message: outcome.Message})
	}
	state.forget = state.wait.reason == ""
	return requeue(outcome.RequeueAfter, err)
}

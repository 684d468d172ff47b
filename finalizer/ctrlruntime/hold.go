package ctrlruntime

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
)

// A hold's used objects share their users' queue, and so that controller's leader
// election, workers and backoff.
type hold struct {
	wiring.Hold
	kind, users *kind
}

// request returns the key under which a used object is queued. No object's name has a slash.
func (h hold) request(key types.NamespacedName) types.NamespacedName {
	key.Name = h.Name + "/" + h.kind.Kind() + "/" + key.Name
	return key
}

// usedObject is the reverse of request.
func (r *reconciler[T]) usedObject(req types.NamespacedName) (h hold, key types.NamespacedName, ok bool) {
	key = types.NamespacedName{Namespace: req.Namespace, Name: req.Name[strings.LastIndex(req.Name, "/")+1:]}
	for _, h := range r.holds {
		if h.request(key) == req {
			return h, key, true
		}
	}
	return h, key, false
}

func (h hold) onSharedQueue(handler func(enqueueUser, enqueueUsed wiring.Enqueue) cache.ResourceEventHandlerFuncs, users *tracker) wiring.Handler {
	return func(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
		return handler(users.ifLetThrough(enqueue), func(key types.NamespacedName) { enqueue(h.request(key)) })
	}
}

func (r *reconciler[T]) reconcileUsed(ctx context.Context, h hold, key types.NamespacedName) (time.Duration, error) {
	outcome, err := h.Reconcile(ctx, key)
	if outcome.Reason != "" || err == nil {
		r.waits.show(ctx, h.kind, key, outcome.UID, finalizer.Result{Reason: finalizer.Reason(outcome.Reason), Message: outcome.Message})
	}
	return outcome.RequeueAfter, err
}

// usesOf returns the requests for all that obj refers to or holds.
func (r *reconciler[T]) usesOf(obj T) (requests []types.NamespacedName) {
	for _, h := range r.holds {
		for _, key := range slices.Concat(h.Uses(obj)) {
			requests = append(requests, h.request(key))
		}
	}
	return requests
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

func (r *reconciler[T]) noteUses(state *tracked, obj T) {
	if !r.watched {
		state.uses.Insert(r.usesOf(obj)...)
	}
}

// usersPoll is how often an object that waits for its users looks again.
const usersPoll = 10 * time.Second

// releaseUnwatched reconciles what obj has given up, where no watch would enqueue it.
func (r *reconciler[T]) releaseUnwatched(ctx context.Context, state *tracked, obj T, next *reconcile.Result) error {
	if len(state.uses) == 0 {
		return nil
	}
	for req := range state.uses.Difference(sets.New(r.usesOf(obj)...)) {
		h, key, _ := r.usedObject(req)
		outcome, err := h.Reconcile(ctx, key)
		switch delay := outcome.RequeueAfter; {
		case err != nil:
			return err
		case delay == 0 || delay >= usersPoll: // It is released, or its other users will see to that.
			state.uses.Delete(req)
		case next.RequeueAfter == 0 || delay < next.RequeueAfter:
			next.RequeueAfter = delay
		}
	}
	return nil
}

// stepAfterUsers keeps a step from running while a hold of the same manager is on the
// object. Otherwise the step would destroy what the object's users still need.
func (r *reconciler[T]) stepAfterUsers(ctx context.Context, step wiring.Step[T], run func() error) error {
	var err error
	switch {
	case step.Vanished:
	case step.ChildrenFollow:
		err = r.childrenAfterUsers(ctx, step.Object)
	default:
		err = r.awaitUsers(ctx, step.Object, nil)
	}
	if err != nil {
		return err
	}
	return run()
}

// childrenAfterUsers does the same for the deletion of the object's children, and for the
// steps before that. Users of a kind that descends from the object's do not count,
// since that deletion may be what ends them.
func (r *reconciler[T]) childrenAfterUsers(ctx context.Context, obj T) error {
	descendants := sets.New[schema.GroupKind]()
	for queue := slices.Clone(r.wiring.Children); len(queue) > 0; queue = queue[1:] {
		if child := queue[0].Child; !descendants.Has(child.GroupKind()) {
			descendants.Insert(child.GroupKind())
			for _, c := range registry.of(child) {
				queue = append(queue, c.children...)
			}
		}
	}
	return r.awaitUsers(ctx, obj, descendants)
}

func (r *reconciler[T]) awaitUsers(ctx context.Context, obj T, except sets.Set[schema.GroupKind]) error {
	if !slices.ContainsFunc(registry.holdsOn(r.kind), func(h hold) bool {
		return slices.Contains(obj.GetFinalizers(), h.Name) && !except.Has(h.users.GroupKind())
	}) {
		return nil
	}
	// The informers can only make the object wait. Lists have to confirm a cycle.
	if err := checkOnlyCycleRemains(ctx, r.kind, obj, false); err != nil {
		return err
	}
	return checkOnlyCycleRemains(ctx, r.kind, obj, true)
}

type inUse string

func (e inUse) Error() string             { return string(e) }
func (e inUse) RetryAfter() time.Duration { return usersPoll }
func (e inUse) ConditionReason() string   { return string(finalizer.InUse) }

// checkOnlyCycleRemains returns a wait unless obj has users, and all of them, direct or
// not, are being deleted and are used by obj in turn. No hold among them would ever go.
func checkOnlyCycleRemains(ctx context.Context, k *kind, obj client.Object, live bool) error {
	wait := inUse("the object has no users left, and waits for the hold to be released")
	uses := map[types.UID][]types.UID{} // What each user that was found uses.
	type node struct {
		kind *kind
		client.Object
	}
	for queue := []node{{k, obj}}; len(queue) > 0; queue = queue[1:] {
		used := queue[0]
		for _, h := range registry.holdsOn(used.kind) {
			users, err := h.Users(ctx, used.Object, live)
			if err != nil {
				return err
			}
			for _, user := range users {
				isSelf := user.UID == obj.GetUID()
				if used.Object == obj && !isSelf {
					wait = inUse(fmt.Sprintf("the object is still used by %s %s", h.users.Kind(), cache.NamespacedNameAsObjectName(user.Key)))
				}
				if !user.Terminating && !isSelf {
					return wait
				}
				if uses[user.UID] == nil && !isSelf {
					next := h.users.named(user.Key)
					next.SetUID(user.UID)
					queue = append(queue, node{h.users, next})
				}
				uses[user.UID] = append(uses[user.UID], used.GetUID())
			}
		}
	}
	if len(uses) == 0 {
		return wait
	}
	// Strike out all that obj uses, directly or not.
	for queue := []types.UID{obj.GetUID()}; len(queue) > 0; queue = queue[1:] {
		queue = append(queue, uses[queue[0]]...)
		delete(uses, queue[0])
	}
	if len(uses) > 0 {
		return wait
	}
	return nil
}

package finalizer

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Handlers returns event handlers for the informer of the users and for that of
// the used kind, which may watch metadata only. Call it after [New], add both, and
// wait until they have synced before the first reconcile. ctrlruntime.Complete
// does this for you.
//
// They call enqueueUser when something that a user refers to arrives or goes, and
// enqueueUsed with each key that [Hold.Reconcile] has to be called for.
func (h *Hold[T, U]) Handlers(enqueueUser, enqueueUsed func(types.NamespacedName)) (users, used cache.ResourceEventHandlerFuncs) {
	if err := h.checkAcquired(); !usableHandler(err, enqueueUser) || !usableHandler(err, enqueueUsed) {
		return users, used
	}
	return h.inner.userHandler(enqueueUser, enqueueUsed), h.inner.usedHandler(enqueueUser, enqueueUsed)
}

func (h *hold[T]) userHandler(enqueueUser, enqueueUsed func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	h.cached.watchesUsers.Store(true)
	put := func(user T, u usage) {
		used, unsettled := h.cached.putUser(objects.Key(user), u)
		for _, key := range used {
			enqueueUsed(key)
		}
		// The controller may filter out this event, and what the user waits for
		// may have come while it was not known to wait.
		if unsettled && h.owner.Load().carriedBy(user) && !isTerminating(user) {
			enqueueUser(objects.Key(user))
		}
	}
	update := onEvent(func(user T) {
		h.reach.note(user.GetNamespace(), user.GetNamespace())
		put(user, h.usageOf(context.Background(), user))
	})
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    update,
		UpdateFunc: func(_, user any) { update(user) },
		DeleteFunc: onEvent(func(user T) { put(user, usage{}) }),
	}
}

func (h *hold[T]) usedHandler(enqueueUser, enqueueUsed func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	h.cached.watchesUsed.Store(true)
	put := func(key types.NamespacedName, old, next usedState) {
		for _, user := range h.cached.putUsed(key, next) {
			enqueueUser(user)
		}
		// A cleared mark is no news: whoever cleared it knows of a user.
		old.marked = old.marked && next.marked
		if old != next && (next.concernsHold() || old.held && old.terminating) {
			enqueueUsed(key)
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: onEvent(func(used Object) { put(objects.Key(used), usedState{}, h.stateOf(used)) }),
		UpdateFunc: onUpdate(func(old, used Object) {
			if before, after := h.stateOf(old), h.stateOf(used); before != after {
				put(objects.Key(used), before, after)
			}
		}),
		DeleteFunc: onEvent(func(used Object) { put(objects.Key(used), h.stateOf(used), usedState{}) }),
	}
}

func (h *hold[T]) stateOf(used Object) usedState {
	return usedState{uid: used.GetUID(), held: h.names.carriedBy(used), marked: h.isMarked(used), terminating: isTerminating(used)}
}

func (h *hold[T]) isMarked(used Object) bool {
	_, marked := used.GetAnnotations()[h.mark]
	return marked
}

// describe asks an adapter for what Handlers and Reconcile leave to their caller.
func (h *hold[T]) describe() wiring.Hold {
	return wiring.Hold{
		Name: h.names.current, Origin: h.used.Origin, ID: h,
		UserHandler: h.userHandler, UsedHandler: h.usedHandler,
		Reconcile: func(ctx context.Context, key types.NamespacedName) (wiring.Outcome, error) {
			res, uid, err := h.reconcile(ctx, key)
			return wiring.Outcome{RequeueAfter: res.RequeueAfter, Reason: string(res.Reason), Message: res.Message, UID: uid}, err
		},
		Uses: func(user objects.Object) (current, former []types.NamespacedName) {
			u := h.usageOf(context.Background(), user.(T))
			return u.named, u.keys().Delete(u.named...).UnsortedList()
		},
		Users: func(ctx context.Context, used objects.Object, live bool) ([]wiring.User, error) {
			id := refTo(used)
			keys := h.cached.usersOf(id.key)
			if live {
				listed, _, err := h.listUsers(ctx, "", []ref{id})
				if err != nil {
					return nil, err
				}
				keys = listed[id]
			}
			return h.cached.identify(keys), nil
		},
	}
}

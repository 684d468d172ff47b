package finalizer

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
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
	if err := h.check(); err != nil {
		utilruntime.HandleError(misuse(err)) // There is no error to return.
		return users, used
	}
	return h.inner.userHandler(enqueueUser, enqueueUsed), h.inner.usedHandler(enqueueUser, enqueueUsed)
}

// A use is the key under which the index finds the users of an object.
type use struct {
	used types.NamespacedName
	// keeps is false for the users that name the object and do not keep its hold.
	keeps bool
}

// A usedState is all that a hold needs to know of a used object.
type usedState struct {
	uid               types.UID
	held, terminating bool
	token             string                // The value of its mark.
	namespaces        holdrecord.Namespaces // Empty unless it is held.
}

func (h *hold[T]) stateOf(used Object) usedState {
	state := usedState{uid: used.GetUID(), held: h.names.carriedBy(used), terminating: isTerminating(used), token: used.GetAnnotations()[h.mark]}
	if state.held {
		state.namespaces = holdrecord.ReadNamespaces(used, h.names.current)
	}
	return state
}

// proves reports whether the object bears out an entry of the user's record.
func (s usedState) proves(u usage, held holdrecord.Ref) bool {
	return s.uid == held.UID && s.namespaces.Has(u.key.Namespace)
}

// isSeenHeld reports whether an entry of a user's record needs no request. With no
// watch to say otherwise, it needs none.
func (h *hold[T]) isSeenHeld(u usage, key types.NamespacedName) bool {
	held, isHeld := holdrecord.Find(u.Held, key)
	state := h.seenUsed.Get(key)
	return isHeld && held.UID != holdrecord.Presumed &&
		(!h.isWatched() || state.held && state.uid == held.UID && !state.namespaces.Lacks(u.key.Namespace, key.Namespace))
}

func (h *hold[T]) isWatched() bool { return h.watchedSince.Load() != 0 }

// cannotRetake reports whether the user holds an object that its own reconcile
// would not take again, so that the object's reconcile must.
func (u usage) cannotRetake(key types.NamespacedName) bool {
	_, isHeld := holdrecord.Find(u.Held, key)
	return isHeld && u.hasFinalizer && (u.terminating || u.paused || u.problem != nil || !slices.Contains(u.named, key))
}

func (h *hold[T]) userHandler(enqueueUser, enqueueUsed wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	h.watchedSince.Store(h.users.Now().Unix())
	return onChange(func(user T, exists bool) {
		key := objects.Key(user)
		old, u := h.seenUsers.Get(key), usage{}
		if exists {
			u = h.usageOf(context.Background(), user)
		}
		var uses []use
		for _, used := range u.keys() {
			uses = append(uses, use{used, u.keeps(used, "")})
		}
		if uses == nil {
			h.seenUsers.Delete(key)
		} else {
			h.seenUsers.Put(key, u, uses...)
			h.namespaces.LoadOrStore(key.Namespace, true)
		}

		for _, used := range append(old.keys(), u.keys()...) {
			state := h.seenUsed.Get(used)
			_, count := h.seenUsers.First(use{used, true}, 0)
			// A limited watch may not show an object that a user has held.
			held, wasHeld := holdrecord.Find(old.Held, used)
			// With the UID, an entry counts that a list would count and the index does not.
			changed := old.keeps(used, held.UID) != u.keeps(used, held.UID) || old.keeps(used, "") != u.keeps(used, "")
			if changed && (state.terminating || count == 0 && (state.held || wasHeld)) ||
				!state.held && u.cannotRetake(used) && !old.cannotRetake(used) {
				h.lists.Forget(state.scope(), used)
				enqueueUsed(used)
			}
		}

		// The controller's predicates decide about the user's other events. What a user waits
		// for may have come before it was in the index, and a lost record must be stored again.
		isUnheld := func(used types.NamespacedName) bool { return !h.isSeenHeld(u, used) }
		if u.hasFinalizer && !u.terminating && (old.key != key || !old.hasFinalizer || old.hasRecord && !u.hasRecord) && slices.ContainsFunc(u.named, isUnheld) {
			enqueueUser(key)
		}
	})
}

func (h *hold[T]) usedHandler(enqueueUser, enqueueUsed wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	put := func(key types.NamespacedName, old, state usedState) {
		if state.held || state.token != "" {
			h.seenUsed.Put(key, state)
		} else {
			h.seenUsed.Delete(key)
			h.lists.Forget(old.scope(), key)
		}
		isNew, retake := old.uid != state.uid, false
		for _, u := range append(h.seenUsers.All(use{key, true}), h.seenUsers.All(use{key, false})...) {
			retake = retake || !state.held && u.cannotRetake(key)
			if u.hasFinalizer && (isNew && u.terminating || !u.terminating && slices.Contains(u.named, key) && !h.isSeenHeld(u, key)) {
				enqueueUser(u.key)
			}
		}
		// Marks wake nothing else, or two shards would mark and unmark an object for ever.
		_, count := h.seenUsers.First(use{key, true}, 0)
		strayMark := state.token != "" && (isNew || !state.held || count > 0 && strings.HasPrefix(state.token, h.tokenPrefix))
		changed := isNew || old.held != state.held || old.terminating != state.terminating
		if retake || strayMark || changed && (state.held || old.held && old.terminating) {
			enqueueUsed(key)
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: onEvent(func(used Object) { put(objects.Key(used), usedState{}, h.stateOf(used)) }),
		UpdateFunc: onUpdate(func(old, used Object) {
			if before, after := h.stateOf(old), h.stateOf(used); !reflect.DeepEqual(before, after) {
				put(objects.Key(used), before, after)
			}
		}),
		DeleteFunc: onEvent(func(used Object) { put(objects.Key(used), h.stateOf(used), usedState{}) }),
	}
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
			if !h.owner.Load().names.carriedBy(user) {
				return nil, nil
			}
			u := h.usageOf(context.Background(), user.(T))
			refs, _ := u.split()
			return u.named, keysOf(refs)
		},
		Users: func(ctx context.Context, used objects.Object, live bool) (users []wiring.User, err error) {
			found := h.seenUsers.All(use{objects.Key(used), true})
			if live {
				var exists bool
				if used, exists, err = readByName(ctx, h.used, objects.Key(used)); !exists {
					return nil, err
				}
				// A Lister of its own never pauses, which a walk over many objects could not outlast.
				found, err = h.usersOf(ctx, used, &sharedlist.Lister[usage]{List: h.listUsers, Now: h.users.Now})
			}
			for _, u := range found {
				users = append(users, wiring.User{Key: u.key, UID: u.uid, Terminating: u.terminating})
			}
			return users, err
		},
	}
}

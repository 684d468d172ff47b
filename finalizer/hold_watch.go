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

// Handlers returns one event handler for the users' informer, and one for the informer
// of the used kind, which may watch metadata only. Call it after [New], and add both
// handlers. Wait until both have synced before the first reconcile.
// ctrlruntime.Complete does this for you.
//
// The handlers call enqueueUser when an object that a user refers to is created or
// deleted. They call enqueueUsed with each key that needs a call of [Hold.Reconcile].
func (h *Hold[T, U]) Handlers(enqueueUser, enqueueUsed func(types.NamespacedName)) (users, used cache.ResourceEventHandlerFuncs) {
	if err := h.check(); err != nil {
		utilruntime.HandleError(misuse(err)) // There is no error to return.
		return users, used
	}
	return h.userHandler(enqueueUser, enqueueUsed), h.usedHandler(enqueueUser, enqueueUsed)
}

// A use is the key under which the index finds the users of an object.
type use struct {
	used types.NamespacedName
	// keeps is false for the users that name the object and do not keep its hold.
	keeps bool
}

// A usedState is all that a hold needs to know of a used object.
type usedState struct {
	namespace         string
	uid               types.UID
	held, terminating bool
	token             string                // The value of its mark.
	namespaces        holdrecord.Namespaces // Empty unless it is held.
}

func (h *hold[T]) stateOf(used Object) usedState {
	state := usedState{
		namespace: used.GetNamespace(), uid: used.GetUID(),
		held: h.hasFinalizer(used), terminating: isTerminating(used), token: used.GetAnnotations()[h.mark],
	}
	if state.held {
		state.namespaces = holdrecord.ReadNamespaces(used, h.name)
	}
	return state
}

// covers reports whether the object has the hold, and whether a release would list the user's namespace.
func (s usedState) covers(u usage) bool {
	return s.held && !s.namespaces.Lacks(u.key.Namespace, s.namespace)
}

// proves reports whether the object confirms an entry of the user's record.
func (s usedState) proves(u usage, held holdrecord.Ref) bool {
	return s.uid == held.UID && s.namespaces.Has(u.key.Namespace)
}

// isSeenHeld reports whether the user has recorded the object, and the informer shows it
// as held. Without handlers, the record alone is trusted.
func (h *hold[T]) isSeenHeld(u usage, key types.NamespacedName) bool {
	held, isHeld := holdrecord.Find(u.Held, key)
	state := h.seenUsed.Get(key)
	return isHeld && !held.IsPresumed() && (!h.isWatched() || state.uid == held.UID && state.covers(u))
}

func (h *hold[T]) isWatched() bool { return h.watchedSince.Load() != 0 }

// cannotRetake reports whether the user holds an object that its own reconcile would not
// take again. If that object loses the hold, the object's reconcile must restore it.
func (u usage) cannotRetake(key types.NamespacedName) bool {
	_, isHeld := holdrecord.Find(u.Held, key)
	return isHeld && u.hasFinalizer && (u.terminating || u.paused || u.problem != nil || !slices.Contains(u.named, key))
}

func (h *hold[T]) userHandler(enqueueUser, enqueueUsed wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	h.watchedSince.Store(h.users.Now().Unix())
	return onChange(func(c change[T]) {
		key := objects.Key(c.obj)
		old, u := h.seenUsers.Get(key), usage{}
		if !c.deleted {
			u = h.usageOf(context.Background(), c.obj)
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
			// An informer with a selector may not show an object that the user has held.
			held, wasHeld := holdrecord.Find(old.Held, used)
			// The index counts without the object's UID and a list counts with it, so either may have changed.
			changed := old.keeps(used, held.UID) != u.keeps(used, held.UID) || old.keeps(used, "") != u.keeps(used, "")
			if changed && (state.terminating || count == 0 && (state.held || wasHeld)) ||
				!state.held && u.cannotRetake(used) && !old.cannotRetake(used) {
				h.lists.Forget(state.scope(), used)
				enqueueUsed(used)
			}
		}

		// The user is enqueued in two cases. The object that it waits for may have been created
		// before the user was in the index. Or its record was removed, and must be stored again.
		// The controller's predicates decide about its other events.
		isUnheld := func(used types.NamespacedName) bool { return !h.isSeenHeld(u, used) }
		if u.hasFinalizer && !u.terminating && (old.key != key || !old.hasFinalizer || old.hasRecord && !u.hasRecord) && slices.ContainsFunc(u.named, isUnheld) {
			enqueueUser(key)
		}
	})
}

func (h *hold[T]) usedHandler(enqueueUser, enqueueUsed wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	return onChange(func(c change[Object]) {
		key, old, state := objects.Key(c.obj), usedState{}, h.stateOf(c.obj)
		if c.updated {
			old = h.stateOf(c.old)
		} else if c.deleted {
			old, state = state, old
		}
		if reflect.DeepEqual(old, state) {
			return
		}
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
		// Only a stray mark enqueues the object. Otherwise two shards would mark and unmark it forever.
		_, count := h.seenUsers.First(use{key, true}, 0)
		strayMark := state.token != "" && (isNew || !state.held || count > 0 && strings.HasPrefix(state.token, h.tokenPrefix))
		changed := isNew || old.held != state.held || old.terminating != state.terminating
		if retake || strayMark || changed && (state.held || old.held && old.terminating) {
			enqueueUsed(key)
		}
	})
}

// describe gives an adapter what it needs to run the hold.
func (h *hold[T]) describe() wiring.Hold {
	return wiring.Hold{
		Name: h.name, Origin: h.used.Origin, ID: h,
		UserHandler: h.userHandler, UsedHandler: h.usedHandler,
		Reconcile: func(ctx context.Context, key types.NamespacedName) (wiring.Outcome, error) {
			res, uid, err := h.reconcile(ctx, key)
			return wiring.Outcome{RequeueAfter: res.RequeueAfter, Reason: string(res.Reason), Message: res.Message, UID: uid}, err
		},
		Uses: func(user objects.Object) (current, former []types.NamespacedName) {
			if !h.owner.Load().hasFinalizer(user) {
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
				if used, exists, err = h.used.Read(ctx, objects.Key(used)); !exists {
					return nil, err
				}
				// A new Lister never pauses. With pauses, a walk over many objects might never finish.
				found, err = h.usersOf(ctx, used, &sharedlist.Lister[usage]{List: h.listUsers, Now: h.users.Now})
			}
			for _, u := range found {
				users = append(users, wiring.User{Key: u.key, UID: u.uid, Terminating: u.terminating})
			}
			return users, err
		},
	}
}

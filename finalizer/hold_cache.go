package finalizer

import (
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
)

// A holdCache is what a hold's handlers have seen of both kinds. It can make an
// object wait and spare a request, and never lets a hold go.
type holdCache struct {
	watchesUsers, watchesUsed atomic.Bool

	mu     sync.RWMutex
	usages map[types.NamespacedName]usage     // By user.
	users  map[types.NamespacedName]*userSet  // By used object.
	used   map[types.NamespacedName]usedState // Only objects with the hold or its mark.
}

// A userSet has the users that name or hold one object.
type userSet struct {
	keeping []types.NamespacedName // In order, so that a report costs the same however many there are.
	refused []types.NamespacedName
}

func (s *userSet) of(u usage, key types.NamespacedName) *[]types.NamespacedName {
	if u.isRefused(key) {
		return &s.refused
	}
	return &s.keeping
}

func compareKeys(a, b types.NamespacedName) int { return compareRefs(ref{key: a}, ref{key: b}) }

type usedState struct {
	uid                       types.UID
	held, marked, terminating bool
}

func (s usedState) concernsHold() bool { return s.held || s.marked }

// putUser stores a user's usage, which is empty if it is gone. It returns the
// used objects that need a reconcile, and whether the user needs one.
func (c *holdCache) putUser(user types.NamespacedName, next usage) (wakeUsed []types.NamespacedName, wakeUser bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.usages[user]
	if old.Equal(next.Record) && slices.Equal(old.named, next.named) && (old.problem == nil) == (next.problem == nil) {
		if _, known := c.usages[user]; known {
			c.usages[user] = next
		}
		return nil, false
	}
	if c.usages == nil {
		c.usages, c.users = map[types.NamespacedName]usage{}, map[types.NamespacedName]*userSet{}
	}
	oldKeys, nextKeys := old.keys(), next.keys()
	for key := range oldKeys.Union(nextKeys) {
		set := c.users[key]
		if set == nil {
			set = &userSet{}
			c.users[key] = set
		}
		before := len(set.keeping)
		if list := set.of(old, key); oldKeys.Has(key) {
			at, _ := slices.BinarySearchFunc(*list, user, compareKeys)
			*list = slices.Delete(*list, at, at+1)
		}
		if list := set.of(next, key); nextKeys.Has(key) {
			at, _ := slices.BinarySearchFunc(*list, user, compareKeys)
			*list = slices.Insert(*list, at, user)
		}
		if len(set.keeping)+len(set.refused) == 0 {
			delete(c.users, key)
		}
		// A limited watch may not show an object that a user has held.
		_, wasHeld := holdrecord.Find(old.Held, key)
		state := c.used[key]
		if len(set.keeping) != before && (state.terminating || state.marked || len(set.keeping) == 0 && (state.held || wasHeld)) {
			wakeUsed = append(wakeUsed, key)
		}
	}
	if len(nextKeys) > 0 || next.problem != nil {
		c.usages[user] = next
	} else if delete(c.usages, user); len(c.usages) == 0 {
		c.usages, c.users = nil, nil // Maps never give back their buckets.
	}
	slices.SortFunc(wakeUsed, compareKeys)
	wakeUser = old.problem != nil || next.problem != nil || len(next.Held) > len(next.named) ||
		slices.ContainsFunc(next.named, func(key types.NamespacedName) bool { return !c.holds(next, key) })
	return wakeUsed, wakeUser
}

// putUsed stores the state of a used object, which is zero if it is gone. It
// returns the users that cannot rely on it.
func (c *holdCache) putUsed(key types.NamespacedName, state usedState) (wakeUsers []types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state.concernsHold() {
		if c.used == nil {
			c.used = map[types.NamespacedName]usedState{}
		}
		c.used[key] = state
	} else if delete(c.used, key); len(c.used) == 0 {
		c.used = nil
	}
	if set := c.users[key]; set != nil {
		wakeUsers = slices.DeleteFunc(slices.Concat(set.keeping, set.refused), func(user types.NamespacedName) bool {
			return c.holds(c.usages[user], key)
		})
	}
	return wakeUsers
}

// holds needs the lock.
func (c *holdCache) holds(u usage, key types.NamespacedName) bool {
	held, recorded := holdrecord.Find(u.Held, key)
	return recorded && c.used[key].held && c.used[key].uid == held.UID
}

// vouchesFor reports whether a user's record of an object can be trusted
// without a request. With no watch to say otherwise, it is.
func (c *holdCache) vouchesFor(held holdrecord.Ref) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	state := c.used[held.Key()]
	return state.held && state.uid == held.UID || !c.watchesUsed.Load()
}

// hasMovedOn reports whether the watch shows a user that holds an object it no longer names.
func (c *holdCache) hasMovedOn(user, used types.NamespacedName) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	u := c.usages[user]
	_, held := holdrecord.Find(u.Held, used)
	return held && u.problem == nil && !slices.Contains(u.named, used)
}

// lookUp returns the state of a used object, and the first of its count users.
func (c *holdCache) lookUp(key types.NamespacedName) (state usedState, first []types.NamespacedName, count int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if set := c.users[key]; set != nil {
		count = len(set.keeping)
		first = slices.Clone(set.keeping[:min(count, maxBlockers)])
	}
	return c.used[key], first, count
}

func (c *holdCache) usersOf(used types.NamespacedName) []types.NamespacedName {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if set := c.users[used]; set != nil {
		return slices.Clone(set.keeping)
	}
	return nil
}

// identify returns a user that the watch has not shown as one that is not terminating.
func (c *holdCache) identify(keys []types.NamespacedName) (users []wiring.User) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, key := range keys {
		user := c.usages[key].user
		user.Key = key
		users = append(users, user)
	}
	return users
}

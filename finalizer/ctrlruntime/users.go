package ctrlruntime

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
)

// This file makes the cleanup of a held object wait for its users, if their controller
// is in the same manager. Otherwise a step would destroy what those users still need.

// usersPoll is how often an object that waits for its users looks again.
const usersPoll = 10 * time.Second

// inUse is the error with which a step waits.
type inUse string

func (e inUse) Error() string             { return string(e) }
func (e inUse) RetryAfter() time.Duration { return usersPoll }
func (e inUse) ConditionReason() string   { return string(finalizer.InUse) }

func (r *reconciler[T]) stepAfterUsers(ctx context.Context, step wiring.Step[T], run func() error) error {
	if !step.Vanished {
		if err := r.awaitUsers(ctx, step.Object, step.ChildrenFollow); err != nil {
			return err
		}
	}
	return run()
}

func (r *reconciler[T]) childrenAfterUsers(ctx context.Context, obj T) error {
	return r.awaitUsers(ctx, obj, true)
}

// awaitUsers returns an inUse while obj has a hold. Until the object's children have been
// deleted, users of a kind that descends from its own do not count: they may be those children.
func (c *controller) awaitUsers(ctx context.Context, obj client.Object, childrenFollow bool) error {
	descendants := sets.New[schema.GroupKind]()
	if childrenFollow {
		c.addDescendants(descendants)
	}
	if _, holds := registered(c.kind); !slices.ContainsFunc(holds, func(h hold) bool {
		return slices.Contains(obj.GetFinalizers(), h.Name) && !descendants.Has(h.users.GroupKind())
	}) {
		return nil
	}
	// The informers can only make the object wait. Lists have to confirm a cycle.
	if err := checkOnlyCycleRemains(ctx, c.kind, obj, false); err != nil {
		return err
	}
	return checkOnlyCycleRemains(ctx, c.kind, obj, true)
}

func (c *controller) addDescendants(kinds sets.Set[schema.GroupKind]) {
	for _, relation := range c.children {
		if !kinds.Has(relation.Child.GroupKind()) {
			kinds.Insert(relation.Child.GroupKind())
			children, _ := registered(relation.Child)
			for _, child := range children {
				child.addDescendants(kinds)
			}
		}
	}
}

// checkOnlyCycleRemains returns an inUse unless obj is in a cycle that would never release
// its holds. That is so if obj has users, and all of them, direct or not, are being deleted
// and are in turn used by obj.
func checkOnlyCycleRemains(ctx context.Context, k *kind, obj client.Object, live bool) error {
	wait := inUse("the object has no users left, and waits for the hold to be released")
	uses := map[types.UID][]types.UID{} // What each user that was found uses.
	type node struct {
		kind *kind
		client.Object
	}
	for queue := []node{{k, obj}}; len(queue) > 0; queue = queue[1:] {
		used := queue[0]
		_, holds := registered(used.kind)
		for _, h := range holds {
			users, err := h.Users(ctx, used.Object, live)
			if err != nil {
				return err
			}
			for _, user := range users {
				if user.UID != obj.GetUID() {
					if used.Object == obj {
						wait = inUse(fmt.Sprintf("the object is still used by %s %s", h.users.Kind(), cache.NamespacedNameAsObjectName(user.Key)))
					}
					if !user.Terminating {
						return wait
					}
					if uses[user.UID] == nil {
						queue = append(queue, node{h.users, h.users.named(user.Key, user.UID)})
					}
				}
				uses[user.UID] = append(uses[user.UID], used.GetUID())
			}
		}
	}
	hasUsers := len(uses) > 0
	// Remove all that obj uses, directly or not. What is left is outside the cycle.
	for queue := []types.UID{obj.GetUID()}; len(queue) > 0; queue = queue[1:] {
		queue = append(queue, uses[queue[0]]...)
		delete(uses, queue[0])
	}
	if hasUsers && len(uses) == 0 {
		return nil
	}
	return wait
}

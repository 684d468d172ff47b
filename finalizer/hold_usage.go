package finalizer

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
)

const (
	maxReferences = 256
	// maxHeld leaves room to replace every reference at once. With the longest
	// names such a record takes 200 of the 256 KiB that annotations may have.
	maxHeld = 2 * maxReferences
)

// A usage is what one object says about what it uses.
type usage struct {
	holdrecord.Record
	// named are the valid references, each once.
	named []types.NamespacedName
	// problem stops the object. What it names or has recorded stays held.
	problem error
	user    wiring.User
}

// usageOf sends no request.
//
// A reference counts from the moment the object has its finalizer, before it is
// recorded: that is what lets a release see a user who is just taking the hold.
// Nothing counts once a terminating object has lost its finalizer, whatever else
// keeps it, since its cleanup is over.
func (h *hold[T]) usageOf(ctx context.Context, user T) (u usage) {
	u.user = wiring.User{Key: refTo(user).key, UID: user.GetUID(), Terminating: isTerminating(user)}
	isUser := h.owner.Load().carriedBy(user)
	if isUser || !isTerminating(user) {
		u.Record, u.problem = holdrecord.Read(user, h.names.current)
	}
	if !isUser {
		return u
	}
	var refs []types.NamespacedName
	if err := contain(ctx, refTo(user), func(context.Context) error {
		refs = h.refs(user)
		return nil
	}); err != nil {
		u.problem = fmt.Errorf("its references cannot be read: %w", err)
	}
	seen := sets.New[types.NamespacedName]()
	for _, key := range refs {
		if err := holdrecord.CheckKey(key); err != nil {
			u.problem = fmt.Errorf("the reference to %s %.100q is invalid: %w", h.usedKind, ref{key: key}, err)
		} else if !seen.Has(key) {
			seen.Insert(key)
			u.named = append(u.named, key)
		}
	}
	if len(u.named) > maxReferences {
		u.problem = fmt.Errorf("it refers to %d objects, and the limit is %d", len(u.named), maxReferences)
	}
	return u
}

// keys returns everything that the object names or holds.
func (u usage) keys() sets.Set[types.NamespacedName] {
	keys := sets.New(u.named...)
	for _, held := range u.Held {
		keys.Insert(held.Key())
	}
	return keys
}

// split divides what is held into what the object no longer names, and the rest.
func (u usage) split() (former, current []holdrecord.Ref) {
	for _, held := range u.Held {
		if slices.Contains(u.named, held.Key()) {
			current = append(current, held)
		} else {
			former = append(former, held)
		}
	}
	return former, current
}

func (u usage) isRefused(key types.NamespacedName) bool {
	_, refused := holdrecord.Find(u.Refused, key)
	return refused
}

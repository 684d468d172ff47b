package finalizer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/internal/objects"
)

const (
	maxReferences = 256
	// maxHeld leaves room to replace every reference at once. With the longest
	// names such a record takes 200 of the 256 KiB that annotations may have.
	maxHeld = 2 * maxReferences
)

// A usage is what one user names, and what its record says that it holds.
type usage struct {
	ref
	// Record is the user's own. If isPresumed is true, it has what the user may have used instead.
	holdrecord.Record
	// named are the valid references, each once.
	named []types.NamespacedName
	// proven are the entries of Record that the user is known to have named once.
	proven []types.NamespacedName
	// problem keeps the user from being provisioned. What it has recorded stays held.
	problem error

	created                   metav1.Time
	owners                    []metav1.OwnerReference
	hasFinalizer, terminating bool
	hasRecord, paused         bool
	// isPresumed means that the user has no record of its own and may have been provisioned.
	isPresumed bool
}

// usageOf sends no request.
func (h *hold[T]) usageOf(ctx context.Context, user T) usage {
	owner := h.owner.Load()
	u := usage{
		ref: refTo(user), created: user.GetCreationTimestamp(), owners: user.GetOwnerReferences(),
		hasFinalizer: owner.hasFinalizer(user), terminating: isTerminating(user),
	}
	record, hasRecord, versionErr := holdrecord.Read(user, h.name)
	var refs []types.NamespacedName
	isOurs := u.hasFinalizer
	if err := contain(ctx, u.ref, func(context.Context) error {
		if isOurs = isOurs || owner.isWanted(user); isOurs {
			refs, u.paused = h.refs(user), owner.wiring.Paused(user)
		}
		return nil
	}); err != nil {
		u.problem = fmt.Errorf("its references cannot be read: %w", err)
	}
	if hasRecord {
		u.Record = record
	}
	u.setNamed(refs, h.usedKind)
	u.hasRecord, u.problem = hasRecord, cmp.Or(versionErr, u.problem)

	seen := h.seenUsers.Get(u.key)
	if seen.ref != u.ref {
		seen = usage{}
	}
	// Without a record of its own, an object may have been restored or copied, had its
	// record removed, or got its finalizer before the controller had the hold.
	_, isAnnotated := user.GetAnnotations()[h.name]
	_, isPreset := user.GetAnnotations()[holdrecord.PresetPrefix+h.name]
	u.isPresumed = !hasRecord && isOurs && (isAnnotated || len(seen.Held) > 0 || u.hasFinalizer && !isPreset)
	if u.isPresumed {
		u.presume(slices.Concat(keysOf(record.Held), keysOf(seen.Held), u.named))
	}
	for _, held := range u.Held {
		if key := held.Key(); !u.trusts(key) && (seen.ref == u.ref && seen.trusts(key) || h.seenUsed.Get(key).proves(u, held)) {
			u.proven = append(u.proven, key)
		}
	}
	return u
}

// presume adds objects that the user may have been provisioned with.
func (u *usage) presume(keys []types.NamespacedName) {
	for _, key := range keys {
		if _, found := holdrecord.Find(u.Held, key); !found && len(u.Held) < maxHeld {
			u.Held = append(u.Held, holdrecord.Ref{Namespace: key.Namespace, Name: key.Name, UID: holdrecord.Presumed})
		}
	}
}

func (u *usage) setNamed(refs []types.NamespacedName, kind string) {
	seen := sets.New[types.NamespacedName]()
	for _, key := range refs {
		if err := holdrecord.CheckKey(key); err != nil {
			u.problem = fmt.Errorf("the reference to %s %.100q is invalid: %w", kind, ref{key: key}, err)
		} else if !seen.Has(key) {
			seen.Insert(key)
			u.named = append(u.named, key)
		}
	}
	if len(u.named) > maxReferences {
		u.problem = fmt.Errorf("it refers to %d objects, and the limit is %d", len(u.named), maxReferences)
	} else if count := seen.Insert(keysOf(u.Held)...).Len(); count > maxHeld {
		u.problem = fmt.Errorf("with earlier references that are still in use it would hold %d objects, and the limit is %d: "+
			"let provisioning succeed with fewer new ones first", count, maxHeld)
	}
}

func keysOf(refs []holdrecord.Ref) (keys []types.NamespacedName) {
	for _, r := range refs {
		keys = append(keys, r.Key())
	}
	return keys
}

// trusts reports whether the user's spec could have named the object. The user's owner
// can write any record, so a record alone is not enough for another namespace.
func (u usage) trusts(key types.NamespacedName) bool {
	return key.Namespace == u.key.Namespace || slices.Contains(u.named, key) || slices.Contains(u.proven, key)
}

// keys returns all that the user names or holds.
func (u usage) keys() []types.NamespacedName {
	return slices.Compact(slices.SortedFunc(slices.Values(append(keysOf(u.Held), u.named...)), index.Compare))
}

// keeps reports whether the user keeps the hold on an object, whose UID is empty if it is not known.
//
// A reference counts as soon as the user has its finalizer, even before it is recorded.
// That lets a release see a user that is just taking the hold. A terminating user
// without its finalizer keeps nothing, since its cleanup is over.
func (u usage) keeps(key types.NamespacedName, uid types.UID) bool {
	held, isHeld := holdrecord.Find(u.Held, key)
	refused, isRefused := holdrecord.Find(u.Refused, key)
	switch {
	case u.terminating && !u.hasFinalizer, isRefused && (uid == "" || refused.UID == uid):
		return false
	case isHeld:
		return u.trusts(key) || uid != "" && held.UID == uid
	}
	return u.hasFinalizer && u.problem == nil && slices.Contains(u.named, key)
}

// mayHaveLost reports whether a user that looks new may have held a terminating object.
// kubectl replace removes both a user's finalizer and its record.
func (u usage) mayHaveLost(used Object) bool {
	return !u.hasFinalizer && !u.hasRecord && u.problem == nil &&
		slices.Contains(u.named, objects.Key(used)) && u.created.Before(used.GetDeletionTimestamp())
}

// split divides the held objects into those that the user no longer names, and the rest.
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

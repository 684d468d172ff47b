package finalizer

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/internal/nilness"
)

// Each is for a cleanup step. It calls do for every object that user may have been
// provisioned with. It does not call do if user was never provisioned with any.
//
//	func (r *Reconciler) deleteBucket(ctx context.Context, b *v1.Bucket) error {
//		return r.secrets.Each(ctx, b, func(ctx context.Context, secret types.NamespacedName) error {
//			return r.deleteWith(ctx, secret, b) // It succeeds if that account has no such bucket.
//		})
//	}
//
// There is more than one object if the reference was edited and provisioning has not
// succeeded since. A user that was restored, or is older than the hold, counts as
// provisioned with everything that it names. For two holds, call one's Each inside the other's.
//
// Each goes on after an error, and returns the first one. If an object is missing, Each
// returns a wait with the reason [ReferenceMissing]. To end that wait, create the object,
// or list its name in the user's annotation "unused." + the hold's name.
func (h *Hold[T, U]) Each(ctx context.Context, user T, do func(ctx context.Context, used types.NamespacedName) error) (err error) {
	if err := cmp.Or(h.check(), checkObject(user)); err != nil {
		return misuse(err)
	}
	u := h.usageOf(ctx, user)
	if u.isPresumed && u.problem != nil {
		return waitFor(ReferenceInvalid, pollInterval, "cannot tell what it was provisioned with: %v", u.problem)
	}
	// A preset user without a record is new, or lost its record while no controller ran. In
	// the second case, what it used is still held. So a missing object can be skipped.
	mayBeNew := !u.hasRecord && !u.isPresumed && u.hasFinalizer
	if mayBeNew {
		u.presume(u.named)
	}
	for _, held := range h.needingCleanup(user, u) {
		needed, next := h.isNeeded(ctx, u, held)
		if _, isMissing := next.(*wait); isMissing && mayBeNew {
			continue
		}
		if needed {
			next = do(ctx, held.Key())
		}
		err = cmp.Or(err, next)
	}
	return err
}

// needingCleanup returns the entries of the user's record, former ones first. It leaves out
// those that the user's owner has listed as unused.
func (h *hold[T]) needingCleanup(user T, u usage) []holdrecord.Ref {
	unused := strings.Fields(strings.ReplaceAll(user.GetAnnotations()[holdrecord.UnusedPrefix+h.name], ",", " "))
	return slices.DeleteFunc(slices.Concat(u.split()), func(held holdrecord.Ref) bool { return slices.Contains(unused, u.nameOf(held)) })
}

// nameOf returns the entry's name, with its namespace if that is not the user's.
func (u usage) nameOf(held holdrecord.Ref) string {
	return strings.TrimPrefix(ref{key: held.Key()}.String(), u.key.Namespace+"/")
}

// isNeeded reports whether a cleanup must use an entry of the user's record.
// If it cannot tell, or the object is missing, it returns a wait.
func (h *hold[T]) isNeeded(ctx context.Context, u usage, held holdrecord.Ref) (bool, error) {
	key := held.Key()
	trusted := u.trusts(key)
	if trusted && h.isSeenHeld(u, key) {
		return true, nil
	}
	used, found, err := h.used.Read(ctx, key)
	var state usedState
	if found {
		state = h.stateOf(used)
	}
	problem := "may have been used and is missing: create it"
	switch {
	case err != nil:
		return false, err
	case found && trusted, state.proves(u, held):
		return true, nil
	case trusted && !held.IsPresumed():
		problem = "was removed by force: create it again"
	case trusted:
	case held.UID == "", state.held && !held.IsPresumed() && !state.namespaces.IsOpen() && !state.namespaces.Has(u.key.Namespace):
		return false, nil // The entry is forged.
	default:
		problem = "is in another namespace, where nothing shows that this object has used it: refer to it again"
	}
	return false, waitFor(ReferenceMissing, pollInterval, "cleanup needs %s %q, which %s "+
		"or, if nothing is left that was made with it, annotate this object with %s=%s", h.usedKind, ref{key: key}, problem, holdrecord.UnusedPrefix+h.name, u.nameOf(held))
}

// Held returns the objects that user holds or may have been provisioned with. Former
// references come first, oldest first, and present references last. The result is
// empty if user was never provisioned with any.
//
// Provisioning can use Held to find what to detach. In a cleanup step, prefer
// [Hold.Each]. A step that takes its credentials from the last entry is safe too: if
// user has one present reference and some former ones, the steps are run once with
// each of them last.
//
// The owner of user can forge its record. So a former reference to another namespace is
// returned only if that object confirms it. If it can be neither confirmed nor ruled
// out, the cleanup waits.
func (h *Hold[T, U]) Held(user T) (keys []types.NamespacedName) {
	if h.check() != nil || nilness.IsNil(user) {
		return nil
	}
	u := h.usageOf(context.Background(), user)
	cleanup := h.owner.Load().memoryOf(user).round
	for _, held := range h.needingCleanup(user, u) {
		needed := u.trusts(held.Key())
		if cleanup != nil && (!needed || held.IsPresumed()) {
			switch confirmed, err := h.isNeeded(cleanup.ctx, u, held); {
			case err == nil:
				needed = confirmed
			case needed:
				cleanup.missing.Store(&err)
			default:
				cleanup.unconfirmed.Store(&err)
			}
		}
		if needed {
			keys = append(keys, held.Key())
		}
	}
	if cleanup != nil && len(u.named) <= 1 && len(keys) > 1 {
		if keys = keys[:max(len(keys)-cleanup.earlier, 1)]; len(keys) > 1 {
			cleanup.again.Store(true)
		}
	}
	return keys
}

// A round is one run of an object's steps. Held has no context and returns no error,
// so it gets the one and reports the other here.
type round struct {
	ctx         context.Context
	earlier     int                   // How many rounds came before this one.
	again       atomic.Bool           // Held has returned a former reference that has not been last yet.
	unconfirmed atomic.Pointer[error] // Why Held has left out an entry that may be true.
	// missing says what to do about a presumed entry whose object does not exist. Held
	// returns that entry, since a step may not need the object. It is shown if the step fails.
	missing atomic.Pointer[error]
}

package finalizer

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/internal/nilness"
)

// Each is for a cleanup step. It calls do for every object that user may have been
// provisioned with, and not at all if user was never provisioned with any:
//
//	func (r *Reconciler) deleteBucket(ctx context.Context, b *v1.Bucket) error {
//		return r.secrets.Each(ctx, b, func(ctx context.Context, secret types.NamespacedName) error {
//			return r.deleteWith(ctx, secret, b) // It succeeds if that account has no such bucket.
//		})
//	}
//
// There is more than one if the reference was edited and provisioning has not
// succeeded since. A user that was restored, or is older than the hold, counts as
// provisioned with all that it names. For two holds, call one's Each inside the other's.
//
// Each goes on after an error, and returns the first. An object that is missing is
// a wait with the reason [ReferenceMissing], until it is created or the user's
// annotation "unused." + the hold's name lists it.
func (h *Hold[T, U]) Each(ctx context.Context, user T, do func(ctx context.Context, used types.NamespacedName) error) (err error) {
	if err := cmp.Or(h.check(), checkObject(user)); err != nil {
		return misuse(err)
	}
	u := h.inner.usageOf(ctx, user)
	if u.isPresumed && u.problem != nil {
		return waitFor(ReferenceInvalid, pollInterval, "cannot tell what it was provisioned with: %v", u.problem)
	}
	// A preset user without a record is new, or has lost its record unseen. Then what it used is still held.
	mayBeNew := !u.hasRecord && !u.isPresumed && u.hasFinalizer
	if mayBeNew {
		u.presume(u.named)
	}
	for _, held := range h.inner.unexcused(user, u) {
		needed, next := h.inner.isNeeded(ctx, u, held)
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

// unexcused returns the entries of the user's record, former ones first, but for
// those that its owner has listed as unused.
func (h *hold[T]) unexcused(user T, u usage) []holdrecord.Ref {
	unused := strings.Fields(strings.ReplaceAll(user.GetAnnotations()[holdrecord.UnusedPrefix+h.names.current], ",", " "))
	return slices.DeleteFunc(slices.Concat(u.split()), func(held holdrecord.Ref) bool { return slices.Contains(unused, u.nameOf(held)) })
}

// nameOf gives the namespace too if that is not the user's.
func (u usage) nameOf(held holdrecord.Ref) string {
	return strings.TrimPrefix(ref{key: held.Key()}.String(), u.key.Namespace+"/")
}

// isNeeded reports whether a cleanup must use an entry of the user's record, or says why it has to wait.
func (h *hold[T]) isNeeded(ctx context.Context, u usage, held holdrecord.Ref) (bool, error) {
	key := held.Key()
	trusted := u.trusts(key)
	if trusted && h.isSeenHeld(u, key) {
		return true, nil
	}
	used, found, err := readByName(ctx, h.used, key)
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
	case trusted && held.UID != holdrecord.Presumed:
		problem = "was removed by force: create it again"
	case trusted:
	case held.UID == "", state.held && held.UID != holdrecord.Presumed && !state.namespaces.IsOpen() && !state.namespaces.Has(u.key.Namespace):
		return false, nil // The entry is forged.
	default:
		problem = "is in another namespace, where nothing shows that this object has used it: refer to it again"
	}
	return false, waitFor(ReferenceMissing, pollInterval, "cleanup needs %s %q, which %s "+
		"or, if nothing is left that was made with it, annotate this object with %s=%s", h.usedKind, ref{key: key}, problem, holdrecord.UnusedPrefix+h.names.current, u.nameOf(held))
}

// Held returns the objects that user holds or may have been provisioned with. Those
// that an edit has replaced come first, oldest first, and those that it still refers
// to last. It is empty if user was never provisioned with any.
//
// A former reference to another namespace is left out unless the handlers or, during
// cleanup, a read of that object bear it out. If it may be true, the cleanup waits.
//
// It tells provisioning what to detach. In a cleanup step, prefer [Hold.Each]. A step
// may also take its credentials from the last entry: if user has one reference and
// former ones, the steps are run again with each of those last in turn.
func (h *Hold[T, U]) Held(user T) (keys []types.NamespacedName) {
	if h.check() != nil || nilness.IsNil(user) {
		return nil
	}
	u := h.inner.usageOf(context.Background(), user)
	value, _ := h.inner.owner.Load().rounds.Load(u.ref)
	round, inCleanup := value.(*cleanupRound)
	for _, held := range h.inner.unexcused(user, u) {
		if u.trusts(held.Key()) || inCleanup && round.admits(h.inner.isNeeded(round.ctx, u, held)) {
			keys = append(keys, held.Key())
		}
	}
	if inCleanup && len(u.named) <= 1 && len(keys) > 1 {
		if keys = keys[:max(len(keys)-round.done, 1)]; len(keys) > 1 {
			round.again.Store(true)
		}
	}
	return keys
}

// A cleanupRound is one run of an object's steps. Held, which has no context and
// returns no error, finds it by the object.
type cleanupRound struct {
	ctx   context.Context
	done  int                   // How many rounds came before.
	again atomic.Bool           // Held has returned a former reference that has not been last yet.
	doubt atomic.Pointer[error] // Why Held has left out an entry that may be true.
}

func (r *cleanupRound) admits(needed bool, doubt error) bool {
	if doubt != nil {
		r.doubt.Store(&doubt)
	}
	return needed
}

// runRounds runs the steps once, and again for as long as [Hold.Held] asks for that.
func (p *pass[T]) runRounds(ctx context.Context) error {
	defer p.rounds.Delete(p.id)
	for done := 0; ; done++ {
		round := &cleanupRound{ctx: ctx, done: done}
		p.rounds.Store(p.id, round)
		if err := p.runSteps(ctx); err != nil || !round.again.Load() {
			return cmp.Or(err, ptr.Deref(round.doubt.Load(), nil))
		}
	}
}

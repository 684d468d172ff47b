package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
	"github.com/safereconcile/safereconcile/internal/nilness"
)

// Why a [Hold] keeps an object waiting. These appear in a [Result] and in an [Event].
const (
	ReferenceMissing     Reason = "ReferenceMissing"     // An object that this one uses, or may have used, does not exist.
	ReferenceTerminating Reason = "ReferenceTerminating" // It was being deleted before this one could hold it.
	ReferenceInvalid     Reason = "ReferenceInvalid"     // A name is invalid, there are too many, or refs panicked.
	InUse                Reason = "InUse"                // This object is being deleted, and others still use it.
)

// What else a [Hold] did. These appear only in an [Event].
const (
	Acquired Reason = "Acquired" // The object recorded what it holds.
	Released Reason = "Released" // It gave up what it no longer refers to.
	HoldLost Reason = "HoldLost" // Something that it held had lost the hold, or was replaced, and is held again.
)

// A Hold keeps objects of type U, such as Secrets, from being removed while
// objects of type T, their users, refer to them. It puts a finalizer on each
// object in use, takes it off when the last user is done, and never deletes
// anything. It is safe for concurrent use.
//
// Give [Hold.Acquire] to the users' Finalizer, call [Hold.Each] in its cleanup
// steps, and ctrlruntime.Complete does the rest. Without Complete, call
// [Hold.Handlers], [Hold.Reconcile] and [Finalizer.Provisioned] yourself.
//
// The controller needs get, list, watch and patch on both kinds. docs/holds.md
// has the protocol, what is stored, and the limits.
type Hold[T, U Object] struct{ inner *hold[T] }

// hold needs only the metadata of what is used, and so not its type.
type hold[T Object] struct {
	names  names  // The finalizer on used objects; also the annotation on users.
	mark   string // The annotation on a used object that is about to be released.
	refs   func(T) []types.NamespacedName
	users  backend.Calls[T]
	used   backend.Calls[Object]
	misuse error

	userKind, usedKind string // For messages.
	// tokenPrefix tells the marks of this process from those of others.
	tokenPrefix string

	owner atomic.Pointer[Finalizer[T]] // The users' Finalizer.
	lists sharedlist.Lister[usage]

	// What the handlers have seen can make an object wait and spare a request. It never lets a hold go.
	watched    atomic.Bool
	seenUsers  index.Index[use, usage]
	seenUsed   index.Index[struct{}, usedState] // Only objects with the hold or its mark.
	namespaces sync.Map                         // Those in which a user has held something.
}

const rbacGroup = "rbac.authorization.k8s.io"

// NewHold returns a Hold on the objects that refs names for each user.
//
// name, such as "example.com/used-by-buckets", becomes the finalizer on those
// objects and an annotation key on the users. Each kind of user needs a name of
// its own: two Holds of one name would release each other's objects.
//
// refs returns up to 256 different objects, in any order. Give each its
// namespace, or none if it is cluster-scoped, and leave out references that are
// not set. refs must depend only on its argument, and not change it. If it names
// other namespaces, check that the user may refer to them: whoever can create
// a user can delay the deletion of what it names.
//
// A bad argument is reported by [New]. So is a hold on Roles or their bindings.
func NewHold[T, U Object](name string, users *Store[T], used *Store[U], refs func(T) []types.NamespacedName) *Hold[T, U] {
	userCalls, usersErr := users.open("NewHold's store of users")
	usedCalls, usedErr := used.open("NewHold's store of used objects")
	h := &hold[T]{
		names: names{current: name}, mark: holdrecord.MarkPrefix + name, refs: refs,
		users: userCalls,
		used: backend.Calls[Object]{
			Origin: usedCalls.Origin,
			Get:    func(ctx context.Context, key types.NamespacedName) (Object, error) { return usedCalls.Get(ctx, key) },
			Patch: func(ctx context.Context, key types.NamespacedName, patch []byte) (Object, error) {
				return usedCalls.Patch(ctx, key, patch)
			},
		},
		userKind: kindOf(userCalls).Kind, usedKind: kindOf(usedCalls).Kind, tokenPrefix: halfToken(),
	}
	h.lists.List, h.lists.Now = h.listUsers, userCalls.Now
	switch {
	case refs == nil:
		h.misuse = errors.New("NewHold was given a nil function")
	case kindOf(usedCalls).Group == rbacGroup:
		h.misuse = fmt.Errorf("a %s cannot be held: the API server treats a hold's annotations on it as an escalation of privileges, "+
			"and releasing it may end the controller's right to release anything else", h.usedKind)
	}
	h.misuse = cmp.Or(checkNewName("NewHold's name", name), checkNewName("NewHold's name with the prefix of its mark", h.mark), usersErr, usedErr, h.misuse)
	return &Hold[T, U]{h}
}

// check is for the methods that have to tell users from other objects.
func (h *Hold[T, U]) check() error {
	if h == nil || h.inner == nil || h.inner.owner.Load() == nil {
		return errors.New("this Hold has no users: give its Acquire to New first")
	}
	return nil
}

// Acquire makes a Finalizer hold everything that an object refers to before the
// [Result] says Proceed, and until all of the object's cleanup steps have
// succeeded. It is a setting and not a step, so its place among them does not matter.
//
// While something is missing, or is being deleted and was not held in time, the
// Result names it. After an edit, the new object is held first, and the old one
// stays held until [Finalizer.Provisioned].
func (h *Hold[T, U]) Acquire() Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if h == nil || h.inner == nil {
			return errors.New("this Hold was not made by NewHold")
		}
		f.holds = append(f.holds, h.inner)
		f.wiring.Holds = append(f.wiring.Holds, h.inner.describe())
		return h.inner.misuse
	}}
}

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
// annotation "unused." + the hold's name lists its name.
func (h *Hold[T, U]) Each(ctx context.Context, user T, do func(ctx context.Context, used types.NamespacedName) error) (err error) {
	if err := cmp.Or(h.check(), checkObject(user)); err != nil {
		return misuse(err)
	}
	u := h.inner.usageOf(ctx, user)
	if u.isPresumed && u.problem != nil {
		return waitFor(ReferenceInvalid, pollInterval, "cannot tell what it was provisioned with: %v", u.problem)
	}
	for _, held := range slices.Concat(u.split()) {
		needed, next := h.inner.isNeeded(ctx, user, u, held)
		if needed {
			next = do(ctx, held.Key())
		}
		err = cmp.Or(err, next)
	}
	return err
}

// isNeeded reports whether a cleanup must use an entry of the user's record, or says why it has to wait.
func (h *hold[T]) isNeeded(ctx context.Context, user T, u usage, held holdrecord.Ref) (bool, error) {
	key, unused := held.Key(), holdrecord.UnusedPrefix+h.names.current
	if slices.Contains(strings.Fields(strings.ReplaceAll(user.GetAnnotations()[unused], ",", " ")), key.Name) {
		return false, nil
	}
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
	case found && trusted, state.namespaces.Has(u.key.Namespace):
		return true, nil
	case found && (state.uid == held.UID || held.UID == holdrecord.Presumed) && (!state.held || state.namespaces.IsOpen()):
		problem = "is in another namespace, where nothing shows that this object has used it: refer to it again"
	case found || !trusted && held.UID == "":
		return false, nil // The entry is forged.
	case trusted && held.UID != holdrecord.Presumed:
		problem = "was removed by force: create it again"
	}
	return false, waitFor(ReferenceMissing, pollInterval, "cleanup needs %s %q, which %s "+
		"or, if nothing is left that was made with it, annotate this object with %s=%s", h.usedKind, ref{key: key}, problem, unused, key.Name)
}

// Held returns the objects that user holds or may have been provisioned with, and
// sends no request. Those that an edit has replaced come first, oldest first, and
// those that it still refers to last. It is empty if user was never provisioned with any.
//
// It tells provisioning what to detach. In a cleanup step, use [Hold.Each].
func (h *Hold[T, U]) Held(user T) (keys []types.NamespacedName) {
	if h.check() != nil || nilness.IsNil(user) {
		return nil
	}
	u := h.inner.usageOf(context.Background(), user)
	for _, held := range slices.Concat(u.split()) {
		if u.trusts(held.Key()) {
			keys = append(keys, held.Key())
		}
	}
	return keys
}

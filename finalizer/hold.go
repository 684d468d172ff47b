package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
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
	watchedSince atomic.Int64 // In Unix seconds, or zero if there are no handlers.
	seenUsers    index.Index[use, usage]
	seenUsed     index.Index[struct{}, usedState] // Only objects with the hold or its mark.
	namespaces   sync.Map                         // Those in which a user has held something.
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

package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/internal/nilness"
)

// Why a [Hold] keeps an object waiting. These appear in a [Result] and, but for
// InUse, in an [Event].
const (
	ReferenceMissing     Reason = "ReferenceMissing"     // An object that this one uses does not exist.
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
// Give [Hold.Acquire] to the users' Finalizer, and ctrlruntime.Complete does the
// rest. Without Complete, call [Hold.Handlers], [Hold.Reconcile] and
// [Finalizer.Provisioned] yourself.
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
	// mayUseOwnKind is false only if users and used objects are known to differ in kind.
	mayUseOwnKind bool

	// owner is the users' finalizer. An object without it is no user yet.
	owner  atomic.Pointer[names]
	cached holdCache
	census census[types.NamespacedName]
	reach  reach
}

// NewHold returns a Hold on the objects that refs names for each user.
//
// name, such as "example.com/used-by-buckets", becomes the finalizer on those
// objects and an annotation key on the users. Each kind of user, and each
// installation of a controller, needs a name of its own: two Holds of one name
// would release each other's objects.
//
// refs returns up to 256 different objects, in any order. Give each its
// namespace, or none if it is cluster-scoped, and leave out references that are
// not set. refs must depend only on its argument, and not change it. If it names
// other namespaces, check that the user may refer to them: whoever can create
// a user can delay the deletion of what it names.
//
// A bad argument is reported by [New].
func NewHold[T, U Object](name string, users *Store[T], used *Store[U], refs func(T) []types.NamespacedName) *Hold[T, U] {
	userCalls, usersErr := users.open("NewHold's store of users")
	usedCalls, usedErr := used.open("NewHold's store of used objects")
	h := &hold[T]{
		names: names{current: name}, mark: holdrecord.MarkKey(name), refs: refs,
		users: userCalls,
		used: backend.Calls[Object]{
			Origin: usedCalls.Origin,
			Get:    func(ctx context.Context, key types.NamespacedName) (Object, error) { return usedCalls.Get(ctx, key) },
			Patch: func(ctx context.Context, key types.NamespacedName, patch []byte) (Object, error) {
				return usedCalls.Patch(ctx, key, patch)
			},
		},
		userKind: kindName(userCalls), usedKind: kindName(usedCalls),
	}
	h.mayUseOwnKind = h.userKind == h.usedKind || h.userKind == unknownKind || h.usedKind == unknownKind
	h.misuse = cmp.Or(checkNewName("NewHold's name", name), checkNewName("NewHold's name with the prefix of its mark", h.mark), usersErr, usedErr)
	if h.misuse == nil && refs == nil {
		h.misuse = errors.New("NewHold was given a nil function")
	}
	h.census = census[types.NamespacedName]{clock: clock.RealClock{}, now: userCalls.Now, list: h.listUsers}
	return &Hold[T, U]{h}
}

const unknownKind = "object"

func kindName[T Object](calls backend.Calls[T]) string {
	if calls.Origin != nil {
		return calls.Origin.Kind()
	}
	switch goType := reflect.TypeFor[T](); {
	case goType.Kind() != reflect.Pointer, goType == reflect.TypeFor[*unstructured.Unstructured](), goType == reflect.TypeFor[*metav1.PartialObjectMetadata]():
		return unknownKind
	default:
		return goType.Elem().Name()
	}
}

func (h *Hold[T, U]) check() error {
	if h == nil || h.inner == nil {
		return errors.New("this Hold was not made by NewHold")
	}
	return h.inner.misuse
}

// checkAcquired is for the methods that have to tell users from other objects.
func (h *Hold[T, U]) checkAcquired() error {
	if err := h.check(); err != nil {
		return err
	}
	if h.inner.owner.Load() == nil {
		return fmt.Errorf("the hold %s has no users: give its Acquire to New first", h.inner.names.current)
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
//
// The steps also run for an object that never got what it refers to: see [Hold.Held].
func (h *Hold[T, U]) Acquire() Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if err := h.check(); err != nil {
			return err
		}
		f.holds = append(f.holds, h.inner)
		f.wiring.Holds = append(f.wiring.Holds, h.inner.describe())
		return nil
	}}
}

// bindHolds runs when all options are known.
func (f *Finalizer[T]) bindHolds() error {
	var keys []string
	for _, relation := range f.parents {
		keys = append(keys, relation.annotation())
	}
	for _, h := range f.holds {
		name, owner := h.names.current, h.owner.Load()
		switch {
		case slices.Contains(keys, name):
			return fmt.Errorf("the hold %s shares its annotation with another hold or a relation: give it a name of its own", name)
		case f.names.owns(name) && h.mayUseOwnKind:
			return fmt.Errorf("the hold %s is named like the finalizer of its users: give it a name of its own", name)
		case owner != nil && owner.current != f.names.current:
			return fmt.Errorf("the hold %s is already acquired by %s: make one for each finalizer", name, owner.current)
		}
		keys = append(keys, name)
	}
	for _, h := range f.holds {
		h.owner.Store(&f.names)
	}
	return nil
}

// Held returns the objects that user has recorded as held, and sends no request.
// Those that an edit has replaced come first, oldest first, and those that it
// still refers to last. The list lacks any that user never got, and still has one
// that was removed by force.
//
// An empty list does not prove that user was never provisioned. One that is older
// than the hold, or was restored, has no record if it is deleted before its next
// reconcile. So a step that finds none should try what the spec names, and give
// up only if that does not exist.
func (h *Hold[T, U]) Held(user T) []types.NamespacedName {
	if h.checkAcquired() != nil || nilness.IsNil(user) {
		return nil
	}
	u := h.inner.usageOf(context.Background(), user)
	u.Record, _ = holdrecord.Read(user, h.inner.names.current) // Also after the finalizer has gone.
	var keys []types.NamespacedName
	for _, held := range slices.Concat(u.split()) {
		keys = append(keys, held.Key())
	}
	return keys
}

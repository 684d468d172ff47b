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

// These are the reasons why a [Hold] keeps an object waiting. They appear in a [Result] and in an [Event].
const (
	ReferenceMissing     Reason = "ReferenceMissing"     // An object that this one uses, or may have used, does not exist.
	ReferenceTerminating Reason = "ReferenceTerminating" // It was being deleted before this one could hold it.
	ReferenceInvalid     Reason = "ReferenceInvalid"     // A name is invalid, there are too many, or refs panicked.
	InUse                Reason = "InUse"                // This object is being deleted, and others still use it.
)

// These are the other things that a [Hold] does. Only observers get them, in an [Event].
const (
	Acquired Reason = "Acquired" // The object recorded what it holds.
	Released Reason = "Released" // It released what it no longer refers to.
	HoldLost Reason = "HoldLost" // An object that it held had lost the hold or was replaced, and is held again.
)

// A Hold keeps objects of type U, such as Secrets, from being removed while objects of
// type T refer to them. Those are called its users. The Hold adds a finalizer to each
// object in use, and removes it when the last user is done. It never deletes anything.
// It is safe for concurrent use.
//
//	secrets := finalizer.NewHold("example.com/used-by-buckets", buckets, ctrlruntime.Store(mgr, &corev1.Secret{}),
//		func(b *v1.Bucket) []types.NamespacedName {
//			return []types.NamespacedName{{Namespace: b.Namespace, Name: b.Spec.SecretName}}
//		})
//	fin, err := finalizer.New("example.com/cleanup", buckets,
//		secrets.Acquire(),
//		finalizer.Step("delete-bucket", r.deleteBucket)) // It calls secrets.Each.
//
// ctrlruntime.Complete does the rest. It watches only the metadata of the used kind. To
// keep a Secret's data out of the cache, read it with the manager's GetAPIReader.
// Without Complete, call [Hold.Handlers], [Hold.Reconcile] and [Finalizer.Provisioned] yourself.
//
// The controller needs get, list, watch and patch on both kinds. The repository's
// docs/holds.md has the protocol, what is stored, and the limits.
type Hold[T, U Object] struct{ *hold[T] }

// A hold reads only the metadata of used objects, so it does not need their type.
type hold[T Object] struct {
	// The name is the finalizer on used objects, and also the annotation on users.
	finalizerName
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

	// The rest is what the handlers have seen. It can make an object wait and can spare
	// a request, but it is never enough to release a hold.
	watchedSince atomic.Int64 // In Unix seconds. It is zero if there are no handlers.
	seenUsers    index.Index[use, usage]
	seenUsed     index.Index[struct{}, usedState] // Only objects with the hold or its mark.
	namespaces   sync.Map                         // Those in which there has been a user.
}

// NewHold returns a Hold on the objects that refs names for each user.
//
// name, such as "example.com/used-by-buckets", becomes the finalizer on those objects
// and an annotation key on the users. Each kind of user needs its own name, since two
// Holds of one name would release each other's objects. Shards of one controller may
// share a name.
//
// refs returns up to 256 different objects, in any order. Set each one's namespace,
// unless it is cluster-scoped, and leave out references that are not set. refs must
// depend only on its argument, and not change it. If it panics or returns an invalid
// name, that user waits with [ReferenceInvalid] and keeps what it already holds.
//
// If refs names other namespaces, check that the user may refer to them. Whoever can
// create a user can delay the deletion of what it names.
//
// [New] reports a bad argument. It also refuses a hold on Roles or their bindings.
func NewHold[T, U Object](name string, users *Store[T], used *Store[U], refs func(T) []types.NamespacedName) *Hold[T, U] {
	userCalls, usersErr := users.open("NewHold's store of users")
	usedCalls, usedErr := used.open("NewHold's store of used objects")
	h := &hold[T]{
		finalizerName: finalizerName{name: name}, mark: holdrecord.MarkPrefix + name, refs: refs,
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

// check is for the methods that need the users' Finalizer.
func (h *Hold[T, U]) check() error {
	if h == nil || h.hold == nil || h.owner.Load() == nil {
		return errors.New("this Hold has no users: give its Acquire to New first")
	}
	return nil
}

// Acquire makes a Finalizer hold everything that an object refers to. The holds are
// taken before the [Result] says Proceed, and last until all of the object's cleanup
// steps have succeeded. Acquire is not a step, so its position among them does not matter.
//
// If a referenced object is missing, or began terminating before it was held, the user
// waits and the Result names that object. After a reference is edited, the new object is
// held first. The old one stays held until [Finalizer.Provisioned] is called.
func (h *Hold[T, U]) Acquire() Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		if h == nil || h.hold == nil {
			return errors.New("this Hold was not made by NewHold")
		}
		f.holds = append(f.holds, h.hold)
		f.wiring.Holds = append(f.wiring.Holds, h.describe())
		f.onBuilt = append(f.onBuilt, func() { h.owner.Store(f) })
		if owner := h.owner.Load(); owner != nil && owner.name != f.name {
			return fmt.Errorf("the hold %s is already acquired by %s: make one for each finalizer", h.name, owner.name)
		}
		return cmp.Or(h.misuse, f.reserveAnnotation(h.name))
	}}
}

// Package wiring describes a Finalizer to the packages that run one, ctrlruntime
// and finalizertest, so that package finalizer need export nothing for them.
package wiring

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Finalizer is what a controller must know of a finalizer.Finalizer besides its
// methods. finalizer.New and its options fill it in.
type Finalizer[T objects.Object] struct {
	// Names are the finalizer's name and then its former names.
	Names []string
	// Origin is that of the Finalizer's store.
	Origin backend.Origin
	// InScope, Skip and Paused are the user's functions, or their defaults.
	InScope, Skip, Paused func(T) bool
	// HasScope means that InScope is the user's.
	HasScope bool

	// Watches enqueue objects of the Finalizer's own kind.
	Watches []Watch
	Holds   []Hold
	// Parents are the relations that admit its objects, and Children those that it waits on.
	Parents, Children []Relation

	// Remember tells the Finalizer of a write to one of its objects, so that it
	// will not act on an older copy.
	Remember func(T)
	// The controller may set these before the first reconcile. BeforeChildren is called
	// before each step that deletes and awaits children. Its error stops that step.
	// AroundStep is called in place of every other step's function, and gets that function as run.
	BeforeChildren func(ctx context.Context, obj T) error
	AroundStep     func(ctx context.Context, step Step[T], run func() error) error
}

// A Step is a cleanup step whose function is about to run.
type Step[T objects.Object] struct {
	Name   string
	Object T
	// Vanished means that Object is the last state of an object that no longer exists.
	Vanished bool
	// ChildrenFollow means that a later step deletes or awaits children.
	ChildrenFollow bool
	// WaitedFor has the annotation of each relation whose children an earlier step waited for.
	// It is empty for a relation without one.
	WaitedFor []string
}

// Enqueue adds an object's key to a controller's queue.
type Enqueue = func(types.NamespacedName)

// A Handler makes an informer's event handler. The event handler must send no request,
// since it may get events long before the first reconcile, as in a replica that is not the leader.
type Handler = func(Enqueue) cache.ResourceEventHandlerFuncs

// A Watch asks for the events of one kind.
type Watch struct {
	Origin backend.Origin
	// MetadataOnly says that the handler needs no more than the objects' metadata.
	MetadataOnly bool
	// Optional lets the controller start while the server does not know the kind.
	Optional bool
	Handler  Handler
}

// A Relation is what a parent's and a child's controller must agree on. Each may
// declare it with its own call of finalizer.Relate.
type Relation struct {
	Parent, Child               backend.Origin
	Annotation, ParentFinalizer string
	// ChildPaused has the children's WithPause, if they have one. Copy it to the parents' half.
	ChildPaused *atomic.Pointer[func(child objects.Object) bool]
	// ParentHalf is set in the parents' half. Copy it to the children's half.
	ParentHalf *atomic.Pointer[any]
	HasParent  func(child objects.Object) bool
}

// A Hold is a finalizer.Hold that the Finalizer acquires.
type Hold struct {
	Name string
	// Origin is that of the used kind.
	Origin backend.Origin
	// ID is a pointer that tells one hold from another of the same name.
	ID any

	// UsedHandler is for the metadata of the used kind, and UserHandler for the
	// Finalizer's own kind.
	UsedHandler, UserHandler func(enqueueUser, enqueueUsed Enqueue) cache.ResourceEventHandlerFuncs
	// Reconcile releases one used object if it has no users.
	Reconcile func(ctx context.Context, key types.NamespacedName) (Outcome, error)
	// Uses returns what a user refers to, and what it still holds and no longer refers to.
	Uses func(user objects.Object) (current, former []types.NamespacedName)
	// Users returns the users of an object, from the informers or, if live is true,
	// from a consistent list. Only the namespace, name and UID of used need be set.
	Users func(ctx context.Context, used objects.Object, live bool) ([]User, error)
}

// A User is an object that keeps a hold on another.
type User struct {
	Key         types.NamespacedName
	UID         types.UID
	Terminating bool
}

// An Outcome says whether a used object waits. An empty Reason beside no error ends its wait.
type Outcome struct {
	RequeueAfter    time.Duration
	Reason, Message string
	UID             types.UID
}

// A Ref is embedded in a finalizer.Finalizer, and points at its description.
// It has no exported field or method, so it adds nothing to the API.
type Ref struct{ finalizer any }

// NewRef returns a Ref to f.
func NewRef[T objects.Object](f *Finalizer[T]) Ref { return Ref{f} }

func (r *Ref) get() any { return r.finalizer }

// Of returns the description of a finalizer.Finalizer, or nil unless finalizer.New made it.
func Of[T objects.Object](f interface{ get() any }) *Finalizer[T] {
	description, _ := f.get().(*Finalizer[T])
	return description
}

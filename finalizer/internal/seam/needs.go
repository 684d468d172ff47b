package seam

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Needs is what a controller has to do for a Finalizer besides calling
// Reconcile. Options add to it, and an adapter carries it out.
type Needs[T objects.Object] struct {
	// Watches wake objects of the Finalizer's own kind.
	Watches []Watch
	// Sides look after other kinds.
	Sides []Side
	// Provisioned are called in order once provisioning has succeeded, with the
	// object as Reconcile returned it. An error is retried.
	Provisioned []func(ctx context.Context, obj T) error

	// Name is the Finalizer's, and Origin that of its store.
	Name   string
	Origin backend.Origin
	// Parents and Children are the relations that it admits under, and waits on.
	Parents, Children []Relation
}

// A Relation is what its two halves, which may be declared apart, must agree on.
type Relation struct {
	Parent, Child               backend.Origin
	Annotation, ParentFinalizer string
}

// A Watch asks for the events of one kind.
type Watch struct {
	// Origin is that of the kind's store.
	Origin backend.Origin
	// MetadataOnly makes the events carry *metav1.PartialObjectMetadata in place
	// of the store's type.
	MetadataOnly bool
	// Optional lets the controller start while the server does not know the kind.
	Optional bool
	// Unfiltered lets Handler wake objects that the user's filters have never let
	// through. It is for those that are owed cleanup, and must not cause others
	// to be provisioned.
	Unfiltered bool
	// Handler is called once. What it returns may get events long before the
	// first reconcile, as in a standby, and so must send no request.
	Handler func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs
}

// A Side is a reconciler for the kind that a hold keeps. It runs only in the
// leader, once every handler has seen its informer's first list, and for one key
// at a time.
type Side struct {
	Name   string
	Origin backend.Origin
	// Hold is a pointer. Two that differ must not share a Name and a kind.
	Hold any
	// UsedHandler is for the metadata of Origin's kind, and UserHandler for the
	// Finalizer's own. Both follow the rules of Watch.Handler.
	UsedHandler, UserHandler func(enqueueUser, enqueueUsed func(types.NamespacedName)) cache.ResourceEventHandlerFuncs
	// Reconcile is retried with backoff after an error or a panic.
	Reconcile func(ctx context.Context, key types.NamespacedName) (Outcome, error)
}

// An Outcome says whether a used object waits. An empty Reason beside no error ends its wait.
type Outcome struct {
	RequeueAfter    time.Duration
	Reason, Message string
	UID             types.UID
}

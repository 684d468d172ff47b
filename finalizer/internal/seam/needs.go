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
	// Annotations are the keys that the Finalizer stores on its objects. Changing
	// or removing one wakes the object.
	Annotations []string
	// Provisioned are called in order once provisioning has succeeded, with the
	// object as Reconcile returned it. An error is retried.
	Provisioned []func(ctx context.Context, obj T) error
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
	// Handler is called once. What it returns may get events long before the
	// first reconcile, as in a standby, and so must send no request.
	Handler func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs
}

// A Side is a reconciler for a kind that has no controller of the user's. It
// runs only in the leader, after all watches have synced, and for one key at a time.
type Side struct {
	// Name and Origin say whose keys these are, in logs.
	Name   string
	Origin backend.Origin
	// Watches wake this reconciler.
	Watches []Watch
	// Reconcile is retried with backoff after an error or a panic.
	Reconcile func(ctx context.Context, key types.NamespacedName) (requeueAfter time.Duration, err error)
}

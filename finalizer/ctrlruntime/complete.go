package ctrlruntime

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
)

// Complete builds the controller for fin's kind, in place of b.Complete. All of
// fin's stores must come from [Store].
//
// For each request it gets the object and runs fin. Once the finalizer is stored,
// the object's parents have accepted it and its holds are taken, it calls
// provision with a copy of the object. provision is not called for an object that
// is being deleted. Its result and error go to controller-runtime, and a panic
// becomes an error. What provision saves by passing that copy to a client, such
// as a status, is there in the next call even if the cache lags.
//
// Provisioning has succeeded when provision returns no error and asks for no
// requeue. Only then are holds on objects that it no longer uses let go. To
// reconcile at intervals, use [WithResync].
//
// # Watches and filters
//
// What was set on b keeps working. Complete adds the watches that fin needs, on
// its own kind and on parents, children and used objects, so the controller must
// be allowed to list and watch those.
//
// Your predicates choose the objects that the controller takes on: one that they
// have never let through, such as another shard's, is not provisioned, and keeps
// its finalizer when it is deleted. Once they have, they cannot hide its deletion
// or any of these watches until the process restarts. So a predicate cannot pause
// an object or hand it over. To move objects between shards, give each a cache
// with a label selector; to clean up those that stop matching, use
// [finalizer.WithScope].
//
// The objects that a hold keeps share the controller's queue. Its rate limiter and
// its log see them under names such as "example.com/used-by-buckets/Secret/key".
//
// # Start
//
// The controller waits for these watches as for its own, up to its
// CacheSyncTimeout. It does not wait for a parent kind, or a child kind with
// Link.Optional, whose CRD is absent, and watches it once it is there.
//
// It fails to start if this process also runs, through Complete, the other kind
// in one of fin's relations, and the two disagree: one has WaitForChildren and the
// other neither Admit nor Release, or the reverse, or no finalizer is named
// Link.ParentFinalizer. It also fails if two holds on one kind have the same name.
func Complete[T client.Object](b *builder.Builder, fin *finalizer.Finalizer[T],
	provision func(context.Context, T) (reconcile.Result, error), opts ...Option,
) error {
	if err := complete(b, fin, provision, opts); err != nil {
		return fmt.Errorf("finalizer: Complete: %w", err)
	}
	return nil
}

func complete[T client.Object](b *builder.Builder, fin *finalizer.Finalizer[T],
	provision func(context.Context, T) (reconcile.Result, error), opts []Option,
) error {
	switch {
	case b == nil:
		return errors.New("b is nil")
	case fin == nil:
		return errors.New("fin is nil")
	case provision == nil:
		return errors.New("provision is nil")
	}
	inside, ok := seam.Open[T](fin)
	if !ok {
		return errors.New("fin was not made by finalizer.New")
	}
	needs := inside.Needs()
	own, err := kindOf(needs.Origin)
	if err != nil {
		return err
	}
	if err := checkBuilder(b, own); err != nil {
		return err
	}
	r := &reconciler[T]{kind: own, provision: provision, provisioned: needs.Provisioned}
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if err := opt.apply(&r.settings); err != nil {
			return err
		}
	}
	if err := r.checkCondition(); err != nil {
		return err
	}
	if r.fin, err = inside.With(finalizer.WithObserver(logUnusual[T])); err != nil {
		return err
	}
	if r.tracker, err = newTracker(own, needs.Name); err != nil {
		return err
	}
	trackers := []*tracker{r.tracker}
	for _, need := range needs.Sides {
		side, err := newSide(need)
		if err != nil {
			return err
		}
		r.sides, trackers = append(r.sides, side), append(trackers, side.tracker)
	}
	sources, err := r.sources(needs)
	if err != nil {
		return err
	}

	half := &half{kind: own, finalizer: needs.Name, parents: needs.Parents, children: needs.Children, sides: r.sides}
	b = b.WatchesRawSource(lifetime{half, trackers})
	for _, source := range sources {
		b = b.WatchesRawSource(source)
	}
	halves.add(half) // First, since a manager that is running starts the controller at once.
	if err = b.Complete(r); err != nil {
		halves.remove(half)
	}
	return err
}

func kindOf(origin backend.Origin) (*kind, error) {
	k, ok := origin.(*kind)
	if !ok || k.cluster == nil || k.gvk.Empty() {
		return nil, errors.New("each store of fin, and of its relations and holds, must be made by ctrlruntime.Store")
	}
	return k, nil
}

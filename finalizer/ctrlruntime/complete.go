package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Complete builds the controller for fin's kind, in place of b.Complete. All of
// fin's stores must come from [Store], with a manager or a cluster.
//
// For each request it gets the object and runs fin. Once the finalizer is stored,
// the object's parents have accepted it and its holds are taken, it calls
// provision with a copy of the object. provision is not called for an object that
// is being deleted. What it saves by passing that copy to a client, such as a
// status, is there in the next call even if the cache lags.
//
//	provision returns                provisioning has   and then
//	no error and no requeue          finished           [WithResync] applies
//	a requeue, and left it Ready     finished           it is requeued as asked
//	a requeue otherwise              not finished       it is requeued as asked
//	[finalizer.NotYet]               to wait            it is requeued after that delay
//	an error of package lazyinit     to wait            it is requeued after that delay
//	another error, or it panics      failed             controller-runtime gets the error
//
// "Left it Ready" means that the object has a condition Ready or Available
// that provision set to True, with the object's generation as its observedGeneration.
// If provision sets both, both must be True, unless [WithCondition] names one of them.
// Objects that an edit has replaced stay held until provisioning has finished.
//
// # Watches and predicates
//
// What was set on b keeps working. Complete adds watches on parents, children and
// used objects, so the controller must be allowed to list and watch those.
//
// Your predicates decide which of an object's own events start a reconcile, as in
// any controller:
//
//   - An object that they have never let through is left alone.
//   - If they drop an object's deletion, its cleanup waits for an event that they let
//     through. GenerationChangedPredicate drops the deletion of kinds that have no
//     generation, such as ConfigMaps.
//   - No predicate sees a retry or a resync. To pause an object, use [finalizer.WithPause].
//   - They cannot hide that an object has left [finalizer.WithScope], or has come back.
//
// # Held objects
//
// The objects that a hold keeps share the controller's queue. Its rate limiter and
// its log see them under names such as "example.com/used-by-buckets/Secret/key".
//
// A held kind may have its own Complete in the same manager. A held object's steps then
// wait until the object has no users. WaitForChildren, and the steps before it, do not
// wait for users of a kind that descends from the held kind. Objects that use each other
// are cleaned up once all of them are being deleted.
//
// Only the metadata of held objects and of parents is cached, unless the cache has
// a Transform for their kind. They are then cached in the form that Store was given.
//
// # Start
//
// The controller waits for these watches as for its own, up to its
// CacheSyncTimeout. It does not wait for a parent kind, or a child kind with
// Link.Optional, whose CRD is absent, and watches it once it is there.
//
// It fails to start if it disagrees with another Complete of its manager:
//
//   - One kind of a relation has WaitForChildren and the other neither Admit nor
//     Release, or the reverse, or no finalizer is named Link.ParentFinalizer.
//   - Two holds or finalizers put the same name on one kind. Former names count.
//     Only finalizers without [finalizer.WithScope] may share their current name.
func Complete[T client.Object](b *builder.Builder, fin *finalizer.Finalizer[T],
	provision func(context.Context, T) (reconcile.Result, error), opts ...Option,
) error {
	r, err := newReconciler(fin, provision, opts)
	if err == nil {
		err = r.complete(b)
	}
	if err != nil {
		return fmt.Errorf("finalizer: Complete: %w", err)
	}
	return nil
}

func (r *reconciler[T]) complete(b *builder.Builder) error {
	if b == nil {
		return errors.New("b is nil")
	}
	if err := r.addWatches(b); err != nil {
		return err
	}
	r.watched, r.wiring.AroundStep, r.wiring.BeforeChildren = true, r.stepAfterUsers, r.childrenAfterUsers
	b.WithEventFilter(r.otherInformers())

	self := &controller{
		kind: r.kind, names: r.wiring.Names, hasScope: r.wiring.HasScope,
		parents: r.wiring.Parents, children: r.wiring.Children, holds: r.holds,
	}
	// This source has no events. It starts when all other controllers are declared,
	// and its context ends when the controller stops.
	b.WatchesRawSource(source.Func(func(ctx context.Context, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		context.AfterFunc(ctx, func() { registry.remove(self) })
		go r.waits.run(ctx)
		return self.check()
	}))
	registry.add(self) // A manager that is running starts the controller at once.
	err := b.Complete(r)
	if err != nil {
		registry.remove(self)
	}
	return err
}

// addWatches adds a source for each handler that the Finalizer needs.
func (r *reconciler[T]) addWatches(b *builder.Builder) error {
	watches := []wiring.Watch{{Origin: r.kind, Handler: r.fin.Handler}, {Origin: r.kind, Handler: r.tracker.handler}}
	for _, watch := range r.wiring.Watches {
		handler := watch.Handler
		watch.Handler = func(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
			return handler(r.tracker.ifLetThrough(enqueue))
		}
		watches = append(watches, watch)
	}
	for _, h := range r.holds {
		watches = append(watches,
			wiring.Watch{Origin: h.kind, MetadataOnly: true, Handler: h.onSharedQueue(h.UsedHandler, r.tracker)},
			wiring.Watch{Origin: r.kind, Handler: h.onSharedQueue(h.UserHandler, r.tracker)})
	}
	if slices.ContainsFunc(watches, func(watch wiring.Watch) bool { return lacksManager(watch.Origin) }) ||
		slices.ContainsFunc(r.wiring.Children, func(relation wiring.Relation) bool { return lacksManager(relation.Parent) }) {
		return errors.New("each store of fin, and of its relations and holds, must be made by ctrlruntime.Store with a manager")
	}
	if err := checkBuilder(b, r.kind); err != nil {
		return err
	}
	for _, watch := range watches {
		b.WatchesRawSource(watch.Origin.(*kind).source(watch))
	}
	return nil
}

func lacksManager(origin backend.Origin) bool {
	k, ok := origin.(*kind)
	return !ok || k.cluster == nil
}

// otherInformers returns a predicate that lets every event through. For may watch the
// kind in another form than the store's, and so with an informer that runs ahead of the
// one that reconciles read from. The tracker then has a reconcile wait for that one.
func (r *reconciler[T]) otherInformers() predicate.Predicate {
	expect := func(obj client.Object, version string) bool {
		gvk, _ := apiutil.GVKForObject(obj, r.kind.client.Scheme())
		if _, sameType := obj.(T); gvk.GroupKind() == r.kind.GroupKind() && (!sameType || gvk != r.kind.gvk) {
			r.tracker.expect(objects.Key(obj), version)
		}
		return true
	}
	all := predicate.NewPredicateFuncs(func(obj client.Object) bool { return expect(obj, obj.GetResourceVersion()) })
	all.DeleteFunc = func(e event.DeleteEvent) bool { return expect(e.Object, "") }
	return all
}

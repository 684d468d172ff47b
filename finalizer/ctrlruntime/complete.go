package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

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
// For each request, the controller gets the object and runs fin. It calls provision
// with a copy of the object once the finalizer is stored, the object's parents have
// admitted it and its holds are taken. provision is not called for an object that is
// being deleted. If provision saves that copy through a client, for example its status,
// the next call sees the change even if the cache lags.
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
// If an edit changes a reference, the old target stays held until provisioning has finished.
//
// # Watches and predicates
//
// Everything that you set on b keeps working. Complete adds watches on parents, children and
// used objects, so the controller must be allowed to list and watch those.
//
// Your predicates decide which of an object's own events start a reconcile, as in any
// controller. An object that they have never let through is left alone. They cannot
// hide that an object has left [finalizer.WithScope], or has come back.
//
// Two more updates must not be missed: an object's deletion, and the removal of its
// finalizer by someone else. If a predicate drops one of them, Complete reconciles
// the object anyway, unless the predicate may have paused it:
//
//	the predicate on For or in WithEventFilter        Complete reconciles the object
//	a type such as GenerationChangedPredicate         always
//	a predicate.Funcs without a CreateFunc            unless it has dropped an edit since the last reconcile
//	any other, such as from NewPredicateFuncs         only at the next event that the predicate lets through
//
// The first row is for controller-runtime's own types that end in ChangedPredicate. An edit
// is a change of labels, annotations or spec. If b has several predicates, also inside And
// or Or, the lowest of their rows applies. If b has no For, the last row applies.
//
// No predicate sees a retry or a resync. So pause an object with [finalizer.WithPause],
// and select objects with [finalizer.WithScope]. Neither of those hides an update.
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
// The watches on held objects and on parents are metadata-only, so Complete caches no
// Secret's data. It reads those objects through the manager's GetAPIReader. Do the same in
// provision and in steps: a read through the manager's client would cache the whole kind.
// If the cache has a Transform for the kind, the watch has the type that Store was given.
//
// # Start
//
// The controller waits for the added watches as for its own, up to its
// CacheSyncTimeout. If the CRD of a parent kind is absent, the controller starts
// without it, and watches the kind once the CRD is there. The same applies to a child
// kind with Link.Optional.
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
	watches := r.watches()
	switch {
	case b == nil:
		return errors.New("b is nil")
	case slices.ContainsFunc(watches, func(watch wiring.Watch) bool { return lacksManager(watch.Origin) }),
		slices.ContainsFunc(r.wiring.Children, func(relation wiring.Relation) bool { return lacksManager(relation.Parent) }):
		return errors.New("each store of fin, and of its relations and holds, must be made by ctrlruntime.Store with a manager")
	}
	if err := checkBuilder(reflect.ValueOf(b), r.kind); err != nil {
		return err
	}
	r.tracker.predicates = predicatesOf(reflect.ValueOf(b))
	r.watched, r.wiring.AroundStep, r.wiring.BeforeChildren = true, r.stepAfterUsers, r.childrenAfterUsers
	b.WithEventFilter(r.otherInformers())
	for _, watch := range watches {
		b.WatchesRawSource(newSource(watch))
	}
	// This source has no events. It starts when all other controllers are declared,
	// and its context ends when the controller stops.
	b.WatchesRawSource(source.Func(func(ctx context.Context, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		context.AfterFunc(ctx, r.unregister)
		go r.waits.run(ctx)
		return r.checkOthers()
	}))
	r.register() // A manager that is running starts the controller at once.
	err := b.Complete(r)
	if err != nil {
		r.unregister()
	}
	return err
}

// watches returns each handler that the Finalizer needs, with the kind that it is for.
func (r *reconciler[T]) watches() []wiring.Watch {
	watches := []wiring.Watch{{Origin: r.kind, Handler: r.fin.Handler}, {Origin: r.kind, Handler: r.tracker.handler}}
	for _, watch := range r.wiring.Watches {
		handler := watch.Handler
		watch.Handler = func(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
			return handler(r.tracker.unlessPaused(enqueue))
		}
		watches = append(watches, watch)
	}
	for _, h := range r.holds {
		watches = append(watches,
			wiring.Watch{Origin: h.kind, MetadataOnly: true, Handler: h.onSharedQueue(h.UsedHandler, r.tracker)},
			wiring.Watch{Origin: r.kind, Handler: h.onSharedQueue(h.UserHandler, r.tracker)})
	}
	return watches
}

func lacksManager(origin backend.Origin) bool {
	k, ok := origin.(*kind)
	return !ok || k.cluster == nil
}

// otherInformers returns a predicate that lets every event through. For may watch the
// kind in another form than the store's, such as metadata only. That informer can run ahead
// of the cache that reconciles read, so a reconcile must wait for the event's version.
func (r *reconciler[T]) otherInformers() predicate.Predicate {
	expect := func(obj client.Object, version string) bool {
		gvk, _ := apiutil.GVKForObject(obj, r.kind.client.Scheme())
		if _, sameType := obj.(T); gvk.GroupKind() == r.kind.GroupKind() && (!sameType || gvk != r.kind.gvk) {
			r.tracker.with(objects.Key(obj), func(s *tracked) { s.expected, s.expectedAt = version, time.Now() })
		}
		return true
	}
	all := predicate.NewPredicateFuncs(func(obj client.Object) bool { return expect(obj, obj.GetResourceVersion()) })
	all.DeleteFunc = func(e event.DeleteEvent) bool { return expect(e.Object, "") }
	return all
}

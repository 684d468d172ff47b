package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/internal/nilness"
)

// request is reconcile.Request.
type request interface {
	~struct{ types.NamespacedName }
}

type informer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
}

type informers[O, Opt any, I informer] interface {
	GetInformer(ctx context.Context, obj O, opts ...Opt) (I, error)
}

// A Source is a controller-runtime source, for WatchesRawSource or Watch.
type Source[R request] struct {
	start func(context.Context, workqueue.TypedRateLimitingInterface[R]) error
}

// Watch returns a source that adds the given Handler methods to the informer
// for obj's kind, and puts the keys they wake on the controller's queue. R is
// reconcile.Request. A bad argument fails the controller's start.
//
// A Finalizer's Handler goes on its own controller, with its own kind. A
// Relation's goes on the parents' controller, with the children's kind:
//
//	ctrl.NewControllerManagedBy(mgr).For(&v1.Network{}).
//		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &v1.Subnet{}, relation.Handler))
func Watch[R request, O, Opt any, I informer, C informers[O, Opt, I]](
	informerCache C, obj finalizer.Object, handlers ...func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs,
) *Source[R] {
	return &Source[R]{func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
		kind, ok := obj.(O)
		anyNil := slices.ContainsFunc(handlers, func(h func(func(types.NamespacedName)) cache.ResourceEventHandlerFuncs) bool { return h == nil })
		if !ok || nilness.IsNil(obj) || nilness.IsNil(informerCache) || len(handlers) == 0 || anyNil {
			return errors.New("finalizer: Watch needs a cache, an object and at least one handler, none of them nil")
		}
		informer, err := informerCache.GetInformer(ctx, kind)
		if err != nil {
			return fmt.Errorf("finalizer: watching %T: %w", obj, err)
		}
		enqueue := func(key types.NamespacedName) { queue.Add(R{NamespacedName: key}) }
		for _, handler := range handlers {
			if _, err := informer.AddEventHandler(handler(enqueue)); err != nil {
				return fmt.Errorf("finalizer: watching %T: %w", obj, err)
			}
		}
		return nil
	}}
}

// Start is called by the controller.
func (s *Source[R]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
	if s == nil || s.start == nil {
		return errors.New("finalizer: this Source was not made by Watch")
	}
	return s.start(ctx, queue)
}

// String names the source in the controller's log.
func (*Source[R]) String() string { return "finalizer handlers" }

package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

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

type handlerFunc = func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs

// Watch returns a source for a controller that has its own Reconcile; [Complete]
// needs none. It adds the given Handler methods to the informer for obj's kind,
// and puts the keys that they wake on the controller's queue. R is
// reconcile.Request. A bad argument fails the controller's start.
//
// A Finalizer's Handler goes on its own controller, with its own kind. A
// Relation's goes on the parents' controller, with the children's kind, and its
// ParentHandler on the children's controller, with the parents' kind:
//
//	ctrl.NewControllerManagedBy(mgr).For(&v1.Network{}).
//		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &v1.Subnet{}, relation.Handler))
//
// If the API server does not know the kind, that is logged, the controller
// starts, and the kind is watched once its CRD is there. A CRD may also go
// while it is watched. If it goes earlier, but after the manager has discovered it,
// the start times out and the next one succeeds; Complete has no such limit.
func Watch[R request, O, Opt any, I informer, C informers[O, Opt, I]](
	informerCache C, obj finalizer.Object, handlers ...func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs,
) *Source[R] {
	kind, ok := obj.(O)
	anyNil := slices.ContainsFunc(handlers, func(h handlerFunc) bool { return h == nil })
	if !ok || nilness.IsNil(obj) || nilness.IsNil(informerCache) || len(handlers) == 0 || anyNil {
		return &Source[R]{misuse: errors.New("finalizer: Watch needs a cache, an object and at least one handler, none of them nil")}
	}
	name := fmt.Sprintf("%T", obj)
	if kind := obj.GetObjectKind().GroupVersionKind().Kind; kind != "" {
		name = kind
	}
	return &Source[R]{
		kind: name, optional: true, handlers: handlers,
		informer: func(ctx context.Context) (informer, error) { return informerCache.GetInformer(ctx, kind) },
	}
}

package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Watch returns a source for a controller that has its own Reconcile; [Complete]
// needs none. It adds the given Handler methods to the informer for obj's kind, and
// lets them add keys to the controller's queue. A bad argument fails the controller's start.
//
// A Finalizer's Handler goes on its own controller, with its own kind. A
// Relation's goes on the parents' controller, with the children's kind, and its
// ParentHandler on the children's controller, with the parents' kind:
//
//	ctrl.NewControllerManagedBy(mgr).For(&v1.Network{}).
//		WatchesRawSource(ctrlruntime.Watch[ctrl.Request](mgr.GetCache(), &v1.Subnet{}, relation.Handler))
//
// If the API server does not know the kind, Watch logs that and lets the controller
// start. It watches the kind once its CRD is there. The CRD may also be deleted while
// the kind is watched.
//
// If the CRD is deleted after the manager has discovered it and before the watch starts,
// the start times out, and the next one succeeds. Complete has no such limit.
func Watch[_ reconcile.Request](informers cache.Informers, obj client.Object,
	handlers ...func(enqueue func(types.NamespacedName)) toolscache.ResourceEventHandlerFuncs,
) source.SyncingSource {
	s := &handlerSource{kind: fmt.Sprintf("%T", obj), informers: informers, obj: obj, optional: true, handlers: handlers}
	if nilness.IsNil(obj) || nilness.IsNil(informers) || slices.ContainsFunc(handlers, nilness.IsNil) {
		s.handlers = nil
	}
	return s
}

func newSource(watch wiring.Watch) *handlerSource {
	k := watch.Origin.(*kind)
	s := &handlerSource{
		kind: k.GroupKind().String(), informers: k.cluster.GetCache(), obj: objects.Copy(k.blank),
		optional: watch.Optional, isAbsent: k.isAbsent, handlers: []wiring.Handler{watch.Handler},
	}
	// A kind's own transform may assert its type, and would then panic in the informer.
	if watch.MetadataOnly && !hasOwnTransform(k.cluster.GetCache(), k.gvk) {
		s.obj = &metav1.PartialObjectMetadata{}
		s.obj.GetObjectKind().SetGroupVersionKind(k.gvk)
	}
	return s
}

// isAbsent asks the server, since a RESTMapper remembers a CRD that was deleted. An
// informer for it would never sync, and every controller waits for all informers.
func (k *kind) isAbsent(ctx context.Context) bool {
	server, err := discovery.NewDiscoveryClientForConfigAndClient(k.cluster.GetConfig(), k.cluster.GetHTTPClient())
	if err != nil || k.gvk.Group == corev1.GroupName {
		return false
	}
	var served metav1.APIResourceList
	if err := server.RESTClient().Get().AbsPath("apis", k.gvk.Group, k.gvk.Version).Do(ctx).Into(&served); err != nil {
		return apierrors.IsNotFound(err)
	}
	return !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == k.gvk.Kind })
}

// A handlerSource adds handlers to an informer, as soon as there can be one.
type handlerSource struct {
	kind      string
	informers cache.Informers
	obj       client.Object
	optional  bool                       // The controller may start while the server does not know the kind.
	isAbsent  func(context.Context) bool // It may be nil.
	handlers  []wiring.Handler

	// cause is why the controller has to wait. It points at nil once the controller may start.
	cause atomic.Pointer[error]
}

var errNotSynced = errors.New("its informer has not synced: check that the cache was started, and that list and watch are allowed")

// Start is called by the controller, and does not block.
func (s *handlerSource) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	if len(s.handlers) == 0 {
		return errors.New("finalizer: Watch needs a cache, an object and at least one handler, none of them nil")
	}
	s.cause.Store(&errNotSynced)
	var handlers []toolscache.ResourceEventHandler
	for _, handler := range s.handlers {
		handlers = append(handlers, handler(func(key types.NamespacedName) { queue.Add(reconcile.Request{NamespacedName: key}) }))
	}
	go func() {
		var logged string
		retry := utilwait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: 10 * time.Second, Steps: math.MaxInt}
		// The only error is the end of ctx.
		_ = retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
			err := s.subscribe(ctx, handlers)
			if err != nil && ctx.Err() == nil && err.Error() != logged {
				logged = err.Error()
				log.FromContext(ctx).Info("Waiting to watch a kind for a finalizer", "kind", s.kind, "cause", logged)
			}
			done := err == nil
			if s.optional && meta.IsNoMatchError(err) {
				err = nil
			}
			s.cause.Store(&err)
			return done, nil
		})
	}()
	return nil
}

// subscribe returns once the handlers have seen every object that exists.
func (s *handlerSource) subscribe(ctx context.Context, handlers []toolscache.ResourceEventHandler) error {
	if s.optional && s.isAbsent != nil && s.isAbsent(ctx) {
		return &meta.NoKindMatchError{GroupKind: s.obj.GetObjectKind().GroupVersionKind().GroupKind()}
	}
	informer, err := s.informers.GetInformer(ctx, s.obj)
	if err != nil {
		return err
	}
	var synced []toolscache.InformerSynced
	for _, handler := range handlers {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return err
		}
		if registration != nil { // Fake informers have none.
			synced = append(synced, registration.HasSynced)
		}
	}
	toolscache.WaitForCacheSync(ctx.Done(), synced...)
	return ctx.Err()
}

// WaitForSync is called by the controller, after Start.
func (s *handlerSource) WaitForSync(ctx context.Context) error {
	var cause error
	timeout := utilwait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		cause = *s.cause.Load()
		return cause == nil || runtime.IsNotRegisteredError(cause), nil
	})
	switch {
	case cause == nil || errors.Is(timeout, context.Canceled): // A manager that stops has not failed.
		return nil
	case timeout == nil:
		return fmt.Errorf("finalizer: watching %s: %w", s.kind, cause)
	}
	return fmt.Errorf("finalizer: timed out waiting to watch %s: %w", s.kind, cause)
}

// String names the source in the controller's log.
func (s *handlerSource) String() string { return "finalizer handlers: " + s.kind }

package ctrlruntime

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// sources returns one source for each informer that the Finalizer needs.
func (r *reconciler[T]) sources(needs seam.Needs[T]) ([]*Source[reconcile.Request], error) {
	watches := []seam.Watch{{Origin: r.kind, Handler: r.tracker.handler}}
	for _, watch := range needs.Watches {
		if handler := watch.Handler; !watch.Unfiltered {
			watch.Handler = func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
				return handler(r.tracker.ifKnown(enqueue))
			}
		}
		watches = append(watches, watch)
	}
	for _, side := range r.sides {
		watches = append(watches, side.watches(r.kind, r.tracker)...)
	}

	type informerID struct {
		kind                   *kind
		metadataOnly, optional bool
	}
	var sources []*Source[reconcile.Request]
	byInformer := map[informerID]*Source[reconcile.Request]{}
	for _, watch := range watches {
		k, err := kindOf(watch.Origin)
		if err != nil {
			return nil, err
		}
		id := informerID{k, watch.MetadataOnly, watch.Optional && k != r.kind}
		if byInformer[id] == nil {
			byInformer[id] = k.source(id.metadataOnly, id.optional)
			sources = append(sources, byInformer[id])
		}
		byInformer[id].handlers = append(byInformer[id].handlers, watch.Handler)
	}
	return sources, nil
}

func (k *kind) source(metadataOnly, optional bool) *Source[reconcile.Request] {
	return &Source[reconcile.Request]{kind: k.gvk.GroupKind().String(), optional: optional, informer: func(ctx context.Context) (informer, error) {
		if optional && k.isAbsent(ctx) {
			return nil, &meta.NoKindMatchError{GroupKind: k.gvk.GroupKind(), SearchedVersions: []string{k.gvk.Version}}
		}
		if metadataOnly {
			return k.cluster.GetCache().GetInformer(ctx, k.metadata())
		}
		return k.cluster.GetCache().GetInformer(ctx, objects.Copy(k.blank))
	}}
}

// isAbsent asks the server, since a RESTMapper remembers a CRD that has gone. An
// informer for it would never sync, and every controller waits for all informers.
func (k *kind) isAbsent(ctx context.Context) bool {
	if k.gvk.Group == corev1.GroupName {
		return false
	}
	server, err := discovery.NewDiscoveryClientForConfigAndClient(k.cluster.GetConfig(), k.cluster.GetHTTPClient())
	if err != nil {
		return false
	}
	var served metav1.APIResourceList
	if err := server.RESTClient().Get().AbsPath("apis", k.gvk.Group, k.gvk.Version).Do(ctx).Into(&served); err != nil {
		return apierrors.IsNotFound(err)
	}
	return !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == k.gvk.Kind })
}

// lifetime is a source with no events. It is how Complete learns that its
// controller starts, by when all others are declared, and that it stops.
type lifetime struct {
	half     *half
	trackers []*tracker
}

func (l lifetime) Start(ctx context.Context, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	context.AfterFunc(ctx, func() {
		halves.remove(l.half)
		for _, tracker := range l.trackers {
			tracker.stop()
		}
	})
	return halves.check(l.half)
}

func (l lifetime) String() string { return "finalizer " + l.half.finalizer }

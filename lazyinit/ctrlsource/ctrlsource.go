// Package ctrlsource gives a controller-runtime controller a [lazyinit.Pool] of
// clients, one for each Secret that its objects name:
//
//	b := ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{})
//	r.clouds = ctrlsource.NewPool(mgr, b, &v1.Bucket{}, ctrlsource.Secrets(mgr), login)
//	return b.Complete(r)
//
// and in each Reconcile:
//
//	err := r.clouds.Use(ctx, bucket, secretOf(bucket), func(ctx context.Context, cloud *sdk.Client) error {
//		return cloud.EnsureBucket(ctx, bucket.Name)
//	})
//
// A unit test has no manager. It can read the Secrets from its fake client:
//
//	r.clouds = lazyinit.NewPool(ctrlsource.SecretsFrom(fakeClient), login)
//
// This is a separate package because it compiles controller-runtime.
package ctrlsource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/lazyinit"
)

// sweepInterval bounds how long an object stays in the pool if a reconcile used
// it after its delete event.
const sweepInterval = time.Minute

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// NewPool returns a pool as [lazyinit.NewPool] does, and adds [For] to the controller
// that b builds. kind is the kind that this controller reconciles. Its objects are
// enqueued when their credentials change, and released when they are deleted. The
// pool is closed when the manager stops.
//
// If a connection is one Secret, pass [Secrets] as source. If it has more parts, join them:
//
//	secrets, configMaps := ctrlsource.Secrets(mgr), ctrlsource.ConfigMaps(mgr)
//	r.clouds = ctrlsource.NewPool(mgr, b, &v1.Bucket{}, func(c connection) lazyinit.Source {
//		return lazyinit.Join(map[string]lazyinit.Source{"auth": secrets(c.secret), "tls": configMaps(c.ca)})
//	}, login)
func NewPool[K comparable, T any](mgr manager.Manager, b *builder.Builder, kind client.Object,
	source func(K) lazyinit.Source, build func(context.Context, K, lazyinit.Credentials) (T, error), opts ...lazyinit.Option,
) *lazyinit.Pool[K, T] {
	if b == nil {
		return lazyinit.NewPool(misused[K]("b is nil"), build)
	}
	pool := lazyinit.NewPool(source, build, opts...)
	b.WatchesRawSource(For(mgr, kind, pool))
	return pool
}

// For returns a source for the builder's WatchesRawSource. [NewPool] adds it for
// you, so call For only to share a pool with a further controller.
//
// The source does the following for the objects of one kind:
//
//   - It enqueues an object when its credentials change or a pause ends; see
//     [lazyinit.Pool.Notify]. No predicate filters those requests.
//   - It releases an object that has been deleted.
//   - It releases an object that loses a finalizer without being deleted, as when the
//     object leaves the controller's scope. It also enqueues that object, in case the
//     object still needs its client.
//
// The pool is closed after the manager's controllers have stopped, even on a replica
// that never became the leader.
//
// Pass the kind that the controller reconciles, so that the manager caches no further
// kind. It must be typed if you pass typed objects to the pool, and otherwise
// unstructured. A bad argument, here or to the pool, keeps the controller from starting.
func For[K comparable, T any](mgr manager.Manager, kind client.Object, pool *lazyinit.Pool[K, T]) source.Source {
	switch {
	case nilness.IsNil(mgr):
		return failing(errors.New("mgr is nil"))
	case nilness.IsNil(kind):
		return failing(errors.New("kind is nil"))
	case pool == nil:
		return failing(errors.New("pool is nil"))
	}
	if err := mgr.Add(closer{mgr, pool}); err != nil {
		return failing(err)
	}
	s := &poolSource[K, T]{pool: pool, kind: kind, cache: mgr.GetCache(), interval: sweepInterval}
	s.SyncingSource = source.Kind[client.Object](mgr.GetCache(), kind, handler.Funcs{
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			name := client.ObjectKeyFromObject(e.ObjectNew)
			lostFinalizer := !sets.New(e.ObjectNew.GetFinalizers()...).HasAll(e.ObjectOld.GetFinalizers()...)
			if lostFinalizer && e.ObjectNew.GetDeletionTimestamp() == nil && slices.Contains(pool.Objects(kind), name) {
				s.release(name, q)
			}
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) {
			s.releaseIfGone(ctx, client.ObjectKeyFromObject(e.Object), q)
		},
	})
	return s
}

// closer closes a pool when the manager stops.
type closer struct {
	// Cluster gives closer the method GetCache, so the manager runs it among its
	// caches. Those start on every replica, and stop after the controllers.
	cluster.Cluster
	pool io.Closer
}

func (c closer) Start(ctx context.Context) error {
	<-ctx.Done()
	_ = c.pool.Close() // The pool logs a failure. It should not fail the manager.
	return nil
}

func failing(err error) source.Source {
	return source.Func(func(context.Context, queue) error { return fmt.Errorf("ctrlsource.For: %w", err) })
}

type poolSource[K comparable, T any] struct {
	source.SyncingSource // of the kind's own events

	pool     *lazyinit.Pool[K, T]
	kind     client.Object
	cache    client.Reader
	interval time.Duration
}

func (s *poolSource[K, T]) Start(ctx context.Context, q queue) error {
	enqueue := func(name types.NamespacedName) { q.Add(reconcile.Request{NamespacedName: name}) }
	if err := s.pool.Notify(ctx, s.kind, enqueue); err != nil {
		return err
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, name := range s.pool.Objects(s.kind) {
			s.releaseIfGone(ctx, name, q)
		}
	}, s.interval)
	return s.SyncingSource.Start(ctx, q)
}

// String keeps the controller's log from printing the pool.
func (s *poolSource[K, T]) String() string { return fmt.Sprintf("lazyinit pool source: %T", s.kind) }

func (s *poolSource[K, T]) releaseIfGone(ctx context.Context, name types.NamespacedName, q queue) {
	if apierrors.IsNotFound(s.cache.Get(ctx, name, s.kind.DeepCopyObject().(client.Object))) {
		s.release(name, q)
	}
}

// release also enqueues the object. It may still need a client, as when it has just
// been created again. The pool does not enqueue it for changes until it has asked again.
func (s *poolSource[K, T]) release(name types.NamespacedName, q queue) {
	s.pool.Release(s.kind, name)
	q.Add(reconcile.Request{NamespacedName: name})
}

// Package ctrlsource connects a [lazyinit.Pool] to a controller-runtime
// controller, in one line of its builder:
//
//	ctrl.NewControllerManagedBy(mgr).
//		For(&v1.Bucket{}).
//		WatchesRawSource(ctrlsource.For(mgr, &v1.Bucket{}, r.clouds)).
//		Complete(r)
//
// It is apart from lazyinit because it compiles controller-runtime.
package ctrlsource

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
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

// For returns a source that reconciles the objects of one kind when their
// credentials in pool change or a pause ends, as [lazyinit.Pool.Notify] says. No
// predicate filters those requests. It also releases each object that is
// deleted, and closes the pool when the manager stops.
//
// Give it the kind that the controller reconciles, which the manager's cache
// then already holds, in the form in which you pass the objects to the pool: typed
// or unstructured. Controllers of several kinds may share a pool, each with a
// source of its own. A misused argument or pool keeps the controller from starting.
func For[K comparable, T any](mgr manager.Manager, kind client.Object, pool *lazyinit.Pool[K, T]) source.Source {
	switch {
	case nilness.IsNil(mgr):
		return failing(errors.New("mgr is nil"))
	case nilness.IsNil(kind):
		return failing(errors.New("kind is nil"))
	case pool == nil:
		return failing(errors.New("pool is nil"))
	}
	// This stops along with the controllers, not before them.
	if err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		<-ctx.Done()
		_ = pool.Close() // The pool logs a failure, which is none of the manager's.
		return nil
	})); err != nil {
		return failing(err)
	}
	s := &poolSource[K, T]{pool: pool, kind: kind, cache: mgr.GetCache(), interval: sweepInterval}
	s.SyncingSource = source.Kind[client.Object](mgr.GetCache(), kind, handler.Funcs{
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) {
			s.releaseIfGone(ctx, client.ObjectKeyFromObject(e.Object), q)
		},
	})
	return s
}

func failing(err error) source.Source {
	return source.Func(func(context.Context, queue) error { return fmt.Errorf("ctrlsource.For: %w", err) })
}

type poolSource[K comparable, T any] struct {
	source.SyncingSource // of the delete events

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
		s.pool.Release(s.kind, name)
		// If it has just been created again, it must ask anew or it would miss its wakes.
		q.Add(reconcile.Request{NamespacedName: name})
	}
}

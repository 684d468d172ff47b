package ctrlruntime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A Source is what [Watch] returns: a controller-runtime source, for WatchesRawSource.
type Source[R request] struct {
	kind     string
	optional bool // The controller may start while the server does not know the kind.
	informer func(context.Context) (informer, error)
	handlers []handlerFunc
	misuse   error

	started atomic.Pointer[subscription]
}

// Start is called by the controller, and does not block.
func (s *Source[R]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[R]) error {
	switch {
	case s != nil && s.misuse != nil:
		return s.misuse
	case s == nil || s.informer == nil:
		return errors.New("finalizer: this Source was not made by Watch")
	}
	sub := &subscription{kind: s.kind, optional: s.optional, informer: s.informer, settled: make(chan struct{})}
	for _, handler := range s.handlers {
		sub.handlers = append(sub.handlers, handler(func(key types.NamespacedName) { queue.Add(R{NamespacedName: key}) }))
	}
	sub.stalledBy(errNotSynced)
	s.started.Store(sub)
	go sub.run(ctx)
	return nil
}

// WaitForSync is called by the controller. It returns once the handlers have seen
// every object that exists, or the kind is known to be absent.
func (s *Source[R]) WaitForSync(ctx context.Context) error {
	if s == nil || s.started.Load() == nil {
		return errors.New("finalizer: this Source was not started")
	}
	sub := s.started.Load()
	select {
	case <-sub.settled:
		return sub.err
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil // The manager is stopping, which is no failure.
		}
		return fmt.Errorf("finalizer: timed out waiting to watch %s: %w", s.kind, *sub.stall.Load())
	}
}

// String names the source in the controller's log.
func (s *Source[R]) String() string {
	if s == nil {
		return "finalizer handlers"
	}
	return "finalizer handlers: " + s.kind
}

var errNotSynced = errors.New("its informer has not synced: check that the cache was started, and that list and watch are allowed")

// A subscription adds handlers to an informer, as soon as there can be one.
type subscription struct {
	kind     string
	optional bool
	informer func(context.Context) (informer, error)
	handlers []cache.ResourceEventHandler

	stall   atomic.Pointer[error] // Why it is not settled yet.
	once    sync.Once
	settled chan struct{}
	err     error // Set before settled is closed.
}

func (s *subscription) stalledBy(err error) { s.stall.Store(&err) }

func (s *subscription) settle(err error) {
	s.once.Do(func() {
		s.err = err
		close(s.settled)
	})
}

func (s *subscription) run(ctx context.Context) {
	if err := s.subscribe(ctx); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "Cannot watch a kind for a finalizer", "kind", s.kind)
		s.settle(fmt.Errorf("finalizer: watching %s: %w", s.kind, err))
	}
	s.settle(nil)
}

func (s *subscription) subscribe(ctx context.Context) error {
	informer, err := s.awaitInformer(ctx)
	if err != nil {
		return err
	}
	var synced []cache.InformerSynced
	for _, handler := range s.handlers {
		registration, err := informer.AddEventHandler(handler)
		if err != nil {
			return err
		}
		if registration != nil { // Fake informers have none.
			synced = append(synced, registration.HasSynced)
		}
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return nil
}

func (s *subscription) awaitInformer(ctx context.Context) (found informer, err error) {
	var logged string
	retry := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: 10 * time.Second, Steps: math.MaxInt}
	err = retry.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (done bool, err error) {
		found, err = s.informer(ctx)
		switch {
		case err == nil:
			s.stalledBy(errNotSynced)
			return true, nil
		case runtime.IsNotRegisteredError(err) || ctx.Err() != nil:
			return false, err
		case s.optional && meta.IsNoMatchError(err):
			s.settle(nil)
		}
		s.stalledBy(err)
		if err.Error() != logged {
			logged = err.Error()
			log.FromContext(ctx).Info("Waiting to watch a kind for a finalizer", "kind", s.kind, "cause", logged)
		}
		return false, nil
	})
	return found, err
}

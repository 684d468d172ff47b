package secretsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// sharedInformer has the methods that client-go's and controller-runtime's informers share.
type sharedInformer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
	RemoveEventHandler(cache.ResourceEventHandlerRegistration) error
	HasSynced() bool
}

// Secrets reads credentials from the Secrets in one shared informer. All guards
// that use it share one event handler. The handler is added with the first guard,
// and removed with the last. Secrets is safe for concurrent use.
type Secrets struct {
	informer sharedInformer

	// mu is held while the handler is added, and an informer may call the handler
	// then. So the handler never takes it.
	mu      sync.Mutex
	streams int
	handler *handler
}

// handler is the event handler. It keeps a pointer to every Secret in the informer,
// because controller-runtime's informers have no store in which to look one up.
type handler struct {
	registration cache.ResourceEventHandlerRegistration
	store        cache.Store
	// streams maps the key of a Secret to a []*feed.Stream. Writers hold Secrets.mu.
	streams sync.Map
}

// errNotCached names both causes, since an informer cannot tell what its cache leaves out.
var errNotCached = errors.New("there is no such Secret, or the informer does not cover its namespace or labels; create the Secret, or widen the cache")

// FromInformer reads Secrets from a shared informer of *corev1.Secret: a
// cache.SharedIndexInformer of client-go, or a cache.Informer of
// controller-runtime. It neither starts the informer nor waits for it. Guards
// report [lazyinit.ErrNotSynced] until it has synced.
//
// An informer does not tell its handlers why it cannot list, so missing RBAC
// permissions also show as "not synced". A Secret that the informer's selectors or
// namespaces leave out shows as missing, and the error mentions that possibility.
// [Watch] has neither limit.
func FromInformer(informer sharedInformer) *Secrets {
	return &Secrets{informer: informer}
}

// Secret returns the source for one Secret.
func (s *Secrets) Secret(namespace, name string) lazyinit.Source {
	if s == nil || nilness.IsNil(s.informer) {
		return lazyinit.Source(feed.Misused("secretsource.FromInformer: informer is nil"))
	}
	return object{secretKind, namespace, name, s}.source(feed.Part{Passive: true, Start: func(ctx context.Context, stream *feed.Stream) feed.Reading {
		return s.start(ctx, namespace+"/"+name, stream)
	}})
}

// start returns the first reading. The event handler publishes the later ones.
func (s *Secrets) start(ctx context.Context, key string, stream *feed.Stream) feed.Reading {
	h := s.subscribe(key, stream)
	if h == nil {
		// The informer's own error is not quoted, since it prints the handler.
		return feed.Reading{Err: errors.New("the informer refused an event handler, as it does once it has stopped")}
	}
	cancel := stream.Stop
	stream.Stop = func() {
		cancel()
		s.unsubscribe(key, stream)
	}

	// A Secret is not known to be missing until the handler has seen the whole cache.
	// No event says when that is. A fake informer may give no registration.
	hasSeenAll := cmp.Or[interface{ HasSynced() bool }](h.registration, s.informer).HasSynced
	if hasSeenAll() {
		return h.read(key)
	}
	go func() {
		cache.WaitForCacheSync(ctx.Done(), s.informer.HasSynced)
		timeout := stream.AfterTimeout(func(error) {})
		_ = wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
			return hasSeenAll(), nil
		})
		timeout.Stop()
		h.publish(key, stream)
	}()
	return feed.Reading{HasSynced: s.informer.HasSynced}
}

// subscribe adds the event handler for the first stream. It returns nil if that fails.
func (s *Secrets) subscribe(key string, stream *feed.Stream) *handler {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams == 0 {
		s.handler = &handler{store: cache.NewStore(cache.DeletionHandlingMetaNamespaceKeyFunc)}
		var err error
		if s.handler.registration, err = s.informer.AddEventHandler(s.handler); err != nil {
			return nil
		}
	}
	s.streams++
	s.handler.streams.Store(key, append(s.handler.streamsOf(key), stream))
	return s.handler
}

// unsubscribe removes the event handler after the last stream.
func (s *Secrets) unsubscribe(key string, stream *feed.Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.handler
	if others := sets.New(h.streamsOf(key)...).Delete(stream); len(others) > 0 {
		h.streams.Store(key, others.UnsortedList())
	} else {
		h.streams.Delete(key)
	}
	if s.streams--; s.streams == 0 {
		// This fails only for a registration that the informer did not make.
		_ = s.informer.RemoveEventHandler(h.registration)
		s.handler = nil
	}
}

func (h *handler) streamsOf(key string) []*feed.Stream {
	stored, _ := h.streams.Load(key)
	streams, _ := stored.([]*feed.Stream)
	return streams
}

func (h *handler) OnAdd(obj any, _ bool) { h.apply(h.store.Add, obj) }
func (h *handler) OnUpdate(_, obj any)   { h.apply(h.store.Update, obj) }
func (h *handler) OnDelete(obj any)      { h.apply(h.store.Delete, obj) }

func (h *handler) apply(change func(any) error, obj any) {
	// Both fail only for an object without metadata, which no guard can name.
	key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	_ = change(obj)
	for _, stream := range h.streamsOf(key) {
		h.publish(key, stream)
	}
}

func (h *handler) publish(key string, stream *feed.Stream) {
	stream.PublishCurrent(func() feed.Reading { return h.read(key) })
}

func (h *handler) read(key string) feed.Reading {
	switch obj, _, _ := h.store.GetByKey(key); obj := obj.(type) {
	case nil:
		return feed.Reading{Absent: errNotCached}
	case *corev1.Secret:
		return feed.Found(obj.Data)
	default:
		return feed.Reading{Err: fmt.Errorf("the informer holds %T, want *v1.Secret", obj)}
	}
}

package secretsource

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// sharedInformer is what client-go's and controller-runtime's informers share.
type sharedInformer interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
	RemoveEventHandler(cache.ResourceEventHandlerRegistration) error
	HasSynced() bool
}

// Secrets reads credentials from the Secrets in one shared informer. All guards
// that use it share one event handler, which is added with the first and removed
// with the last. It is safe for concurrent use.
type Secrets struct {
	informer sharedInformer

	// mu is held across calls to the informer, so the event handler never takes it.
	mu     sync.Mutex
	guards int
	mirror *mirror
}

// mirror is the event handler. It keeps every Secret, sharing the informer's memory,
// because controller-runtime's informers offer no store in which to look one up.
type mirror struct {
	registration cache.ResourceEventHandlerRegistration
	store        cache.Store
	streams      feed.Streams // by the key of the Secret
}

// errNotCached is for an informer, which cannot tell what its cache leaves out.
var errNotCached = errors.New("there is no such Secret, or the informer does not cover its namespace or labels; create the Secret, or widen the cache")

// FromInformer reads Secrets from a shared informer of *corev1.Secret: a
// cache.SharedIndexInformer of client-go, or a cache.Informer of
// controller-runtime. It neither starts the informer nor waits for it. Guards
// report [lazyinit.ErrNotSynced] until it has synced.
//
// An informer does not tell its handlers why it cannot list, so a lack of RBAC
// also shows as "not synced". A Secret that its selectors or namespaces leave out
// shows as missing, and the error says so. [Watch] has neither limit.
func FromInformer(informer sharedInformer) *Secrets {
	return &Secrets{informer: informer}
}

// Secret returns the source for one Secret.
func (s *Secrets) Secret(namespace, name string) lazyinit.Source {
	if s == nil || nilness.IsNil(s.informer) {
		return lazyinit.Source(feed.Misused("secretsource.FromInformer: informer is nil"))
	}
	key := namespace + "/" + name
	return lazyinit.Source(feed.Of(feed.Part{
		Name:   "Secret " + key,
		Misuse: validateName(secretKind, namespace, name),
		Open: func(streams *feed.Streams, changed func()) feed.Subscription {
			return s.subscribe(key, streams.Timeout, changed)
		},
	}))
}

func (s *Secrets) subscribe(key string, timeout time.Duration, changed func()) feed.Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guards == 0 {
		s.mirror = &mirror{store: cache.NewStore(cache.DeletionHandlingMetaNamespaceKeyFunc)}
		var err error
		if s.mirror.registration, err = s.informer.AddEventHandler(s.mirror); err != nil {
			// The informer's own text prints the handler.
			return feed.Fixed{Err: errors.New("the informer refused an event handler, as it does once it has stopped")}
		}
	}
	s.guards++
	m := s.mirror
	// No event says that the handler has seen the whole cache, so this tells the guards.
	awaitSync := func(ctx context.Context, stream *feed.Stream) {
		cache.WaitForCacheSync(ctx.Done(), s.informer.HasSynced)
		delivered := func(context.Context) (bool, error) { return m.registration.HasSynced(), nil }
		for ctx.Err() == nil {
			if wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, timeout, true, delivered) == nil {
				stream.Changed(key)
				return
			}
			stream.SetError(fmt.Errorf("the informer has not delivered its cache after %v", timeout))
		}
	}
	return &cachedSecret{m.streams.Follow(key, changed, awaitSync), s, m, key}
}

// cachedSecret is one guard's subscription.
type cachedSecret struct {
	*feed.Follower
	secrets *Secrets
	mirror  *mirror
	key     string
}

func (c *cachedSecret) Read() feed.Reading {
	// Asked before the lookup, or a Secret that arrives in between would seem absent.
	delivered := c.mirror.registration.HasSynced()
	switch obj, _, _ := c.mirror.store.GetByKey(c.key); obj := obj.(type) {
	case nil:
		switch {
		case delivered:
			return feed.Reading{Absent: errNotCached}
		case !c.secrets.informer.HasSynced():
			return feed.Reading{Unsynced: true}
		}
		return c.Follower.Read() // It is pending, or says that the handler has stalled.
	case *corev1.Secret:
		return feed.Found(obj.Data)
	default:
		return feed.Reading{Err: fmt.Errorf("the informer holds %T, want *v1.Secret", obj)}
	}
}

func (c *cachedSecret) Stop() {
	c.Follower.Stop()
	s := c.secrets
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guards--; s.guards == 0 {
		// This fails only for a registration that the informer did not make.
		_ = s.informer.RemoveEventHandler(s.mirror.registration)
		s.mirror = nil
	}
}

func (m *mirror) OnAdd(obj any, _ bool) { m.apply(m.store.Add, obj) }
func (m *mirror) OnUpdate(_, obj any)   { m.apply(m.store.Update, obj) }
func (m *mirror) OnDelete(obj any)      { m.apply(m.store.Delete, obj) }

func (m *mirror) apply(change func(any) error, obj any) {
	// Both fail only for an object without metadata, which no guard can name.
	key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	_ = change(obj)
	m.streams.Changed(key)
}

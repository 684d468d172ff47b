package secretsource

import (
	"context"
	"errors"
	"sync"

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

	// mu is held across calls to the informer, so event handlers never take it.
	mu      sync.Mutex
	guards  int
	current *mirror
}

// FromInformer reads Secrets from a shared informer of *corev1.Secret: a
// cache.SharedIndexInformer of client-go, or a cache.Informer of
// controller-runtime. It neither starts the informer nor waits for it. Guards
// report [lazyinit.ErrNotSynced] until it has synced.
//
// An informer does not tell its handlers why it cannot list, so a lack of RBAC
// also shows as "not synced", and a Secret that its selectors or namespaces leave
// out shows as missing. [Watch] has neither limit.
func FromInformer(informer sharedInformer) *Secrets {
	return &Secrets{informer: informer}
}

// Secret returns the source for one Secret.
func (s *Secrets) Secret(namespace, name string) lazyinit.Source {
	if s == nil || nilness.IsNil(s.informer) {
		return lazyinit.Source(feed.Misused(errors.New("secretsource.FromInformer: informer is nil")))
	}
	if err := validateName(secretKind, namespace, name); err != nil {
		return lazyinit.Source(feed.Misused(err))
	}
	key := cache.NewObjectName(namespace, name).String()
	return lazyinit.Source(feed.New("Secret "+key, func(to feed.Subscriber) (feed.Subscription, error) {
		m, err := s.acquire()
		if err != nil {
			return feed.Subscription{}, err
		}
		m.subscribe(key, &to)
		return feed.Subscription{
			// Callers wait for the handler once the informer has synced, so that
			// "not synced" never follows WaitForCacheSync.
			Demand: func() bool {
				synced := s.informer.HasSynced()
				if synced {
					m.startSyncPoll(to.Timeout)
				} else {
					m.startSyncPollAfter(s.informer.HasSynced, to.Timeout)
				}
				return synced
			},
			Stop: func() {
				m.unsubscribe(key, &to)
				s.release()
			},
		}, nil
	}))
}

func (s *Secrets) acquire() (*mirror, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guards == 0 {
		m := &mirror{
			data:        map[string]map[string][]byte{},
			namespaces:  map[string]int{},
			subscribers: map[string][]*feed.Subscriber{},
		}
		var err error
		if m.registration, err = s.informer.AddEventHandler(m); err != nil {
			// The informer's own text prints the handler.
			return nil, errors.New("the informer refused an event handler, as it does once it has stopped")
		}
		m.ctx, m.stop = context.WithCancel(context.Background())
		s.current = m
	}
	s.guards++
	return s.current, nil
}

func (s *Secrets) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.guards--; s.guards == 0 {
		s.current.stop()
		// This fails only for a registration that the informer did not make.
		_ = s.informer.RemoveEventHandler(s.current.registration)
		s.current = nil
	}
}

package secretsource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// mirror is the event handler. It remembers every Secret's data, sharing the
// informer's memory, because controller-runtime's informers offer no store in
// which to look up a later guard's Secret.
type mirror struct {
	registration cache.ResourceEventHandlerRegistration
	ctx          context.Context
	stop         context.CancelFunc

	pollInformer, pollHandler sync.Once

	mu          sync.Mutex
	data        map[string]map[string][]byte
	namespaces  map[string]int // how many Secrets each has
	subscribers map[string][]*feed.Subscriber
	revision    uint64
	wrongType   error
	synced      bool
}

func (m *mirror) OnAdd(obj any, _ bool) { m.OnUpdate(nil, obj) }

func (m *mirror) OnUpdate(_, obj any) {
	m.update(obj, func(key string) {
		if secret, ok := obj.(*corev1.Secret); ok {
			if _, known := m.data[key]; !known {
				m.namespaces[namespaceOf(key)]++
			}
			m.data[key] = secret.Data
		} else if m.wrongType == nil {
			m.wrongType = fmt.Errorf("the informer holds %T, want *v1.Secret", obj)
		}
	})
}

func (m *mirror) OnDelete(obj any) {
	var namespace string
	m.update(obj, func(key string) {
		if _, known := m.data[key]; known {
			namespace = namespaceOf(key)
			m.namespaces[namespace]--
			delete(m.data, key)
		}
	})
	// Only now, so that the deletion was told as one in a namespace that is cached.
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.namespaces[namespace] == 0 {
		delete(m.namespaces, namespace)
	}
}

func namespaceOf(key string) string {
	namespace, _, _ := strings.Cut(key, "/")
	return namespace
}

func (m *mirror) update(obj any, apply func(key string)) {
	// An object without metadata gets the empty key, which has no subscriber.
	key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	m.mu.Lock()
	apply(key)
	m.revision++
	m.mu.Unlock()
	m.publish(key, nil)
}

// publish tells what is known of key to one subscriber, or to all if only is nil.
func (m *mirror) publish(key string, only *feed.Subscriber) {
	m.mu.Lock()
	data, found := m.data[key]
	reading := feed.Reading{Data: data, Err: m.wrongType, Revision: m.revision}
	if !found && reading.Err == nil {
		reading.Err = errUncached
		if _, cached := m.namespaces[namespaceOf(key)]; cached {
			reading.Err = absent(secretKind)
		}
	}
	subscribers := []*feed.Subscriber{only}
	if only == nil {
		subscribers = slices.Clone(m.subscribers[key])
	} else if !found && !m.synced {
		subscribers = nil
	}
	m.mu.Unlock()
	feed.Broadcast(subscribers, reading)
}

func (m *mirror) subscribe(key string, to *feed.Subscriber) {
	m.mu.Lock()
	m.subscribers[key] = append(m.subscribers[key], to)
	m.mu.Unlock()
	m.publish(key, to)
}

func (m *mirror) unsubscribe(key string, to *feed.Subscriber) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscribers[key] = slices.DeleteFunc(m.subscribers[key], func(s *feed.Subscriber) bool { return s == to })
	if len(m.subscribers[key]) == 0 {
		delete(m.subscribers, key)
	}
}

// startSyncPoll watches for this handler to catch up with a synced informer. No
// event marks that, and only then does silence about a Secret mean absence.
func (m *mirror) startSyncPoll(timeout time.Duration) {
	m.pollHandler.Do(func() { go m.pollSync(timeout) })
}

// startSyncPollAfter is for callers who were told "not synced". They may ask
// again only when they are woken, even if their Secret turns out to be absent.
func (m *mirror) startSyncPollAfter(informerSynced cache.InformerSynced, timeout time.Duration) {
	m.pollInformer.Do(func() {
		go func() {
			if cache.WaitForCacheSync(m.ctx.Done(), informerSynced) {
				m.startSyncPoll(timeout)
			}
		}()
	})
}

func (m *mirror) pollSync(timeout time.Duration) {
	hasSynced := func(context.Context) (bool, error) { return m.registration.HasSynced(), nil }
	for wait.PollUntilContextTimeout(m.ctx, 5*time.Millisecond, timeout, true, hasSynced) != nil {
		if m.ctx.Err() != nil {
			return
		}
		m.reportStall(timeout)
	}
	m.mu.Lock()
	m.synced = true
	keys := slices.Collect(maps.Keys(m.subscribers))
	m.mu.Unlock()
	for _, key := range keys {
		m.publish(key, nil)
	}
}

// reportStall releases waiting callers if the informer stops before it has
// delivered its cache.
func (m *mirror) reportStall(timeout time.Duration) {
	m.mu.Lock()
	reading := feed.Reading{Err: fmt.Errorf("the informer has not delivered its cache after %v", timeout), Revision: m.revision}
	var waiting []*feed.Subscriber
	for key, subscribers := range m.subscribers {
		if _, found := m.data[key]; !found {
			waiting = append(waiting, subscribers...)
		}
	}
	m.mu.Unlock()
	feed.Broadcast(waiting, reading)
}

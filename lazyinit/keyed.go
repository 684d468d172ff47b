package lazyinit

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
)

// Keyed holds a value for each key, such as a client for each tenant, in a [Guard]
// that is made when the key is first used. No key waits for another's build or
// close. Make one with [NewKeyed] or [NewKeyedFrom]. All methods are safe for
// concurrent use.
//
// A key stays until [Keyed.Forget] or [WithIdleExpiry] evicts it, and keeps the
// source that it was first given. If objects share credentials or can be pointed
// at others, use a [Pool].
type Keyed[K comparable, T any] struct {
	cfg    *config
	source func(K) Source // nil for NewKeyed
	build  func(context.Context, K, Credentials) (T, error)
	wake   func(K) // nil outside a Pool
	broken *failure

	// closing counts evicted guards that are being closed in the background.
	closing sync.WaitGroup

	mu       sync.RWMutex
	tenants  map[K]*tenant[T] // nil once closed
	refusals map[K]*keptRefusal
	sweeper  clock.Timer // nil unless a sweep is scheduled
}

// NewKeyed returns a set of values, one for each key, that need no credentials or
// fetch their own. Each is built as by [New], and the options apply to each.
func NewKeyed[K comparable, T any](build func(context.Context, K) (T, error), opts ...Option) *Keyed[K, T] {
	k := &Keyed[K, T]{}
	k.init(build == nil, opts)
	k.build = func(ctx context.Context, key K, _ Credentials) (T, error) { return build(ctx, key) }
	return k
}

// NewKeyedFrom returns a set of values, one for each key, that are built from
// credentials as by [NewFrom]. The function source says where a key's credentials
// are. It must not block, and may be called more than once for a key.
func NewKeyedFrom[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts ...Option) *Keyed[K, T] {
	k := &Keyed[K, T]{}
	k.initFrom(source, build, opts)
	return k
}

func (k *Keyed[K, T]) initFrom(source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts []Option) {
	k.init(build == nil, opts)
	k.source, k.build = source, build
	if source == nil {
		k.broken = misuse(k.cfg.name, "source is nil")
	}
}

func (k *Keyed[K, T]) init(nilBuild bool, opts []Option) {
	cfg, err := newConfig(opts)
	k.cfg, k.tenants, k.refusals = cfg, map[K]*tenant[T]{}, map[K]*keptRefusal{}
	switch {
	case nilBuild:
		k.broken = misuse(cfg.name, "build is nil")
	case err != nil:
		k.broken = newFailure(cfg.name, errMisuse, err)
	}
}

// Get returns the value for one key, as [Guard.Get] does.
//
// The owner is the UID of the object that the key names, or empty if there is
// none. A different owner than last time evicts the key first, so an object that
// is created again under the same name never gets the old one's value.
//
// A pause after a rejection does carry over, as it does past [WithIdleExpiry],
// unless the credentials differ. So that no rejection is lost, a new owner gives
// a running build a second to end, and twice as long each time that is too short.
func (k *Keyed[K, T]) Get(ctx context.Context, key K, owner types.UID) (T, error) {
	t, err := k.enter(ctx, key, owner)
	if err != nil {
		var zero T
		return zero, err
	}
	defer k.leave(t)
	return t.guard.Get(ctx)
}

// Use calls fn with the value that [Keyed.Get] would return, and keeps that value
// open until fn returns, even if the key is evicted.
func (k *Keyed[K, T]) Use(ctx context.Context, key K, owner types.UID, fn func(context.Context, T) error) error {
	t, err := k.enter(ctx, key, owner)
	if err != nil {
		return err
	}
	defer k.leave(t)
	return t.guard.Use(ctx, fn)
}

// Invalidate drops one key's value after an auth failure, as [Guard.Invalidate] does.
func (k *Keyed[K, T]) Invalidate(key K, failed T) bool {
	g, _ := k.existing(key)
	return g != nil && g.Invalidate(failed)
}

// Err returns the error of the last attempt to build one key's value or to read
// its credentials, as [Guard.Err] does. It is nil for a key that is not held.
func (k *Keyed[K, T]) Err(key K) error {
	g, err := k.existing(key)
	if g == nil {
		return err
	}
	return g.Err()
}

// Forget evicts a key, and closes its guard as [Guard.Close] does. Callers who
// are waiting for that key get [ErrClosed]; the next one starts afresh, even
// during a pause.
func (k *Keyed[K, T]) Forget(key K) error {
	if err := k.usable(); err != nil {
		return err
	}
	if t := k.remove(key); t != nil {
		return t.guard.Close()
	}
	return nil
}

// Close closes every key's guard as [Guard.Close] does, and returns the first
// failure. Observers are told of all. Further calls do nothing.
func (k *Keyed[K, T]) Close() error {
	if k == nil || k.cfg == nil {
		return k.usable()
	}
	k.mu.Lock()
	tenants := k.tenants
	k.tenants = nil
	for key := range k.refusals {
		k.takeRefusal(key)
	}
	if k.sweeper != nil {
		k.sweeper.Stop()
	}
	k.mu.Unlock()
	if tenants == nil {
		return nil
	}

	defer k.closing.Wait()
	results := make(chan error, len(tenants))
	for _, t := range tenants {
		go func() { results <- t.guard.Close() }()
	}
	var first error
	for range tenants {
		if err := <-results; first == nil {
			first = err
		}
	}
	return first
}

func (k *Keyed[K, T]) usable() error {
	switch {
	case k == nil || k.cfg == nil:
		return misuse("", "the Keyed is nil or zero; make it with NewKeyed or NewKeyedFrom")
	case k.broken != nil:
		return k.broken
	}
	return nil
}

func (k *Keyed[K, T]) errClosed() error { return newFailure(k.cfg.name, ErrClosed, nil) }

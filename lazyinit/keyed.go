package lazyinit

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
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
	table[K, T]
}

// NewKeyed returns a set of values, one for each key, that need no credentials or
// fetch their own. Each is built as by [New], and the options apply to each.
func NewKeyed[K comparable, T any](build func(context.Context, K) (T, error), opts ...Option) *Keyed[K, T] {
	return NewKeyedFrom(func(K) Source { return noSource },
		func(ctx context.Context, key K, _ Credentials) (T, error) { return build(ctx, key) }, sourceless(build == nil, opts)...)
}

// NewKeyedFrom returns a set of values, one for each key, that are built from
// credentials as by [NewFrom]. The function source says where a key's credentials
// are. It must not block, and may be called more than once for a key.
func NewKeyedFrom[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts ...Option) *Keyed[K, T] {
	k := &Keyed[K, T]{}
	k.init(source, build, opts)
	return k
}

// Get returns the value for one key, as [Guard.Get] does.
//
// The owner is the UID of the object that the key names, or empty if there is
// none. A different owner than last time evicts the key first, so an object that
// is created again under the same name never gets the old one's value. Calls of
// the old owner that are still waiting get [ErrClosed].
//
// A pause after a rejection does carry over, as it does past [WithIdleExpiry],
// unless the credentials differ. So that no rejection is lost, a new owner with
// the same credentials waits for a running build to end before it starts its own.
func (k *Keyed[K, T]) Get(ctx context.Context, key K, owner types.UID) (value T, err error) {
	e, err := k.enter(ctx, key, owner)
	if err != nil {
		return value, err
	}
	defer k.end(e)
	return e.guard.Get(ctx)
}

// Use calls fn with the value that [Keyed.Get] would return, as [Guard.Use] does.
// The value stays open until fn returns, even if the key is evicted.
func (k *Keyed[K, T]) Use(ctx context.Context, key K, owner types.UID, fn func(context.Context, T) error) error {
	e, err := k.enter(ctx, key, owner)
	if err != nil {
		return err
	}
	defer k.end(e)
	return e.guard.Use(ctx, fn)
}

// Invalidate drops one key's value after an auth failure, as [Guard.Invalidate] does.
func (k *Keyed[K, T]) Invalidate(key K, failed T) bool {
	g, _ := k.find(key)
	return g != nil && g.Invalidate(failed)
}

// Err returns the error of the last attempt to build one key's value or to read
// its credentials, as [Guard.Err] does. It is nil for a key that is not held.
func (k *Keyed[K, T]) Err(key K) error {
	g, err := k.find(key)
	if g == nil {
		return err
	}
	return g.Err()
}

// Forget evicts a key, and closes its guard as [Guard.Close] does. Callers who
// are waiting for that key get [ErrClosed]; the next one starts afresh, even
// during a pause.
func (k *Keyed[K, T]) Forget(key K) error { return k.forget(key) }

// Close closes every key's guard as [Guard.Close] does, and returns the first
// failure. Observers are told of all. Further calls do nothing.
func (k *Keyed[K, T]) Close() error { return k.close() }

func (k *Keyed[K, T]) enter(ctx context.Context, key K, owner types.UID) (*entry[K, T], error) {
	if k == nil || k.cfg == nil {
		return nil, misuse("the Keyed is nil or zero; make it with NewKeyed or NewKeyedFrom")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.begin(ctx, key, owner)
}

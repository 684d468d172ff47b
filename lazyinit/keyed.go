package lazyinit

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
)

// Keyed holds a value for each key, such as a client for each tenant. Each key has
// a [Guard], which is made when the key is first used. No key waits for another's
// build or close. Make one with [NewKeyed] or [NewKeyedFrom]. All methods are safe
// for concurrent use.
//
// A key stays until [Keyed.Forget] or [WithIdleExpiry] evicts it, and until then it
// keeps the source that it was first given. If objects share credentials, or can be
// changed to use other credentials, use a [Pool].
type Keyed[K comparable, T any] struct {
	table[K, T]
}

// NewKeyed returns a set of values, one for each key, that need no credentials or
// fetch their own. Each is built as by [New], and the options apply to each.
func NewKeyed[K comparable, T any](build func(context.Context, K) (T, error), opts ...Option) *Keyed[K, T] {
	k := NewKeyedFrom(func(K) Source { return noSource },
		func(ctx context.Context, key K, _ Credentials) (T, error) { return build(ctx, key) }, opts...)
	k.require(build != nil, "build is nil")
	return k
}

// NewKeyedFrom returns a set of values, one for each key, that are built from
// credentials as by [NewFrom]. The function source says where a key's credentials
// are. It must not block, and may be called more than once for a key.
func NewKeyedFrom[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts ...Option) *Keyed[K, T] {
	return &Keyed[K, T]{newTable(source, build, opts)}
}

// Get returns the value for one key, as [Guard.Get] does.
//
// The owner is the UID of the object that the key names, or empty if there is no
// such object. If the owner differs from that of the last call, the key is evicted
// first. An object that is created again under the same name therefore never gets
// the old object's value. Calls of the old owner that are still waiting get [ErrClosed].
//
// The pause after a rejection outlasts such an eviction, and one by [WithIdleExpiry],
// unless the credentials differ. If a build with the same credentials is still
// running, the new owner waits for it to end before it starts its own. That way no
// rejection is lost.
func (k *Keyed[K, T]) Get(ctx context.Context, key K, owner types.UID) (T, error) {
	return valueOf(k.enter(ctx, key, owner))
}

// Use calls fn with the value that [Keyed.Get] would return, as [Guard.Use] does.
// The value stays open until fn returns, even if the key is evicted.
func (k *Keyed[K, T]) Use(ctx context.Context, key K, owner types.UID, fn func(context.Context, T) error) error {
	in, err := k.enter(ctx, key, owner)
	if err != nil {
		return err
	}
	return in.use(ctx, fn)
}

// Invalidate drops one key's value after an auth failure, as [Guard.Invalidate] does.
func (k *Keyed[K, T]) Invalidate(key K, failed T) bool {
	e, _ := k.find(key)
	return e != nil && e.Invalidate(failed)
}

// Err returns the error of the last attempt to build one key's value or to read
// its credentials, as [Guard.Err] does. It is nil for an unknown or evicted key.
func (k *Keyed[K, T]) Err(key K) error {
	e, err := k.find(key)
	if e == nil {
		return err
	}
	return e.Err()
}

// Forget evicts a key, and closes its guard as [Guard.Close] does. Callers who are
// waiting for that key get [ErrClosed]. The next call for the key starts a new
// build, even if there was a pause.
func (k *Keyed[K, T]) Forget(key K) error {
	k.mu.Lock()
	e := k.entries[key]
	if e == nil {
		k.mu.Unlock()
		return nil
	}
	wait := e.delete()
	k.mu.Unlock()
	return wait()
}

// Close closes every key's guard as [Guard.Close] does, and returns the first
// failure. Observers are told of every failure. Further calls do nothing.
func (k *Keyed[K, T]) Close() error { return k.close() }

func (k *Keyed[K, T]) find(key K) (*entry[T], error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.entries[key], k.unusable
}

func (k *Keyed[K, T]) enter(ctx context.Context, key K, owner types.UID) (*instance[T], error) {
	if k == nil || k.group == nil {
		return nil, misuse("the Keyed is nil or zero; make it with NewKeyed or NewKeyedFrom")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	e, err := k.entryFor(ctx, key, owner)
	if err != nil {
		return nil, err
	}
	return e.acquire(ctx)
}

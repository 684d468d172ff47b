package lazyinit

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
)

// tenant is what a Keyed holds for one key.
type tenant[T any] struct {
	guard *Guard[T]
	owner types.UID
	users map[user]struct{} // only in a Pool
	// asking is open during an owner's first call.
	asking chan struct{}
	// cutShort counts the owners in a row before this one whose turn ran out. Each
	// doubles the turn, so that a slow login comes to an end too.
	cutShort int
	// callers and usedSinceSweep are kept only under WithIdleExpiry.
	callers        atomic.Int64
	usedSinceSweep atomic.Bool
	idleSweeps     int
}

func (k *Keyed[K, T]) existing(key K) (*Guard[T], error) {
	if err := k.usable(); err != nil {
		return nil, err
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	if k.tenants == nil {
		return nil, k.errClosed()
	}
	if t := k.tenants[key]; t != nil {
		return t.guard, nil
	}
	return nil, nil
}

// enter returns the key's tenant, which does not expire until leave.
func (k *Keyed[K, T]) enter(ctx context.Context, key K, owner types.UID) (*tenant[T], error) {
	if err := k.usable(); err != nil {
		return nil, err
	}
	t, err := k.find(key, owner)
	if t != nil || err != nil {
		return t, err
	}
	g, err := k.newGuard(key)
	if err != nil {
		return nil, err
	}
	fresh := &tenant[T]{guard: g, owner: owner}
	if owner != "" {
		fresh.asking = make(chan struct{})
	}
	if t, err = k.admitInTurn(ctx, key, fresh); t != fresh {
		_ = g.Close() // It has built nothing, so this cannot fail.
	} else if owner != "" {
		if err := k.askFirst(ctx, t); err != nil {
			k.leave(t)
			return nil, err
		}
	}
	return t, err
}

func (k *Keyed[K, T]) find(key K, owner types.UID) (*tenant[T], error) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if t := k.tenants[key]; t != nil && t.owner == owner {
		k.arrive(t)
		return t, nil
	}
	if k.tenants == nil {
		return nil, k.errClosed()
	}
	return nil, nil
}

func (k *Keyed[K, T]) remove(key K) *tenant[T] {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.tenants[key]
	delete(k.tenants, key)
	k.takeRefusal(key)
	return t
}

func (k *Keyed[K, T]) newGuard(key K) (*Guard[T], error) {
	g := &Guard[T]{cfg: k.cfg, subject: k.cfg.name, key: key}
	g.build = func(ctx context.Context, creds Credentials) (T, error) { return k.build(ctx, key, creds) }
	if k.wake != nil {
		g.wake = func() { k.wake(key) }
	}
	if k.source == nil {
		g.withoutSource()
		return g, nil
	}
	err := protect(unattended, "lazyinit source", func(context.Context) error {
		g.subscribe(k.source(key))
		return nil
	})
	if err != nil {
		g.broken = newFailure(k.cfg.name, errMisuse, err)
	}
	if g.broken != nil {
		_ = g.Close() // Some parts may be open. It has built nothing, so this cannot fail.
		return nil, g.broken
	}
	return g, nil
}

// evict closes in the background. The caller holds k.mu.
func (k *Keyed[K, T]) evict(key K, t *tenant[T]) {
	delete(k.tenants, key)
	k.keepRefusal(key, t.guard.bequest())
	k.closing.Add(1)
	go func() {
		defer k.closing.Done()
		_ = t.guard.Close() // Observers are told of a failure.
	}()
}

// keptRefusal is all that stays of an evicted key, and only for about as long as its pause.
type keptRefusal struct {
	*refusal
	timer clock.Timer
}

// keepRefusal keeps an eviction from costing a login with rejected credentials.
// The caller holds k.mu.
func (k *Keyed[K, T]) keepRefusal(key K, r *refusal) {
	if r == nil {
		return
	}
	left := r.until.Sub(k.cfg.clock.Now())
	if r.brake != nil {
		left += provenAfter // Callers come back after the pause, and the next must be longer.
	}
	if left <= 0 {
		return
	}
	kept := &keptRefusal{refusal: r}
	kept.timer = k.cfg.clock.AfterFunc(left, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.refusals[key] == kept {
			delete(k.refusals, key)
		}
	})
	k.refusals[key] = kept
}

// takeRefusal returns nil if none is kept. The caller holds k.mu.
func (k *Keyed[K, T]) takeRefusal(key K) *refusal {
	kept := k.refusals[key]
	if kept == nil {
		return nil
	}
	kept.timer.Stop()
	delete(k.refusals, key)
	return kept.refusal
}

package lazyinit

import (
	"context"
	"fmt"
	"time"
)

// firstTurn is how long another owner waits for a key's build before it cancels
// that. A backend counts a cancelled login, and its rejection would be lost.
const firstTurn = time.Second

// admitInTurn admits fresh once the key's present owner has its answer, or has
// had its turn.
func (k *Keyed[K, T]) admitInTurn(ctx context.Context, key K, fresh *tenant[T]) (*tenant[T], error) {
	var late *tenant[T]
	for {
		t, busy, err := k.admit(key, fresh, late)
		if busy == nil {
			return t, err
		}
		if ctx == nil {
			return nil, misuse(k.cfg.name, "ctx is nil")
		}
		turn := k.cfg.clock.NewTimer(firstTurn << t.cutShort)
		select {
		case <-busy:
		case <-turn.C():
			late = t
		case <-ctx.Done():
			err = ctx.Err()
		}
		turn.Stop()
		if err != nil {
			cause := fmt.Errorf("stopped waiting for the build of the key's last owner: %w", err)
			return nil, newFailure(k.cfg.name, errGaveUp, cause).retryIn(retrySoon)
		}
	}
}

// admit stores fresh, unless a caller with the same owner was quicker. If another
// owner is busy and not late, it returns that one and what to wait for.
func (k *Keyed[K, T]) admit(key K, fresh, late *tenant[T]) (t *tenant[T], busy <-chan struct{}, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tenants == nil {
		return nil, nil, k.errClosed()
	}
	t = k.tenants[key]
	if t != nil && t.owner != fresh.owner {
		if t == late {
			fresh.cutShort = t.cutShort + 1
		} else if busy := t.busy(); busy != nil {
			return t, busy, nil
		}
		k.evict(key, t)
		t = nil
	}
	if t == nil {
		t = fresh
		t.guard.inherit(k.takeRefusal(key))
		k.tenants[key] = t
		k.scheduleSweep()
	}
	k.arrive(t)
	return t, nil, nil
}

// askFirst makes the call for which t was admitted.
func (k *Keyed[K, T]) askFirst(ctx context.Context, t *tenant[T]) error {
	_, err := t.guard.await(ctx)
	k.mu.Lock()
	defer k.mu.Unlock()
	close(t.asking)
	t.asking = nil
	return err
}

// busy returns nil unless the first call or a build is under way. The caller
// holds k.mu.
func (t *tenant[T]) busy() <-chan struct{} {
	t.guard.mu.Lock()
	defer t.guard.mu.Unlock()
	if t.asking == nil && t.guard.attempt != nil {
		return t.guard.attempt.done
	}
	return t.asking
}

package lazyinit

import "time"

// sweepsPerExpiry is how many sweeps in a row must find a key unused. Counting
// sweeps spares every call a look at the clock.
const sweepsPerExpiry = 2

// arrive and leave bracket a call. The caller of arrive holds k.mu, so that no
// sweep comes between finding a tenant and using it.
func (k *Keyed[K, T]) arrive(t *tenant[T]) {
	if k.cfg.idleExpiry > 0 {
		t.callers.Add(1)
	}
}

func (k *Keyed[K, T]) leave(t *tenant[T]) {
	if k.cfg.idleExpiry > 0 {
		t.usedSinceSweep.Store(true)
		t.callers.Add(-1)
	}
}

// scheduleSweep keeps a timer only while there are keys. The caller holds k.mu.
func (k *Keyed[K, T]) scheduleSweep() {
	if k.cfg.idleExpiry > 0 && k.sweeper == nil && len(k.tenants) > 0 {
		k.sweeper = k.cfg.clock.AfterFunc(max(k.cfg.idleExpiry/sweepsPerExpiry, time.Millisecond), k.sweep)
	}
}

func (k *Keyed[K, T]) sweep() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for key, t := range k.tenants {
		if t.callers.Load() > 0 || t.usedSinceSweep.Swap(false) {
			t.idleSweeps = 0
			continue
		}
		switch t.idleSweeps++; {
		case t.idleSweeps < sweepsPerExpiry:
		case len(t.users) > 0:
			t.guard.rest()
		default:
			k.evict(key, t)
		}
	}
	k.sweeper = nil
	k.scheduleSweep()
}

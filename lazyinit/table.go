package lazyinit

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
)

// table holds a guard for each key of a Keyed or a Pool. Its mutex is taken before
// a guard's, and never while one is held.
type table[K comparable, T any] struct {
	cfg    *config
	source func(K) Source
	build  func(context.Context, K, Credentials) (T, error)
	wake   func(K) // nil outside a Pool

	// closing counts the evicted guards that are being closed.
	closing sync.WaitGroup

	mu      sync.Mutex
	entries map[K]*entry[K, T] // nil once closed
}

// entry is one guard in a table. After its eviction it stays for as long as the
// key's next guard needs its running build or its rejections.
type entry[K comparable, T any] struct {
	key   K
	owner types.UID
	guard *Guard[T]

	users    sets.Set[user] // empty outside a Pool
	callers  int
	lastUsed time.Time
	evicted  bool
	timer    clock.Timer // of the next review
}

func (t *table[K, T]) init(source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts []Option) {
	t.cfg, t.source, t.build, t.entries = newConfig(opts), source, build, map[K]*entry[K, T]{}
	t.cfg.require(source != nil, "source is nil")
	t.cfg.require(build != nil, "build is nil")
}

// find returns nil if the key has no guard.
func (t *table[K, T]) find(key K) (*Guard[T], error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[key]; e != nil && !e.evicted {
		return e.guard, nil
	}
	return nil, t.err()
}

// end ends the call that begin began.
func (t *table[K, T]) end(e *entry[K, T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e.callers--
	e.lastUsed = t.cfg.clock.Now()
}

func (t *table[K, T]) forget(key K) error {
	t.mu.Lock()
	e := t.entries[key]
	delete(t.entries, key)
	t.mu.Unlock()
	if e == nil {
		return t.cfg.err()
	}
	stop(e.timer)
	return e.guard.Close()
}

func (t *table[K, T]) close() (err error) {
	var waits []func() error
	t.mu.Lock()
	for _, e := range t.entries {
		stop(e.timer)
		waits = append(waits, e.guard.startClosing(false))
	}
	t.entries = nil
	t.mu.Unlock()
	for _, wait := range waits {
		err = cmp.Or(err, wait())
	}
	t.closing.Wait()
	return err
}

// The caller of each function below holds t.mu.

func (t *table[K, T]) err() error {
	if t.entries == nil {
		return newFailure(t.cfg.name, ErrClosed, nil)
	}
	return t.cfg.err()
}

// begin returns the key's entry, which is not idle until end.
func (t *table[K, T]) begin(ctx context.Context, key K, owner types.UID) (*entry[K, T], error) {
	if !t.has(key, owner) {
		if err := t.add(ctx, key, owner); err != nil {
			return nil, err
		}
	}
	e := t.entries[key]
	e.callers++
	return e, nil
}

func (t *table[K, T]) has(key K, owner types.UID) bool {
	e := t.entries[key]
	return e != nil && !e.evicted && e.owner == owner
}

// add gives the key a new guard. It releases t.mu while it calls the user's function.
func (t *table[K, T]) add(ctx context.Context, key K, owner types.UID) error {
	if err := t.err(); err != nil {
		return err
	}
	t.mu.Unlock()
	var src Source
	err := protect(ctx, "source", func(context.Context) error {
		src = t.source(key)
		return nil
	})
	t.mu.Lock()
	if err != nil {
		return newFailure(t.cfg.name, errMisuse, err)
	}
	if t.entries == nil || t.has(key, owner) {
		return t.err()
	}

	g := &Guard[T]{cfg: t.cfg, key: fmt.Sprint(key), builds: &builds[T]{}}
	g.build = func(ctx context.Context, creds Credentials) (T, error) { return t.build(ctx, key, creds) }
	if t.wake != nil {
		g.wake = func() { t.wake(key) }
	}
	old := t.entries[key]
	if old != nil {
		t.evict(old)
		g.builds = old.guard.builds
	}
	if g.open(src); g.broken != nil {
		return g.broken
	}
	if old != nil {
		stop(old.timer)
	}
	t.entries[key] = &entry[K, T]{key: key, owner: owner, guard: g, users: sets.New[user](), lastUsed: t.cfg.clock.Now()}
	t.review(t.entries[key])
	return nil
}

// evict closes the guard in the background.
func (t *table[K, T]) evict(e *entry[K, T]) {
	if t.entries[e.key] != e {
		return
	}
	e.evicted = true
	wait := e.guard.startClosing(true)
	t.closing.Add(1)
	go func() {
		defer t.closing.Done()
		_ = wait() // Observers are told of a failure.
	}()
	t.review(e)
}

// review evicts an idle entry, and deletes an evicted one that is no longer needed.
// Otherwise it sets the timer for the next review, if one is needed.
func (t *table[K, T]) review(e *entry[K, T]) {
	stop(e.timer)
	next := t.cfg.idleExpiry
	switch idle := t.cfg.clock.Since(e.lastUsed); {
	case e.evicted:
		if next = e.guard.neededFor(); next <= 0 {
			delete(t.entries, e.key)
		}
	case next == 0 || e.callers > 0:
	case idle < next:
		next -= idle
	case len(e.users) > 0:
		e.guard.rest()
	default:
		t.evict(e)
		return
	}
	if next > 0 {
		e.timer = t.cfg.clock.AfterFunc(next, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			if t.entries[e.key] == e {
				t.review(e)
			}
		})
	}
}

// neededFor returns how much longer an evicted guard's builds may matter.
func (g *Guard[T]) neededFor() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running != nil {
		return retrySoon
	}
	return g.pause.until.Add(lockoutWindow).Sub(g.cfg.clock.Now())
}

// rest closes the value until it is next asked for, and goes on reading the source.
func (g *Guard[T]) rest() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wanted = false
	g.drop()
}

package lazyinit

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
)

// table holds a guard for each key of a Keyed or a Pool.
type table[K comparable, T any] struct {
	*group
	source func(K) Source
	build  func(context.Context, K, Credentials) (T, error)

	// The group's mutex protects entries.
	entries map[K]*entry[T]
}

// entry is the guard of one key. An evicted entry has no value and reads no source.
// It stays in the table while it has a running build or a recent rejection, so that
// the key's next caller cannot get around a pause.
type entry[T any] struct {
	Guard[T]
	owner   types.UID
	evicted bool
	timer   clock.Timer // calls review
	remove  func()      // deletes the entry from its table
}

func newTable[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts []Option) table[K, T] {
	t := table[K, T]{newGroup(opts), source, build, map[K]*entry[T]{}}
	t.require(source != nil, "source is nil")
	t.require(build != nil, "build is nil")
	return t
}

func (t *table[K, T]) close() (err error) {
	var waits []func() error
	t.mu.Lock()
	t.unusable = newFailure(t.name, ErrClosed, nil)
	for _, e := range t.entries {
		waits = append(waits, e.delete())
	}
	t.mu.Unlock()
	for _, wait := range waits {
		err = cmp.Or(err, wait())
	}
	t.allClosing.Wait()
	return err
}

// The caller of each function below holds the mutex.

// entryFor returns the key's entry, ready for a call by owner.
func (t *table[K, T]) entryFor(ctx context.Context, key K, owner types.UID) (*entry[T], error) {
	if e := t.entries[key]; e.serves(owner) || t.unusable != nil {
		return e, t.unusable
	}
	return t.open(ctx, key, owner)
}

func (e *entry[T]) serves(owner types.UID) bool { return e != nil && !e.evicted && e.owner == owner }

// open gives the key's entry a new owner and a new source. It unlocks the mutex
// while it calls the user's functions.
func (t *table[K, T]) open(ctx context.Context, key K, owner types.UID) (*entry[T], error) {
	t.mu.Unlock()
	var src Source
	panicked := protect(ctx, "source", func(context.Context) error {
		src = t.source(key)
		return nil
	})
	printedKey := fmt.Sprint(key)
	t.mu.Lock()
	if panicked != nil {
		return nil, newFailure(t.name, errMisuse, panicked)
	}
	if err := cmp.Or(t.unusable, t.checkSource(src)); err != nil {
		return nil, err
	}

	e := t.entries[key]
	if e.serves(owner) {
		return e, nil // Another caller was quicker.
	}
	if e == nil {
		e = &entry[T]{remove: func() { delete(t.entries, key) }}
		e.group, e.key = t.group, printedKey
		e.build = func(ctx context.Context, creds Credentials) (T, error) { return t.build(ctx, key, creds) }
		t.entries[key] = e
	}
	e.reset()
	e.follow(src.parts())
	e.owner, e.evicted, e.lastCall = owner, false, t.clock.Now()
	e.review()
	return e, nil
}

func (e *entry[T]) evict() {
	e.evicted = true
	e.reset()
	e.review()
}

// delete closes the entry as startClosing does, and takes it out of the table.
func (e *entry[T]) delete() (wait func() error) {
	stop(e.timer)
	e.remove()
	return e.startClosing()
}

// review evicts an idle entry, and deletes an evicted entry that is no longer
// needed. If there is more to do later, it sets the timer.
func (e *entry[T]) review() {
	stop(e.timer)
	next := e.idleExpiry
	switch idle := e.clock.Since(e.lastCall); {
	case e.closed:
		return
	case e.evicted && e.running != nil:
		next = retrySoon
	case e.evicted:
		if next = e.pause.until.Add(lockoutWindow).Sub(e.clock.Now()); next <= 0 {
			e.delete()
		}
	case next == 0 || e.callers > 0:
	case idle < next:
		next -= idle
	case len(e.users) > 0:
		// The source stays open, so that a Pool's objects are still enqueued when it changes.
		e.wanted = false
		e.drop()
	default:
		e.evict()
		return
	}
	if next > 0 {
		e.timer = e.after(next, e.review)
	}
}

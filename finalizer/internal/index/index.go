// Package index keeps a value for each object, and finds the objects that refer to a target.
package index

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// An Index has a value of type V for each object, and the targets of type K that
// the object refers to. Its zero value is ready to use. It is safe for concurrent use.
type Index[K comparable, V any] struct {
	mu      sync.RWMutex
	entries map[types.NamespacedName]*entry[K, V]
	// referrers are sorted by name, so that finding the first few takes constant time.
	referrers map[K][]*entry[K, V]
}

type entry[K comparable, V any] struct {
	key     types.NamespacedName
	value   V
	targets []K
}

// Compare orders keys by namespace and name.
func Compare(a, b types.NamespacedName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

func (e *entry[K, V]) compare(other *entry[K, V]) int { return Compare(e.key, other.key) }

// Put replaces an object's value and targets.
func (x *Index[K, V]) Put(key types.NamespacedName, value V, targets ...K) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if old := x.entries[key]; old != nil && slices.Equal(old.targets, targets) {
		old.value = value
		return
	}
	x.remove(key)
	if x.entries == nil {
		x.entries, x.referrers = map[types.NamespacedName]*entry[K, V]{}, map[K][]*entry[K, V]{}
	}
	e := &entry[K, V]{key, value, targets}
	x.entries[key] = e
	for _, target := range targets {
		if at, found := slices.BinarySearchFunc(x.referrers[target], e, (*entry[K, V]).compare); !found {
			x.referrers[target] = slices.Insert(x.referrers[target], at, e)
		}
	}
}

// Delete forgets an object.
func (x *Index[K, V]) Delete(key types.NamespacedName) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(key)
}

func (x *Index[K, V]) remove(key types.NamespacedName) {
	e := x.entries[key]
	if e == nil {
		return
	}
	for _, target := range e.targets {
		list := x.referrers[target]
		if at, found := slices.BinarySearchFunc(list, e, (*entry[K, V]).compare); found {
			list = slices.Delete(list, at, at+1)
		}
		if x.referrers[target] = list; len(list) == 0 {
			delete(x.referrers, target)
		}
	}
	if delete(x.entries, key); len(x.entries) == 0 {
		x.entries, x.referrers = nil, nil // A map never frees the memory of deleted entries.
	}
}

// Get returns an object's value, or the zero value if it has none.
func (x *Index[K, V]) Get(key types.NamespacedName) (value V) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if e := x.entries[key]; e != nil {
		value = e.value
	}
	return value
}

// First returns the values of the first few objects that refer to target, in order
// of name, and the number of all that do.
func (x *Index[K, V]) First(target K, limit int) (values []V, count int) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	list := x.referrers[target]
	for _, e := range list[:min(len(list), limit)] {
		values = append(values, e.value)
	}
	return values, len(list)
}

// All returns the values of all objects that refer to target, in order of name.
func (x *Index[K, V]) All(target K) []V {
	values, _ := x.First(target, math.MaxInt)
	return values
}

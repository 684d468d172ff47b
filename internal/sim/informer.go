package sim

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// An Informer is a cache of one kind that lags until it is told to catch up,
// and never goes back in time. Use it from one goroutine at a time. As with a
// real one, the objects that handlers get must not be changed.
type Informer[T Object] struct {
	table    *table
	handlers []cache.ResourceEventHandler
	cached   map[types.NamespacedName]T
	next     int // The first change in the server's history not yet looked at.
}

// Informer returns a cache that is up to date, and has told the handlers of
// every object that exists.
func (k *Kind[T]) Informer(handlers ...cache.ResourceEventHandler) *Informer[T] {
	i := &Informer[T]{table: k.table, handlers: handlers, cached: map[types.NamespacedName]T{}}
	i.relist(true)
	return i
}

// Get returns the cached object, which must not be changed.
func (i *Informer[T]) Get(key types.NamespacedName) (T, bool) {
	obj, ok := i.cached[key]
	return obj, ok
}

// Keys returns the cached keys in order.
func (i *Informer[T]) Keys() []types.NamespacedName {
	return slices.SortedFunc(maps.Keys(i.cached), compareKeys)
}

// Deliver applies the oldest event that is due, and reports whether there was one.
func (i *Informer[T]) Deliver() bool {
	for history := i.table.History(); i.next < len(history); {
		change := history[i.next]
		i.next++
		if change.table != i.table {
			continue
		}
		obj := change.Object.(T)
		if change.Type == watch.Deleted {
			i.remove(objects.Key(obj), obj)
		} else {
			i.put(obj, false)
		}
		return true
	}
	return false
}

// Sync delivers every event that is due, and reports whether there was any.
func (i *Informer[T]) Sync() (delivered bool) {
	for i.Deliver() {
		delivered = true
	}
	return delivered
}

// Resync delivers every cached object again, as an update.
func (i *Informer[T]) Resync() {
	for _, key := range i.Keys() {
		i.put(i.cached[key], false)
	}
}

// Relist catches up as after a broken watch. The events that were due are
// lost: a removal arrives as a tombstone, and a namesake as an update.
func (i *Informer[T]) Relist() { i.relist(false) }

func (i *Informer[T]) relist(initial bool) {
	i.table.mu.Lock()
	rows := slices.Clone(i.table.rows)
	i.next = len(i.table.history)
	i.table.mu.Unlock()

	gone := i.Keys()
	for _, row := range rows {
		i.put(row.obj.(T), initial)
		gone = slices.DeleteFunc(gone, func(key types.NamespacedName) bool { return key == row.key })
	}
	for _, key := range gone {
		i.remove(key, cache.DeletedFinalStateUnknown{Key: cache.NamespacedNameAsObjectName(key).String(), Obj: i.cached[key]})
	}
}

func (i *Informer[T]) put(obj T, initial bool) {
	key := objects.Key(obj)
	old, known := i.cached[key]
	i.cached[key] = obj
	for _, handler := range i.handlers {
		if known {
			handler.OnUpdate(old, obj)
		} else {
			handler.OnAdd(obj, initial)
		}
	}
}

func (i *Informer[T]) remove(key types.NamespacedName, event any) {
	delete(i.cached, key)
	for _, handler := range i.handlers {
		handler.OnDelete(event)
	}
}

package sim

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// An Informer is a cache of one kind that lags until it is told to catch up. Use it
// from one goroutine at a time. As with a real one, handlers must not change the
// objects that they get.
type Informer[T Object] struct {
	*table
	handlers []cache.ResourceEventHandler
	cached   map[types.NamespacedName]T
	next     int // The index of the first change in the server's history that it has not read.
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

// Deliver applies the oldest pending event, and reports whether there was one.
func (i *Informer[T]) Deliver() bool {
	for _, change := range i.History()[i.next:] {
		i.next++
		switch {
		case change.Kind != i.gvk.GroupKind():
			continue
		case change.Type == watch.Deleted:
			i.drop(objects.Key(change.Object), change.Object)
		default:
			i.put(change.Object, false)
		}
		return true
	}
	return false
}

// Sync delivers every pending event, and reports whether there was any.
func (i *Informer[T]) Sync() (delivered bool) {
	for i.Deliver() {
		delivered = true
	}
	return delivered
}

// Relist catches up as after a broken watch, and so loses the pending events. A deletion
// arrives as a tombstone, and an object that was created again arrives as an update.
func (i *Informer[T]) Relist() { i.relist(false) }

func (i *Informer[T]) relist(initial bool) {
	i.mu.Lock()
	rows := slices.Clone(i.rows)
	i.next = len(i.history)
	i.mu.Unlock()

	gone := i.Keys()
	for _, row := range rows {
		i.put(row.obj, initial)
		gone = slices.DeleteFunc(gone, func(key types.NamespacedName) bool { return key == row.key })
	}
	for _, key := range gone {
		i.drop(key, cache.DeletedFinalStateUnknown{Key: cache.NamespacedNameAsObjectName(key).String(), Obj: i.cached[key]})
	}
}

func (i *Informer[T]) put(obj Object, initial bool) {
	key := objects.Key(obj)
	old, known := i.cached[key]
	i.cached[key] = obj.(T)
	for _, handler := range i.handlers {
		if known {
			handler.OnUpdate(old, obj)
		} else {
			handler.OnAdd(obj, initial)
		}
	}
}

func (i *Informer[T]) drop(key types.NamespacedName, event any) {
	delete(i.cached, key)
	for _, handler := range i.handlers {
		handler.OnDelete(event)
	}
}

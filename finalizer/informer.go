package finalizer

import (
	"context"
	"fmt"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/tombstone"
)

// A change is one event of an informer.
type change[T Object] struct {
	// obj is the object's new state or, if deleted is true, its last known state.
	obj T
	// old is the earlier state, if updated is true.
	old              T
	updated, deleted bool
	// missed means that the watch was broken when the object was deleted.
	missed bool
}

// onChange adapts handle to an informer. It unwraps tombstones, and keeps a panic in
// the user's code from crashing the informer.
func onChange[T Object](handle func(change[T])) cache.ResourceEventHandlerFuncs {
	deliver := func(event any, c change[T]) {
		_, c.missed = event.(cache.DeletedFinalStateUnknown)
		event, _ = tombstone.Unwrap(event)
		if c.obj, _ = event.(T); nilness.IsNil(c.obj) {
			utilruntime.HandleError(misuse(fmt.Errorf("Handler got %T: add it to an informer of %T", event, c.obj)))
			return
		}
		// Package safe logs the panic, and there is no caller to return it to.
		_ = contain(context.Background(), refTo(c.obj), func(context.Context) error {
			handle(c)
			return nil
		})
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { deliver(obj, change[T]{}) },
		UpdateFunc: func(before, obj any) {
			old, ok := before.(T)
			deliver(obj, change[T]{old: old, updated: ok})
		},
		DeleteFunc: func(obj any) { deliver(obj, change[T]{deleted: true}) },
	}
}

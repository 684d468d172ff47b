package finalizer

import (
	"context"
	"fmt"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/tombstone"
)

// onEvent adapts handle to an informer's callback. It unwraps tombstones, and
// keeps a panic in users' code from killing the informer.
func onEvent[T Object](handle func(T)) func(any) {
	return func(event any) {
		event, _ = tombstone.Unwrap(event)
		obj, ok := event.(T)
		if !ok || nilness.IsNil(obj) {
			utilruntime.HandleError(misuse(fmt.Errorf("Handler got %T: add it to an informer of %T", event, obj)))
			return
		}
		// safe logs the panic, and there is no caller to tell.
		_ = contain(context.Background(), refTo(obj), func(context.Context) error {
			handle(obj)
			return nil
		})
	}
}

// onUpdate is onEvent for a callback that gets two states.
func onUpdate[T Object](handle func(old, obj T)) func(old, obj any) {
	return func(before, after any) {
		onEvent(func(old T) { onEvent(func(obj T) { handle(old, obj) })(after) })(before)
	}
}

// onChange calls handle with each state of an object, and with its last when it goes.
func onChange[T Object](handle func(obj T, exists bool)) cache.ResourceEventHandlerFuncs {
	put := onEvent(func(obj T) { handle(obj, true) })
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, obj any) { put(obj) },
		DeleteFunc: onEvent(func(obj T) { handle(obj, false) }),
	}
}

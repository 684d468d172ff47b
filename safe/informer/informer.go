// Package informer gives client-go informers typed event handlers that survive
// a panic. client-go runs handlers on its own goroutines, where a panic ends the
// process.
//
//	_, err := podInformer.AddEventHandler(informer.OnChange(ctx, func(_ context.Context, pod *corev1.Pod) {
//		queue.Add(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name})
//	}))
//
// [OnChange] suits a controller that only enqueues. [Handler] tells the events apart.
//
// A panic is reported with the object's key, and the next event is delivered.
// When a watch has missed a deletion, your function gets the last known object
// instead of a tombstone, so that deletion is not lost.
//
// # Limits
//
// The event that panicked is not delivered again. Put work that must be retried
// in a queue; see package worker. runtime.Goexit is reported, but it
// still ends the informer's goroutine. For index functions see [safe.IndexFunc].
package informer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/tombstone"
	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/objectkey"
)

// Funcs handles the events of objects of type T, such as *corev1.Pod. A nil
// function ignores its events. The objects belong to the cache: do not change
// them.
type Funcs[T metav1.Object] struct {
	Add func(ctx context.Context, object T)
	// Update is also how the deletion of an object with finalizers begins.
	Update func(ctx context.Context, oldObject, newObject T)
	// Delete gets the last known state, which may be stale.
	//
	// If an object is deleted and its name reused while the watch is broken, the
	// informer reports one update with a new UID. Delete is then called for the
	// old object, followed by Update, or by Add if Update is nil.
	Delete func(ctx context.Context, object T)
}

// Handler returns a handler that calls funcs with ctx and recovers their panics.
// An event whose object is not a T is skipped. It is reported to apimachinery's
// ErrorHandlers, which by default log it to ctx's logger.
func Handler[T metav1.Object](ctx context.Context, funcs Funcs[T], opts ...safe.Option) cache.ResourceEventHandlerFuncs {
	d := dispatcher[T]{ctx: cmp.Or(ctx, context.Background()), opts: slices.Clone(opts)}
	var handler cache.ResourceEventHandlerFuncs
	if funcs.Add != nil {
		handler.AddFunc = func(raw any) { d.dispatch("OnAdd", raw, funcs.Add) }
	}
	if funcs.Update != nil || funcs.Delete != nil {
		handler.UpdateFunc = func(rawOld, rawNew any) { d.update(rawOld, rawNew, funcs) }
	}
	if funcs.Delete != nil {
		handler.DeleteFunc = func(raw any) { d.dispatch("OnDelete", raw, funcs.Delete) }
	}
	return handler
}

// OnChange is [Handler] with one function for every event: changed gets the
// object that was added, the new state of one that was updated or resynced, and
// the last known state of one that was deleted.
func OnChange[T metav1.Object](ctx context.Context, changed func(context.Context, T), opts ...safe.Option) cache.ResourceEventHandlerFuncs {
	if changed == nil {
		utilruntime.HandleError(errors.New("informer: OnChange was given a nil function, and ignores every event"))
		return cache.ResourceEventHandlerFuncs{}
	}
	update := func(ctx context.Context, _, object T) { changed(ctx, object) }
	return Handler(ctx, Funcs[T]{Add: changed, Update: update, Delete: changed}, opts...)
}

type dispatcher[T metav1.Object] struct {
	ctx  context.Context
	opts []safe.Option
}

func (d dispatcher[T]) dispatch(event string, raw any, fn func(context.Context, T)) {
	if object, ok := d.typed(event, raw); ok {
		d.call(event, object, fn)
	}
}

func (d dispatcher[T]) update(rawOld, rawNew any, funcs Funcs[T]) {
	old, ok := d.typed("OnUpdate", rawOld)
	if !ok {
		return
	}
	object, ok := d.typed("OnUpdate", rawNew)
	if !ok {
		return
	}
	replaced := old.GetUID() != object.GetUID() && funcs.Delete != nil
	if replaced {
		d.call("OnDelete", old, funcs.Delete)
	}
	switch {
	case funcs.Update != nil:
		d.call("OnUpdate", object, func(ctx context.Context, object T) { funcs.Update(ctx, old, object) })
	case replaced && funcs.Add != nil:
		// Without this call, the handler would think that no object has this name.
		d.call("OnAdd", object, funcs.Add)
	}
}

func (d dispatcher[T]) call(event string, object T, fn func(context.Context, T)) {
	opts := append([]safe.Option{safe.WithOperation(event), safe.WithKey(object.GetNamespace(), object.GetName())}, d.opts...)
	// Do has reported the only error it can return here.
	_ = safe.Do(d.ctx, func(ctx context.Context) error {
		fn(ctx, object)
		return nil
	}, opts...)
}

// typed returns the T in raw, looking inside tombstones.
func (d dispatcher[T]) typed(event string, raw any) (T, bool) {
	raw, key := tombstone.Unwrap(raw)
	object, ok := raw.(T)
	if ok && !nilness.IsNil(raw) {
		return object, true
	}
	if key == "" {
		key = objectkey.Of(raw)
	}
	err := fmt.Errorf("informer: %s needs a non-nil %v but got %T", event, reflect.TypeFor[T](), raw)
	utilruntime.HandleErrorWithContext(d.ctx, err, "Skipped an informer event", "key", key)
	return object, false
}

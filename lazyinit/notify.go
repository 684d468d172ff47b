package lazyinit

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/safe"
)

// user is an object that uses a Pool.
type user struct {
	kind objectKind
	name types.NamespacedName
}

// objectKind identifies a typed object's kind by its Go type, since its apiVersion
// and kind are often empty. Other objects state their kind.
type objectKind struct {
	goType reflect.Type
	stated schema.GroupKind
}

func kindOf(obj metav1.Object) objectKind {
	switch obj.(type) {
	case runtime.Unstructured, *metav1.PartialObjectMetadata:
		return objectKind{stated: obj.(runtime.Object).GetObjectKind().GroupVersionKind().GroupKind()}
	}
	return objectKind{goType: reflect.TypeOf(obj)}
}

func namesOf[V any](kind objectKind, users map[user]V) (names []types.NamespacedName) {
	for who := range users {
		if who.kind == kind {
			names = append(names, who.name)
		}
	}
	return names
}

// listener is one call of Notify.
type listener struct {
	kind    objectKind
	enqueue func(types.NamespacedName)
}

// Notify makes the pool call enqueue for each object of one kind that should be
// reconciled again, until ctx ends. It does not block. Call it before the workers
// start. With a client-go workqueue of [types.NamespacedName], or of string keys:
//
//	err := pool.Notify(ctx, &v1.Bucket{}, queue.Add)
//	err := pool.Notify(ctx, &v1.Bucket{}, func(n types.NamespacedName) { queue.Add(cache.ObjectName(n).String()) })
//
// When the lister answers NotFound for an object, call [Pool.Release].
//
// An object is enqueued when the credentials of its connection are created, changed
// or deleted. It is also enqueued at the end of a pause or a build, if that kept a
// caller from getting an up-to-date client. The pool has the change by then, so the
// reconcile sees it. A watch of your own on the Secret cannot promise that.
//
// The function enqueue must not block. If you pass unstructured objects to
// [Pool.Get], kind must be unstructured too. If you pass typed objects, it must be typed.
func (p *Pool[K, T]) Notify(ctx context.Context, kind metav1.Object, enqueue func(types.NamespacedName)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case nilness.IsNil(kind) || kindOf(kind) == objectKind{}:
		return misuse("Notify: kind is nil, or unstructured without a kind")
	case enqueue == nil:
		return misuse("Notify: enqueue is nil")
	case p.unusable != nil:
		return p.unusable
	}
	l := &listener{kindOf(kind), enqueue}
	p.listeners.Insert(l)
	context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.listeners.Delete(l)
	})
	return nil
}

// enqueue passes each user to the listeners for its kind, once the caller has
// unlocked the mutex.
func (g *group) enqueue(users sets.Set[user]) {
	for l := range g.listeners {
		for _, name := range namesOf(l.kind, users) {
			g.mu.afterUnlock(func() {
				defer safe.Recover(context.Background(), nil)
				l.enqueue(name)
			})
		}
	}
}

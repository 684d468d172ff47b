package lazyinit

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/safe"
)

// user is an object that uses a Pool.
type user struct {
	kind objectKind
	name types.NamespacedName
}

// objectKind is a Go type where that decides the kind, since a typed object's
// apiVersion and kind are filled in only at times.
type objectKind struct {
	goType reflect.Type
	stated schema.GroupKind
}

func kindOf(obj metav1.Object) objectKind {
	switch obj := obj.(type) {
	case runtime.Unstructured:
		return objectKind{stated: obj.GetObjectKind().GroupVersionKind().GroupKind()}
	case *metav1.PartialObjectMetadata:
		return objectKind{stated: obj.GroupVersionKind().GroupKind()}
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

type listener struct {
	kind    objectKind
	enqueue func(types.NamespacedName)
}

// Notify has the pool call enqueue, until ctx ends, for each object of one kind
// that should be reconciled again. It does not block. Call it before the workers
// start. With a client-go workqueue of [types.NamespacedName], or of string keys:
//
//	err := pool.Notify(ctx, &v1.Bucket{}, queue.Add)
//	err := pool.Notify(ctx, &v1.Bucket{}, func(n types.NamespacedName) { queue.Add(cache.ObjectName(n).String()) })
//
// Where the lister answers NotFound, call [Pool.Release].
//
// An object is enqueued when the credentials of its connection arrive, change or
// go, and when a pause or a build ends that kept callers from an up-to-date
// client. The pool has the change by then, so the reconcile sees it. A watch of
// your own on the Secret cannot promise that.
//
// The function enqueue must not block. Give kind in the form, typed or
// unstructured, in which you pass the objects to [Pool.Get].
func (p *Pool[K, T]) Notify(ctx context.Context, kind metav1.Object, enqueue func(types.NamespacedName)) error {
	switch {
	case nilness.IsNil(kind) || kindOf(kind) == objectKind{}:
		return misuse("Notify: kind is nil, or unstructured without a kind")
	case enqueue == nil:
		return misuse("Notify: enqueue is nil")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.err(); err != nil {
		return err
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

func (p *Pool[K, T]) enqueueUsers(connection K) {
	due := map[*listener][]types.NamespacedName{}
	p.mu.Lock()
	if e := p.entries[connection]; e != nil {
		for l := range p.listeners {
			due[l] = namesOf(l.kind, e.users)
		}
	}
	p.mu.Unlock()
	for l, names := range due {
		for _, name := range names {
			l.call(name)
		}
	}
}

func (l *listener) call(name types.NamespacedName) {
	defer safe.Recover(context.Background(), nil)
	l.enqueue(name)
}

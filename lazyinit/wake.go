package lazyinit

import (
	"context"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/nilness"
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
	if err := p.usable(); err != nil {
		return err
	}
	k := &p.keyed
	switch {
	case ctx == nil:
		return misuse(k.cfg.name, "Notify: ctx is nil")
	case nilness.IsNil(kind) || kindOf(kind) == objectKind{}:
		return misuse(k.cfg.name, "Notify: kind is nil, or unstructured without a kind")
	case enqueue == nil:
		return misuse(k.cfg.name, "Notify: enqueue is nil")
	}
	l := &listener{kindOf(kind), enqueue}
	k.mu.Lock()
	defer k.mu.Unlock()
	if p.users == nil {
		return k.errClosed()
	}
	p.listeners = append(p.listeners, l)
	context.AfterFunc(ctx, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		p.listeners = slices.DeleteFunc(p.listeners, func(other *listener) bool { return other == l })
	})
	return nil
}

func (p *Pool[K, T]) wake(connection K) {
	due := map[*listener][]types.NamespacedName{}
	p.keyed.mu.RLock()
	if t := p.keyed.tenants[connection]; t != nil {
		for _, l := range p.listeners {
			due[l] = namesOf(l.kind, t.users)
		}
	}
	p.keyed.mu.RUnlock()
	for l, names := range due {
		for len(names) > 0 {
			// The only possible error is a panic, which has been logged and costs one name.
			_ = protect(unattended, "lazyinit enqueue", func(context.Context) error {
				for len(names) > 0 {
					name := names[0]
					names = names[1:]
					l.enqueue(name)
				}
				return nil
			})
		}
	}
}

// wakeIfWaiting has unlock wake the guard's objects, if any of them lacks what it
// may get now. The caller holds g.mu.
func (g *Guard[T]) wakeIfWaiting() {
	if g.waiting {
		g.waiting, g.wakeDue = false, true
	}
}

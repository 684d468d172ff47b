package lazyinit

import (
	"context"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

// Pool shares a few clients among many Kubernetes objects, and has an object
// reconciled again when its credentials change. Make one with [NewPool]. All
// methods are safe for concurrent use.
//
// With each call an object says which connection it uses: a K, such as a struct
// of the names and the endpoint in its spec. Objects with equal connections,
// of whatever kind, share one client and one pause after a rejection. A client
// and its watches are closed when its last object has moved to another
// connection or been released. An object uses one connection of a pool at a time:
// if it needs two, such as a source and a destination, make two pools.
//
// With controller-runtime, package
// [github.com/safereconcile/safereconcile/lazyinit/ctrlsource] connects a pool to
// the controller. With client-go, call [Pool.Notify] and [Pool.Release].
type Pool[K comparable, T any] struct {
	keyed Keyed[K, T]

	// Guarded by keyed.mu.
	users     map[user]*tenant[T]
	listeners []*listener
}

// NewPool returns a pool that builds a client for each connection, as [NewFrom]
// does for one. The function source says where a connection's credentials are.
// It must not block, and may be called more than once for a connection. The
// options apply to each client.
//
// K must be made of strings, integers and booleans, since a pointer would differ
// in each copy of an object. Put the namespace in it, or tenants whose Secrets
// have the same name would share a client.
func NewPool[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts ...Option) *Pool[K, T] {
	p := &Pool[K, T]{users: map[user]*tenant[T]{}}
	k := &p.keyed
	k.initFrom(source, build, opts)
	k.wake = p.wake
	if unfit := unfitForKey(reflect.TypeFor[K]()); unfit != nil {
		k.broken = misuse(k.cfg.name, fmt.Sprintf("NewPool: the connection holds a %v; use only strings, integers and booleans", unfit))
	}
	return p
}

// Get returns the client for the connection that obj uses now, as [Guard.Get]
// does. Whether or not that succeeds, obj leaves the connection that it used
// before. Only obj's kind, namespace and name are kept.
func (p *Pool[K, T]) Get(ctx context.Context, obj metav1.Object, connection K) (T, error) {
	t, err := p.enter(obj, connection)
	if err != nil {
		var zero T
		return zero, err
	}
	defer p.keyed.leave(t)
	return t.guard.Get(ctx)
}

// Use calls fn with the client that [Pool.Get] would return, and keeps that
// client open until fn returns, as [Guard.Use] does. With [WithInvalidateOn], an
// auth failure that fn returns drops the client.
func (p *Pool[K, T]) Use(ctx context.Context, obj metav1.Object, connection K, fn func(context.Context, T) error) error {
	t, err := p.enter(obj, connection)
	if err != nil {
		return err
	}
	defer p.keyed.leave(t)
	return t.guard.Use(ctx, fn)
}

// Release tells the pool that an object is gone, or needs no client any more. Its
// kind is that of the first argument, such as &v1.Bucket{}. If it was the last to
// use its client, that is closed in the background. An unknown object is ignored.
func (p *Pool[K, T]) Release(kind metav1.Object, name types.NamespacedName) {
	if p.usable() != nil || nilness.IsNil(kind) {
		return
	}
	who := user{kindOf(kind), name}
	p.keyed.mu.Lock()
	defer p.keyed.mu.Unlock()
	p.detach(who)
}

// Objects returns, in no order, the objects of one kind that have used the pool
// and have not been released. Compare them with a cache to find those that a
// reconcile brought back after their delete event.
func (p *Pool[K, T]) Objects(kind metav1.Object) []types.NamespacedName {
	if p.usable() != nil || nilness.IsNil(kind) {
		return nil
	}
	want := kindOf(kind)
	p.keyed.mu.RLock()
	defer p.keyed.mu.RUnlock()
	return namesOf(want, p.users)
}

// Close closes every client as [Guard.Close] does, and returns the first
// failure. Further calls do nothing.
func (p *Pool[K, T]) Close() error {
	if p == nil || p.keyed.cfg == nil {
		return p.usable()
	}
	p.keyed.mu.Lock()
	p.users, p.listeners = nil, nil
	p.keyed.mu.Unlock()
	return p.keyed.Close()
}

func (p *Pool[K, T]) usable() error {
	if p == nil || p.keyed.cfg == nil {
		return misuse("", "the Pool is nil or zero; make it with NewPool")
	}
	return p.keyed.usable()
}

// enter makes obj a user of the connection before the guard is asked, so that it
// is woken for every change that the answer does not show.
func (p *Pool[K, T]) enter(obj metav1.Object, connection K) (*tenant[T], error) {
	if err := p.usable(); err != nil {
		return nil, err
	}
	if nilness.IsNil(obj) || obj.GetName() == "" {
		return nil, misuse(p.keyed.cfg.name, "obj is nil or has no name")
	}
	who := user{kindOf(obj), types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}}
	for {
		t, err := p.keyed.enter(unattended, connection, "")
		if err != nil {
			p.Release(obj, who.name)
			return nil, err
		}
		attached, err := p.attach(who, connection, t)
		if attached {
			return t, nil
		}
		p.keyed.leave(t)
		if err != nil {
			return nil, err
		}
	}
}

// attach reports false if the connection's last user has just closed t.
func (p *Pool[K, T]) attach(who user, connection K, t *tenant[T]) (bool, error) {
	p.keyed.mu.Lock()
	defer p.keyed.mu.Unlock()
	switch {
	case p.users == nil:
		return false, p.keyed.errClosed()
	case p.keyed.tenants[connection] != t:
		return false, nil
	case p.users[who] != t:
		p.detach(who)
		if t.users == nil {
			t.users = map[user]struct{}{}
		}
		p.users[who], t.users[who] = t, struct{}{}
	}
	return true, nil
}

// detach must be called with keyed.mu held.
func (p *Pool[K, T]) detach(who user) {
	t := p.users[who]
	if t == nil {
		return
	}
	delete(t.users, who)
	if len(t.users) == 0 {
		p.keyed.evict(t.guard.key.(K), t)
	}
	delete(p.users, who)
	if len(p.users) == 0 {
		p.users = map[user]*tenant[T]{} // A map keeps the memory of its largest size.
	}
}

// unfitForKey returns the type in t, if any, whose copies may be unequal.
func unfitForKey(t reflect.Type) reflect.Type {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Interface, reflect.Chan,
		reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		return t
	case reflect.Array:
		return unfitForKey(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if unfit := unfitForKey(t.Field(i).Type); unfit != nil {
				return unfit
			}
		}
	}
	return nil
}

package lazyinit

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/internal/nilness"
)

// Pool shares a few clients among many Kubernetes objects, and has an object
// reconciled again when its credentials change. With controller-runtime, make one
// with [github.com/safereconcile/safereconcile/lazyinit/ctrlsource.NewPool]. With
// client-go, use [NewPool], and call [Pool.Notify] and [Pool.Release]. All methods
// are safe for concurrent use.
//
// With each call an object says which connection it uses: a K, such as the name of
// a Secret, or a struct of the names and the endpoint in its spec. Objects with
// equal connections, of whatever kind, share one client and one schedule of pauses.
// A client and its watches are closed when its last object has moved to another
// connection or been released.
//
// An object that is being deleted keeps every connection that it asks for, since
// its cleanup may span several accounts. Any other object uses one at a time: if
// it needs two, such as a source and a destination, make two pools.
type Pool[K comparable, T any] struct {
	table[K, T]

	// These are guarded by the table's mutex.
	connections map[user][]*entry[K, T]
	listeners   sets.Set[*listener]
}

// NewPool returns a pool that builds a client for each connection, as [NewFrom]
// does for one. The function source says where a connection's credentials are.
// It must not block, and may be called more than once for a connection. The
// options apply to each client.
//
// K must be made of strings, integers and booleans, since a pointer would differ
// in each copy of an object.
func NewPool[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts ...Option) *Pool[K, T] {
	p := &Pool[K, T]{listeners: sets.New[*listener]()}
	p.init(source, build, opts)
	p.wake = p.enqueueUsers
	unfit := unfitForKey(reflect.TypeFor[K]())
	p.cfg.require(unfit == nil, fmt.Sprintf("NewPool: the connection holds a %v; use only strings, integers and booleans", unfit))
	return p
}

// Get returns the client for the connection that obj uses now, as [Guard.Get]
// does. Whether or not that succeeds, obj leaves the connection that it used
// before. Only obj's kind, namespace and name are kept.
func (p *Pool[K, T]) Get(ctx context.Context, obj metav1.Object, connection K) (value T, err error) {
	e, err := p.enter(ctx, obj, connection)
	if err != nil {
		return value, err
	}
	defer p.end(e)
	return e.guard.Get(ctx)
}

// Use calls fn with the client that [Pool.Get] would return, as [Guard.Use] does.
// The client stays open until fn returns, and fn's error comes back without the
// credentials. With [WithInvalidateOn], an auth failure drops the client.
func (p *Pool[K, T]) Use(ctx context.Context, obj metav1.Object, connection K, fn func(context.Context, T) error) error {
	e, err := p.enter(ctx, obj, connection)
	if err != nil {
		return err
	}
	defer p.end(e)
	return e.guard.Use(ctx, fn)
}

// Release tells the pool that an object is gone, or needs no client any more. Its
// kind is that of the first argument, such as &v1.Bucket{}. If it was the last to
// use its client, that is closed in the background. An unknown object is ignored.
func (p *Pool[K, T]) Release(kind metav1.Object, name types.NamespacedName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.detach(user{kindOf(kind), name}, nil)
}

// Objects returns, in no order, the objects of one kind that have used the pool
// and have not been released. Compare them with a cache to find those that a
// reconcile brought back after their delete event.
func (p *Pool[K, T]) Objects(kind metav1.Object) []types.NamespacedName {
	p.mu.Lock()
	defer p.mu.Unlock()
	return namesOf(kindOf(kind), p.connections)
}

// Close closes every client as [Guard.Close] does, and returns the first
// failure. Further calls do nothing.
func (p *Pool[K, T]) Close() error { return p.close() }

// enter makes obj a user of the connection before the guard is asked, so that it
// is woken for every change that the answer does not show.
func (p *Pool[K, T]) enter(ctx context.Context, obj metav1.Object, connection K) (*entry[K, T], error) {
	switch {
	case p == nil || p.cfg == nil:
		return nil, misuse("the Pool is nil or zero; make it with NewPool")
	case nilness.IsNil(obj) || obj.GetName() == "":
		return nil, misuse("obj is nil or has no name")
	}
	who := user{kindOf(obj), types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}}
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := p.begin(ctx, connection, "")
	if obj.GetDeletionTimestamp() == nil && !slices.Equal(p.connections[who], []*entry[K, T]{e}) {
		p.detach(who, e)
	}
	if err == nil && !e.users.Has(who) {
		if p.connections == nil {
			p.connections = map[user][]*entry[K, T]{}
		}
		p.connections[who] = append(p.connections[who], e)
		e.users.Insert(who)
	}
	return e, err
}

// detach takes who off all its connections, and evicts those that nobody uses,
// except next. The caller holds p.mu.
func (p *Pool[K, T]) detach(who user, next *entry[K, T]) {
	for _, e := range p.connections[who] {
		if len(e.users.Delete(who)) == 0 && e != next {
			p.evict(e)
		}
	}
	if delete(p.connections, who); len(p.connections) == 0 {
		p.connections = nil // A map keeps the memory of its largest size.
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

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
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Pool shares a few clients among many Kubernetes objects, and enqueues an object
// when its credentials change. With controller-runtime, make one with
// [github.com/safereconcile/safereconcile/lazyinit/ctrlsource.NewPool]. With
// client-go, use [NewPool], and call [Pool.Notify] and [Pool.Release]. All methods
// are safe for concurrent use.
//
// In each call an object says which connection it uses. A connection is a K, such as
// the name of a Secret, or a struct of the names and the endpoint in the object's
// spec. Objects with equal connections share one client and one schedule of pauses,
// even if their kinds differ. A client and its watches are closed when its last
// object has been released or has moved to another connection.
//
// An object that is being deleted keeps every connection that it asks for, since
// its cleanup may span several accounts. Any other object uses one connection at a
// time. If it needs two, such as a source and a destination, make two pools.
type Pool[K comparable, T any] struct {
	table[K, T]
	// connections is the reverse of each guard's users. The group's mutex protects it.
	connections map[user][]*entry[T]
}

// NewPool returns a pool that builds a client for each connection, as [NewFrom]
// does for one. The function source says where a connection's credentials are.
// It must not block, and may be called more than once for a connection. The
// options apply to each client.
//
// K must be made of strings, integers and booleans, since a pointer would differ
// in each copy of an object. Put the namespace in K, or tenants whose Secrets have
// the same name would share a client.
func NewPool[K comparable, T any](source func(K) Source, build func(context.Context, K, Credentials) (T, error), opts ...Option) *Pool[K, T] {
	p := &Pool[K, T]{table: newTable(source, build, opts)}
	unfit := unfitForKey(reflect.TypeFor[K]())
	p.require(unfit == nil, fmt.Sprintf("NewPool: the connection holds a %v; use only strings, integers and booleans", unfit))
	return p
}

// Get returns the client for the connection that obj uses now, as [Guard.Get]
// does. Even if that fails, obj leaves the connection that it used before. The pool
// keeps only obj's kind, namespace and name.
func (p *Pool[K, T]) Get(ctx context.Context, obj metav1.Object, connection K) (T, error) {
	return valueOf(p.enter(ctx, obj, connection))
}

// Use calls fn with the client that [Pool.Get] would return, as [Guard.Use] does.
// The client stays open until fn returns, and credentials are hidden in fn's error.
// With [WithInvalidateOn], an auth failure drops the client.
func (p *Pool[K, T]) Use(ctx context.Context, obj metav1.Object, connection K, fn func(context.Context, T) error) error {
	in, err := p.enter(ctx, obj, connection)
	if err != nil {
		return err
	}
	return in.use(ctx, fn)
}

// Release tells the pool that an object has been deleted, or no longer needs a
// client. The first argument gives the object's kind, as in &v1.Bucket{}. If no other
// object uses its client, the client is closed in the background. An unknown object
// is ignored.
func (p *Pool[K, T]) Release(kind metav1.Object, name types.NamespacedName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.detach(user{kindOf(kind), name}, nil)
}

// Objects returns the objects of one kind that have used the pool and have not been
// released, in no particular order. A reconcile may use the pool after its object's
// delete event. To find such objects, compare this list with a cache.
func (p *Pool[K, T]) Objects(kind metav1.Object) []types.NamespacedName {
	p.mu.Lock()
	defer p.mu.Unlock()
	return namesOf(kindOf(kind), p.connections)
}

// Close closes every client as [Guard.Close] does, and returns the first
// failure. Further calls do nothing.
func (p *Pool[K, T]) Close() error { return p.close() }

// enter makes obj a user of the connection before it asks the guard. That way obj is
// enqueued for every change that the answer does not show.
func (p *Pool[K, T]) enter(ctx context.Context, obj metav1.Object, connection K) (*instance[T], error) {
	switch {
	case p == nil || p.group == nil:
		return nil, misuse("the Pool is nil or zero; make it with NewPool")
	case nilness.IsNil(obj) || obj.GetName() == "":
		return nil, misuse("obj is nil or has no name")
	}
	who := user{kindOf(obj), objects.Key(obj)}
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := p.entryFor(ctx, connection, "")
	if obj.GetDeletionTimestamp() == nil && !slices.Equal(p.connections[who], []*entry[T]{e}) {
		p.detach(who, e)
	}
	if err != nil {
		return nil, err
	}
	if !e.users.Has(who) {
		p.attach(who, e)
	}
	return e.acquire(ctx)
}

// The caller of attach and detach holds the mutex.

func (p *Pool[K, T]) attach(who user, e *entry[T]) {
	if p.connections == nil {
		p.connections = map[user][]*entry[T]{}
	}
	if e.users == nil {
		e.users = sets.New[user]()
	}
	p.connections[who] = append(p.connections[who], e)
	e.users.Insert(who)
}

// detach takes who off all its connections. It evicts those that are left without a
// user, except next.
func (p *Pool[K, T]) detach(who user, next *entry[T]) {
	for _, e := range p.connections[who] {
		if len(e.users.Delete(who)) == 0 && e != next {
			e.evict()
		}
	}
	if delete(p.connections, who); len(p.connections) == 0 {
		p.connections = nil // A map keeps the memory of its largest size.
	}
}

// unfitForKey returns a type in t whose copies may be unequal, or nil if there is none.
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

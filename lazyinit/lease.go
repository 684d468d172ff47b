package lazyinit

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"
)

// instance is a built value. Whoever takes refs to zero closes it.
type instance[T any] struct {
	value T
	life  *lifetime // nil if it does not expire
	scope *scope
	built time.Time
	// refs counts the leases, plus one while the guard holds the instance.
	refs atomic.Int64
}

func newInstance[T any](s *scope) *instance[T] {
	in := &instance[T]{scope: s}
	in.refs.Store(1)
	return in
}

// retain takes a lease, unless closing has begun.
func (in *instance[T]) retain() bool {
	for {
		refs := in.refs.Load()
		if refs == 0 {
			return false
		}
		if in.refs.CompareAndSwap(refs, refs+1) {
			return true
		}
	}
}

func (g *Guard[T]) lease(ctx context.Context) (*instance[T], error) {
	if g != nil {
		if in := g.ready.Load(); in != nil && in.life == nil && in.retain() {
			return in, nil
		}
	}
	for {
		in, err := g.await(ctx)
		if err != nil || in.retain() {
			return in, err
		}
	}
}

func (g *Guard[T]) release(in *instance[T]) {
	if in.refs.Add(-1) > 0 {
		return
	}
	g.mu.Lock()
	closed := g.closed
	if !closed {
		g.closeInBackground(in.scope, true)
	}
	g.unlock()
	if closed {
		g.notifyClosed(g.closeScope(in.scope))
	}
}

// drop gives up the held value, if any. The caller holds g.mu.
func (g *Guard[T]) drop() {
	in := g.held
	g.held = nil
	g.ready.Store(nil)
	if in == nil {
		return
	}
	if g.cfg.clock.Since(in.built) >= provenAfter {
		g.brake = nil
	}
	if in.refs.Add(-1) == 0 {
		g.closeInBackground(in.scope, true)
	}
}

func (g *Guard[T]) invalidate(failed func(*instance[T]) bool) bool {
	g.mu.Lock()
	defer g.unlock()
	if g.held == nil || !failed(g.held) {
		return false
	}
	refused := g.held
	g.drop()
	event := Event{Reason: Invalidated}
	// The last good value says nothing about the credentials that came after it.
	if refused.scope.creds.equal(g.creds) {
		event.Err = g.applyBrake(g.cfg.clock.Since(refused.built))
	}
	g.record(event)
	// The likely cause is a rotation that a polled source has yet to see. Read
	// it first, rather than log in with the old password.
	g.refresh()
	return true
}

// rest closes the value until it is next asked for, and goes on reading the source.
func (g *Guard[T]) rest() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wanted = false
	g.drop()
}

// identical is == for any type, including those on which == panics.
func identical[T any](a, b T) bool {
	return identicalValues(reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem())
}

func identicalValues(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() {
		return a.IsValid() == b.IsValid()
	}
	if a.Type() != b.Type() {
		return false
	}
	all := func(n int, part func(reflect.Value, int) reflect.Value) bool {
		for i := range n {
			if !identicalValues(part(a, i), part(b, i)) {
				return false
			}
		}
		return true
	}
	switch a.Kind() {
	case reflect.Map, reflect.Slice, reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Interface:
		return identicalValues(a.Elem(), b.Elem())
	case reflect.Struct:
		return all(a.NumField(), reflect.Value.Field)
	case reflect.Array:
		return all(a.Len(), reflect.Value.Index)
	default:
		return a.Equal(b)
	}
}

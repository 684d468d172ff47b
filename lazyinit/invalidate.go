package lazyinit

import (
	"reflect"
	"time"
)

const (
	// provenAfter is the age from which a refusal says that the session has ended,
	// and not that it never worked.
	provenAfter = time.Minute
	// likelyWorkedAfter is the age from which a value has probably served some calls.
	likelyWorkedAfter = 10 * time.Second
)

// Invalidate drops the value after an auth failure, so that the next call builds
// another, and reports whether it did. It does nothing unless failed is still
// the current value: any number of callers who saw it fail cause one rebuild. If
// new values are refused again and again, the guard pauses; see the package's overview.
//
// Values are compared as by ==, maps and slices by address, and functions by
// their code. If two builds can give equal values, use [WithInvalidateOn], which
// does not compare.
func (g *Guard[T]) Invalidate(failed T) bool {
	return g.usable() == nil && g.invalidate(func(held *instance[T]) bool {
		return identical(reflect.ValueOf(held.value), reflect.ValueOf(failed))
	})
}

func (g *Guard[T]) invalidate(isFailed func(*instance[T]) bool) bool {
	g.mu.Lock()
	defer g.unlock()
	in := g.held
	if in == nil || !isFailed(in) {
		return false
	}
	g.drop()
	event := Event{Reason: Invalidated}
	// The last good value says nothing about the credentials that came after it.
	if age := g.cfg.clock.Since(in.built); in.creds.equal(g.creds) && age < provenAfter && g.pauseLeft() <= 0 {
		steps := afterRefusedCall
		if in.worked.Load() || age >= likelyWorkedAfter {
			steps = afterShortSession
		}
		if failed := g.startPause(newFailure(g.subject, ErrBuildFailed, errCallsRefused), in.creds, steps, age); failed != nil {
			event.Err = failed
		}
	}
	g.record(event)
	// The likely cause is a rotation that a polled source has yet to see. Read
	// it first, rather than log in with the old password.
	for _, p := range g.parts {
		p.Refresh()
	}
	g.read()
	return true
}

// identical is == for any type, including those on which == panics.
func identical(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return a.Equal(b)
	}
	all := func(n int, part func(reflect.Value, int) reflect.Value) bool {
		for i := range n {
			if !identical(part(a, i), part(b, i)) {
				return false
			}
		}
		return true
	}
	switch a.Kind() {
	case reflect.Map, reflect.Slice, reflect.Func:
		return a.Pointer() == b.Pointer()
	case reflect.Interface:
		return identical(a.Elem(), b.Elem())
	case reflect.Struct:
		return all(a.NumField(), reflect.Value.Field)
	case reflect.Array:
		return all(a.Len(), reflect.Value.Index)
	}
	return a.Equal(b)
}

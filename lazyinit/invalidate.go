package lazyinit

import (
	"reflect"
	"time"
)

const (
	// provenAfter is the age at which a value counts as having worked. If it is
	// refused after that, its session has simply ended, and there is no pause.
	provenAfter = time.Minute
	// likelyWorkedAfter is the age from which a value has probably served some calls.
	likelyWorkedAfter = 10 * time.Second
)

// Invalidate drops the value after an auth failure, so that the next call builds a
// new one. It does nothing unless failed is still the current value, so any number of
// callers who saw that value fail cause one rebuild. It reports whether it dropped
// the value.
//
// If values that are less than a minute old are invalidated again and again, the
// guard pauses. The first invalidation has no pause. The next ones have 10s, 3m and
// then 15m, each counted from the login. The last is 1m instead if the value had
// lasted ten seconds, or a [Guard.Use] of it had succeeded. For sessions that last
// less than a minute, use [RenewAt].
//
// Values are compared as by ==. Maps and slices are compared by address, and functions
// by their code. If two builds can give equal values, use [WithInvalidateOn], which
// does not compare.
func (g *Guard[T]) Invalidate(failed T) bool {
	return !g.isZero() && g.invalidate(func(held *instance[T]) bool {
		return identical(reflect.ValueOf(held.value), reflect.ValueOf(failed))
	})
}

func (g *Guard[T]) invalidate(isFailed func(*instance[T]) bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	in := g.held
	if in == nil || !isFailed(in) {
		return false
	}
	g.drop()
	event := Event{Reason: Invalidated}
	// A value that WithKeepLastGood has kept says nothing about newer credentials.
	if age := g.clock.Since(in.built); in.creds.equal(g.creds) && age < provenAfter && g.pauseLeft() <= 0 {
		schedule := afterRefusedCall
		if in.worked.Load() || age >= likelyWorkedAfter {
			schedule = afterShortSession
		}
		if failed := g.startPause(g.newFailure(ErrBuildFailed, errCallsRefused), in.creds, schedule, age); failed != nil {
			event.Err = failed
		}
	}
	g.record(event)
	// The likely cause is a rotation that a polled source has not seen yet. Read
	// the source first, rather than log in with the old password.
	for _, stream := range g.streams {
		stream.Refresh()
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

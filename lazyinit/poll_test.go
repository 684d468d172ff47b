package lazyinit

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

// vault answers each fetch with what its current function returns.
type vault struct {
	answer  atomic.Pointer[fetchFunc]
	fetches atomic.Int32
}

func (v *vault) answerWith(fetch fetchFunc) { v.answer.Store(&fetch) }

func (v *vault) store(password string) {
	v.answerWith(func(context.Context) (map[string][]byte, error) { return withPassword(password), nil })
}

func (v *vault) fetch(ctx context.Context) (map[string][]byte, error) {
	v.fetches.Add(1)
	return (*v.answer.Load())(ctx)
}

func TestFuncIsPolledAndRebuildsOnlyOnChange(t *testing.T) {
	var b backend
	var v vault
	clk := newFakeClock()
	observer, events := observed()
	v.store("first")
	g := closing(t, NewFrom(FromFunc(v.fetch, time.Minute), b.login, clk.option(), observer, WithTimeout(time.Hour)))
	first := mustGet(t, g)

	v.answerWith(func(context.Context) (map[string][]byte, error) { return nil, errBoom })
	clk.advance(time.Minute)
	wantKind(t, nextEvent(t, events, SourceFailed).Err, ErrSourceFailed, "boom")
	wantKind(t, g.Err(), ErrSourceFailed)
	if mustGet(t, g) != first {
		t.Error("an outage replaced the value")
	}

	v.store("first")
	clk.advance(firstRereadPause)
	eventually(t, "the outage ends", func() bool { return g.Err() == nil })
	v.store("second")
	clk.advance(time.Minute)
	eventually(t, "the change is seen", func() bool { return mustGet(t, g).password == "second" })
	b.wantLogins(t, 2)
	if got := v.fetches.Load(); got != 4 {
		t.Errorf("got %d fetches, want 4", got)
	}
}

func TestFuncFailuresAreToldApartAndDoNotStick(t *testing.T) {
	for name, tc := range map[string]struct {
		fail func() error
		want error
	}{
		"no keys":  {func() error { return nil }, ErrNoCredentials},
		"NotFound": {func() error { return errNotFound }, ErrNoCredentials},
		"error":    {func() error { return errBoom }, ErrSourceFailed},
		"panic":    {func() error { panic("oops") }, ErrSourceFailed},
		"Goexit":   {func() error { runtime.Goexit(); return nil }, ErrSourceFailed},
	} {
		t.Run(name, func(t *testing.T) {
			var b backend
			var v vault
			clk := newFakeClock()
			v.answerWith(func(context.Context) (map[string][]byte, error) { return nil, tc.fail() })
			g := closing(t, NewFrom(FromFunc(v.fetch, time.Hour), b.login, clk.option()))
			wantKind(t, getErr(g), tc.want)
			v.store("right")
			clk.advance(firstRereadPause)
			eventually(t, "it heals", func() bool { return getErr(g) == nil })
		})
	}
}

func TestHungFetchIsReported(t *testing.T) {
	var b backend
	clk := newFakeClock()
	started, proceed := make(chan context.Context), make(chan struct{})
	g := closing(t, NewFrom(FromFunc(func(ctx context.Context) (map[string][]byte, error) {
		started <- ctx
		<-proceed
		return withPassword("right"), nil
	}, time.Hour), b.login, clk.option()))
	w := startWaiter(t, g.Get)
	ctx := receive(t, started)
	clk.advance(30 * time.Second)
	err := receive(t, w.result).err
	wantKind(t, err, ErrSourceFailed, "no answer after 30s")
	if ctx.Err() == nil || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, and the fetch's context ended with %v", err, ctx.Err())
	}
	close(proceed)
	eventually(t, "the late answer is used", func() bool { return getErr(g) == nil })
}

func TestInvalidationRereadsBeforeLoggingIn(t *testing.T) {
	var b backend
	var v vault
	v.store("old")
	g := closing(t, NewFrom(FromFunc(v.fetch, time.Hour), b.login))
	old := mustGet(t, g)
	v.store("new")
	g.Invalidate(old)
	if got := mustGet(t, g).password; got != "new" {
		t.Errorf("logged in with %q", got)
	}
	b.wantLogins(t, 2)
}

func TestGoexitInAnObserverStopsNothing(t *testing.T) {
	var b backend
	var v vault
	observer, events := observed()
	v.store("first")
	g := closing(t, NewFrom(FromFunc(v.fetch, time.Millisecond), b.login,
		WithObserver(func(context.Context, Event) { runtime.Goexit() }), observer))
	mustGet(t, g)
	nextEvent(t, events, CredentialsChanged)
	v.store("second")
	eventually(t, "the change is seen", func() bool { return mustGet(t, g).password == "second" })
}

func TestInvalidationRereadsEveryPolledPartAndLogsInOnce(t *testing.T) {
	var b backend
	var user, password vault
	user.store("old")
	password.store("old")
	g := closing(t, NewFrom(Join(map[string]Source{"a": FromFunc(user.fetch, time.Hour), "b": FromFunc(password.fetch, time.Hour)}), b.loginJoined))
	old := mustGet(t, g)
	user.store("new")
	password.store("new")
	g.Invalidate(old)
	if got := mustGet(t, g).password; got != "a/password=new b/password=new" {
		t.Errorf("logged in with %q", got)
	}
	b.wantLogins(t, 2)
}

package lazyinit

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

type tenants = Keyed[string, *client]

func (b *backend) dialTenant(ctx context.Context, _ string) (*client, error) { return b.dial(ctx) }

func tenantClient(t *testing.T, k *tenants, key string, owner types.UID) *client {
	t.Helper()
	c, err := k.Get(background, key, owner)
	must(t, err)
	return c
}

func useOf(k *tenants, key string) func(context.Context, func(context.Context, *client) error) error {
	return func(ctx context.Context, fn func(context.Context, *client) error) error {
		return k.Use(ctx, key, "", fn)
	}
}

func TestSlowTenantDelaysNoOther(t *testing.T) {
	var b backend
	proceed := make(chan struct{})
	defer close(proceed)
	k := closing(t, NewKeyed(func(ctx context.Context, key string) (*client, error) {
		switch key {
		case "slow to build":
			<-proceed
		case "slow to close":
			return &client{}, OnClose(ctx, func() error { <-proceed; return nil })
		}
		return b.dial(ctx)
	}))
	w := startWaiter(t, func(ctx context.Context) (*client, error) { return k.Get(ctx, "slow to build", "") })
	tenantClient(t, k, "slow to close", "old")
	tenantClient(t, k, "slow to close", "new")
	tenantClient(t, k, "quick", "")
	w.leave()
	wantKind(t, receive(t, w.result).err, errGaveUp)
}

func TestRecreatedOwnerGetsANewClient(t *testing.T) {
	var b backend
	k := closing(t, NewKeyed(b.dialTenant))
	old := tenantClient(t, k, "blue", "uid-1")
	if tenantClient(t, k, "blue", "uid-1") != old || tenantClient(t, k, "blue", "uid-2") == old {
		t.Fatal("the client does not follow the owner")
	}
	eventually(t, "the old owner's client is closed", old.isClosed)
}

func TestKeysHaveTheirOwnSourceAndLeaveNoneOpen(t *testing.T) {
	var b backend
	store := newSecretStore()
	store.set("right", "right")
	store.set("wrong", "wrong")
	observer, events := observed()
	k := NewKeyedFrom(func(key string) Source {
		runtime.Gosched() // Let callers race for the key.
		return store.source(key)
	}, func(ctx context.Context, _ string, creds Credentials) (*client, error) { return b.login(ctx, creds) }, observer)

	concurrently(50, func() {
		if c, err := k.Get(background, "right", ""); err != nil || c.password != "right" {
			t.Errorf("got %v, %v", c, err)
		}
	})
	_, err := k.Get(background, "wrong", "")
	wantKind(t, err, ErrBuildFailed)
	wantKind(t, k.Err("wrong"), ErrBuildFailed)
	b.wantLogins(t, 2)
	if key := nextEvent(t, events, BuildFailed).Key; key != "wrong" || k.Err("right") != nil || k.Err("unknown") != nil {
		t.Errorf("the failure of %q spread", key)
	}

	first := tenantClient(t, k, "right", "")
	if k.Invalidate("unknown", first) || !k.Invalidate("right", first) {
		t.Error("Invalidate missed its key")
	}
	second := tenantClient(t, k, "right", "")
	must(t, k.Close())
	must(t, k.Close())
	if !first.isClosed() || !second.isClosed() || store.open() != 0 {
		t.Errorf("Close left a client, or %d sources, open", store.open())
	}
	_, err = k.Get(background, "right", "")
	wantKind(t, err, ErrClosed)
	wantKind(t, k.Err("right"), ErrClosed)
}

func TestForgetClosesAfterTheLastLease(t *testing.T) {
	var b backend
	k := closing(t, NewKeyed(b.dialTenant))
	idle := tenantClient(t, k, "idle", "")
	busy, end := hold(t, useOf(k, "busy"))
	for _, key := range []string{"idle", "busy", "unknown"} {
		must(t, k.Forget(key))
	}
	if !idle.isClosed() || busy.isClosed() || tenantClient(t, k, "busy", "") == busy {
		t.Fatalf("closed: idle %v, busy %v", idle.isClosed(), busy.isClosed())
	}
	end(nil)
	if !busy.isClosed() {
		t.Error("the lease ended and the client is open")
	}
}

func TestIdleKeysExpireWithoutAnotherCall(t *testing.T) {
	var b backend
	clk := newFakeClock()
	k := closing(t, NewKeyed(b.dialTenant, WithIdleExpiry(time.Hour), clk.option()))
	pass := func(minutes int) {
		for range minutes {
			clk.advance(time.Minute)
		}
	}
	regular := tenantClient(t, k, "regular", "")
	busy, end := hold(t, useOf(k, "busy"))
	pass(29)
	var oneOffs []*client
	for n := range 300 {
		oneOffs = append(oneOffs, tenantClient(t, k, strconv.Itoa(n), ""))
	}
	pass(30)
	tenantClient(t, k, "regular", "")
	pass(29)
	if len(k.entries) != 302 {
		t.Fatalf("%d keys are left before the hour is up", len(k.entries))
	}
	pass(30)
	for _, c := range oneOffs {
		eventually(t, "an idle client is closed", c.isClosed)
	}
	end(nil)
	if tenantClient(t, k, "regular", "") != regular || tenantClient(t, k, "busy", "") != busy {
		t.Error("a key in use expired")
	}
	pass(90)
	if len(k.entries) != 0 || clk.HasWaiters() {
		t.Errorf("%d keys are left, or a timer", len(k.entries))
	}
}

func TestKeyedCloseReportsAFailure(t *testing.T) {
	k := NewKeyed(func(ctx context.Context, _ string) (*client, error) {
		return &client{}, OnClose(ctx, func() error { return errBoom })
	})
	tenantClient(t, k, "a", "")
	tenantClient(t, k, "b", "")
	wantKind(t, k.Forget("a"), errCloseFailed, "boom")
	wantKind(t, k.Close(), errCloseFailed, "boom")
}

func TestKeyedMisuseIsAnError(t *testing.T) {
	var b backend
	build := func(ctx context.Context, _ string, _ Credentials) (*client, error) { return b.dial(ctx) }
	for says, k := range map[string]*tenants{
		"Keyed is nil":   nil,
		"nil or zero":    {},
		"build is nil":   NewKeyed[string, *client](nil),
		"source is nil":  NewKeyedFrom(nil, build),
		"WithIdleExpiry": NewKeyed(b.dialTenant, WithIdleExpiry(0)),
		"Source is zero": NewKeyedFrom(func(string) Source { return Source{} }, build),
		"oops":           NewKeyedFrom(func(string) Source { panic("oops") }, build),
	} {
		_, err := k.Get(background, "a", "")
		wantKind(t, err, errMisuse, says)
		wantKind(t, k.Use(background, "a", "", nil), errMisuse, says)
		if k == nil || k.group == nil {
			continue
		}
		if k.Invalidate("a", nil) {
			t.Errorf("%s: invalidated something", says)
		}
		_, _, _ = k.Err("a"), k.Forget("a"), k.Close()
	}
}

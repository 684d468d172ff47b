package lazyinit

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

var invalidateOnBoom = WithInvalidateOn(func(err error) bool { return err == errBoom })

func refuse(context.Context, *client) error { return errBoom }

func TestBrakeSlowsLoginsWhoseCallsAreRefused(t *testing.T) {
	var b backend
	var src pushSource
	clk := newFakeClock()
	g := closing(t, NewFrom(src.source(), b.login, clk.option(), invalidateOnBoom, WithBrake()))
	src.set("first")
	for range 1000 {
		_ = g.Use(background, refuse)
		clk.advance(10 * time.Millisecond)
	}
	b.wantLogins(t, 5) // At once, again at once, and after about 1, 2 and 4 seconds.
	for range 20 {
		clk.advance(RetryAfter(g.Err()))
		_ = g.Use(background, refuse)
	}
	err := getErr(g)
	wantKind(t, err, ErrBuildFailed, "calls are refused")
	if pause := RetryAfter(err); !errors.Is(err, ErrRejected) || pause < 12*time.Minute || pause > 15*time.Minute {
		t.Errorf("got %v for %v", err, pause)
	}

	src.set("second")
	g.Invalidate(mustGet(t, g))
	mustGet(t, g)
}

func TestBrakeLeavesSessionsThatWorkedAlone(t *testing.T) {
	var b backend
	clk := newFakeClock()
	g := closing(t, New(b.dial, clk.option(), WithBrake()))
	for _, age := range []time.Duration{0, provenAfter, provenAfter, 0, provenAfter, 0} {
		c := mustGet(t, g)
		clk.advance(age)
		g.Invalidate(c)
		must(t, g.Err())
	}
}

func TestRejectionOutlivesAnEvictionUnlessTheCredentialsDiffer(t *testing.T) {
	var b backend
	clk, store := newFakeClock(), newSecretStore()
	k := closing(t, NewKeyedFrom(store.source, func(ctx context.Context, _ string, creds Credentials) (*client, error) {
		return b.login(ctx, creds)
	}, clk.option(), WithIdleExpiry(10*time.Second)))
	wantRejected := func(owner types.UID, logins int32) {
		t.Helper()
		_, err := k.Get(background, "shared", owner)
		wantKind(t, err, ErrBuildFailed, "rejected")
		b.wantLogins(t, logins)
	}
	idle := func() {
		for range 4 {
			clk.advance(5 * time.Second)
		}
		eventually(t, "the key expires", func() bool { return store.open() == 0 })
	}
	store.set("shared", "wrong")
	for owner := range 100 {
		wantRejected(types.UID(strconv.Itoa(owner)), 1)
	}
	for range 10 {
		idle()
		wantRejected("", 1)
	}
	idle()
	clk.advance(15 * time.Minute)
	if len(k.refusals) > 0 || clk.HasWaiters() {
		t.Error("something stays of a pause that has ended")
	}
	wantRejected("", 2)
	idle()
	must(t, k.Forget("shared"))
	wantRejected("", 3)
	idle()
	store.set("shared", "right")
	tenantClient(t, k, "shared", "")
}

func TestBrakeKeepsGrowingPastIdleExpiry(t *testing.T) {
	var b backend
	clk := newFakeClock()
	k := closing(t, NewKeyed(b.dialTenant, clk.option(), invalidateOnBoom, WithBrake(), WithIdleExpiry(2*time.Second)))
	var pause time.Duration
	for range 10 {
		_ = k.Use(background, "a", "", refuse)
		pause = RetryAfter(k.Err("a"))
		for waited := time.Duration(0); waited < pause; waited += time.Second {
			clk.advance(time.Second)
		}
	}
	if b.wantLogins(t, 10); pause < 3*time.Minute {
		t.Errorf("the ninth pause is %v", pause)
	}
}

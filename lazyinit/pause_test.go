package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

var invalidateOnBoom = WithInvalidateOn(func(err error) bool { return err == errBoom })

func refuse(context.Context, *client) error { return errBoom }

func succeed(context.Context, *client) error { return nil }

// loginTimes calls use ten times a second, and returns when the backend saw a login.
func loginTimes(clk *fakeClock, b *backend, length time.Duration, use func()) (times []time.Duration) {
	for start := clk.Now(); clk.Since(start) < length; clk.advance(100 * time.Millisecond) {
		before := b.logins.Load()
		if use(); b.logins.Load() > before {
			times = append(times, clk.Since(start))
		}
	}
	return times
}

func wantTimes(t *testing.T, got []time.Duration, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("logged in at %v, want %v", got, want)
	}
}

func TestRejectedLoginIsTriedThreeTimesAndThenRarely(t *testing.T) {
	var b backend
	var src pushSource
	clk := newFakeClock()
	g := closing(t, NewFrom(src.source(), b.login, clk.option()))
	src.set("wrong")
	wantTimes(t, loginTimes(clk, &b, 35*time.Minute, func() { _, _ = g.Get(background) }), "[0s 10s 1m10s 16m10s 31m10s]")
}

func TestBackendThatGetsThePasswordLateIsTriedAgainWithinSeconds(t *testing.T) {
	clk := newFakeClock()
	agrees := clk.Now().Add(time.Second)
	g := closing(t, New(func(context.Context) (int, error) {
		if clk.Now().Before(agrees) {
			return 0, Reject(errBoom)
		}
		return 1, nil
	}, clk.option()))
	wantKind(t, getErr(g), ErrBuildFailed, "rejected")
	clk.advance(20 * time.Second)
	mustGet(t, g)
}

func TestRejectionPauseEndsAndCapsTheSchedule(t *testing.T) {
	for pause, want := range map[time.Duration]string{time.Hour: "[0s 10s 1m10s]", 40 * time.Second: "[0s 10s 50s 1m30s]"} {
		var b backend
		var src pushSource
		clk := newFakeClock()
		g := closing(t, NewFrom(src.source(), b.login, clk.option(), WithRejectionPause(pause)))
		src.set("wrong")
		wantTimes(t, loginTimes(clk, &b, 2*time.Minute, func() { _, _ = g.Get(background) }), want)
	}
}

func TestRefusedCallsStopTheLoginsWithNoOption(t *testing.T) {
	for name, refuseCall := range map[string]func(*Guard[*client]){
		"WithInvalidateOn": func(g *Guard[*client]) { _ = g.Use(background, refuse) },
		"Invalidate": func(g *Guard[*client]) {
			c, _ := g.Get(background)
			g.Invalidate(c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var b backend
			var src pushSource
			clk := newFakeClock()
			g := closing(t, NewFrom(src.source(), b.login, clk.option(), invalidateOnBoom))
			src.set("first")
			wantTimes(t, loginTimes(clk, &b, 20*time.Minute, func() { refuseCall(g) }), "[0s 100ms 10.1s 3m10.1s 18m10.1s]")
			err := getErr(g)
			if wantKind(t, err, ErrBuildFailed, "calls are refused"); !errors.Is(err, ErrRejected) {
				t.Errorf("got %v", err)
			}

			src.set("second")
			g.Invalidate(mustGet(t, g))
			mustGet(t, g)
		})
	}
}

func TestRefusedCallAmongGoodOnesCostsALoginAMinute(t *testing.T) {
	var b backend
	clk := newFakeClock()
	g := closing(t, New(b.dial, clk.option(), invalidateOnBoom))
	wantTimes(t, loginTimes(clk, &b, 6*time.Minute, func() {
		_ = g.Use(background, succeed) // It may have called nothing, so the password may still be wrong.
		_ = g.Use(background, refuse)
	}), "[0s 100ms 10.1s 3m10.1s 4m10.1s 5m10.1s]")
}

func TestShortSessionsNeverGetTheLongPause(t *testing.T) {
	var b backend
	clk := newFakeClock()
	g := closing(t, New(b.dial, clk.option()))
	var pauses []time.Duration
	for range 5 {
		c := mustGet(t, g)
		clk.advance(50 * time.Second)
		g.Invalidate(c)
		pauses = append(pauses, RetryAfter(g.Err()))
		clk.advance(RetryAfter(g.Err()))
	}
	if fmt.Sprint(pauses) != "[0s 0s 2m10s 10s 10s]" {
		t.Errorf("got the pauses %v", pauses)
	}
}

func TestSourceThatDiffersAtEachReadDoesNotEndThePauses(t *testing.T) {
	var b backend
	var reads atomic.Int32
	g := closing(t, NewFrom(FromFunc(func(context.Context) (map[string][]byte, error) {
		return map[string][]byte{"password": []byte("red"), "lease": fmt.Append(nil, reads.Add(1))}, nil
	}, time.Hour), b.login, newFakeClock().option(), invalidateOnBoom))
	for range 100 {
		_ = g.Use(background, refuse)
	}
	b.wantLogins(t, 2)
}

func TestRotationThatAnInvalidationFindsEndsThePause(t *testing.T) {
	var b backend
	var v vault
	v.store("old")
	g := closing(t, NewFrom(FromFunc(v.fetch, time.Hour), b.login, newFakeClock().option()))
	g.Invalidate(mustGet(t, g))
	second := mustGet(t, g)
	v.store("new")
	g.Invalidate(second)
	wantPassword(t, g, "new")
}

func TestNoMixOfFailuresMakesFourRejectionsInThreeMinutes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		clk := newFakeClock()
		var outcome error
		var rejections []time.Time
		k := NewKeyed(func(context.Context, string) (*client, error) {
			if errors.Is(outcome, ErrRejected) {
				rejections = append(rejections, clk.Now())
			}
			return &client{}, outcome
		}, clk.option(), invalidateOnBoom, WithIdleExpiry(20*time.Second))
		defer func() { _ = k.Close() }()
		for range 60 {
			outcome = rapid.SampledFrom([]error{nil, Reject(io.EOF), io.EOF}).Draw(t, "login")
			_ = k.Use(background, "a", rapid.SampledFrom([]types.UID{"1", "2"}).Draw(t, "owner"), func(context.Context, *client) error {
				rejections = append(rejections, clk.Now())
				return errBoom
			})
			clk.advance(rapid.SampledFrom([]time.Duration{0, 5 * time.Second, time.Minute, 4 * time.Minute}).Draw(t, "step"))
		}
		for i := 3; i < len(rejections); i++ {
			if rejections[i].Sub(rejections[i-3]) < lockoutWindow {
				t.Fatalf("rejected at %v", rejections[i-3:i+1])
			}
		}
	})
}

func TestSessionsThatLastAMinuteCauseNoPause(t *testing.T) {
	var b backend
	clk := newFakeClock()
	g := closing(t, New(b.dial, clk.option()))
	for _, age := range []time.Duration{0, provenAfter, provenAfter, provenAfter, 0, lockoutWindow, 0} {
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
	}, clk.option(), WithIdleExpiry(100*time.Millisecond)))
	wantRejected := func(owner types.UID, logins int32) {
		t.Helper()
		_, err := k.Get(background, "shared", owner)
		wantKind(t, err, ErrBuildFailed, "rejected")
		b.wantLogins(t, logins)
	}
	idle := func() {
		clk.advance(200 * time.Millisecond)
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
	if len(k.entries) > 0 || clk.HasWaiters() {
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

func TestPausesKeepGrowingPastIdleExpiry(t *testing.T) {
	var b backend
	clk := newFakeClock()
	k := closing(t, NewKeyed(b.dialTenant, clk.option(), invalidateOnBoom, WithIdleExpiry(time.Millisecond)))
	wantTimes(t, loginTimes(clk, &b, 5*time.Minute, func() { _ = k.Use(background, "a", "", refuse) }), "[0s 100ms 10.1s 3m10.1s]")
}

func TestAuthFailureOfTheBuilderIsARejection(t *testing.T) {
	var b backend
	clk := newFakeClock()
	g := closing(t, New(func(context.Context) (*client, error) {
		b.logins.Add(1)
		return nil, errBoom
	}, clk.option(), invalidateOnBoom))
	wantTimes(t, loginTimes(clk, &b, 3*time.Minute, func() { _, _ = g.Get(background) }), "[0s 10s 1m10s]")
}

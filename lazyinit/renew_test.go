package lazyinit

import (
	"context"
	"errors"
	"testing"
	"time"
)

// settle waits for a build that no caller waits for.
func settle[T any](t tester, g *Guard[T]) {
	t.Helper()
	eventually(t, "the build ends", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.running == nil
	})
}

func TestTokenIsServedThroughItsRenewalAndNeverAfterItsExpiry(t *testing.T) {
	var b backend
	clk := newFakeClock()
	observer, events := observed()
	outcome := make(chan error, 1)
	g := closing(t, New(func(ctx context.Context) (*client, error) {
		c, err := b.dial(ctx)
		return c, errors.Join(err, <-outcome, RenewAt(ctx, clk.Now().Add(50*time.Minute), clk.Now().Add(time.Hour)))
	}, clk.option(), observer, WithKeepLastGood()))
	outcome <- nil
	first := mustGet(t, g)
	wantNoAllocation := func(when string) {
		t.Helper()
		if got := testing.AllocsPerRun(1000, func() { _, _ = g.Get(background) }); got != 0 {
			t.Errorf("%s, Get allocates %v times", when, got)
		}
	}
	wantNoAllocation("before the renewal")

	clk.advance(50 * time.Minute)
	concurrently(50, func() {
		if c, err := g.Get(cancelled()); c != first {
			t.Errorf("during the renewal: %v", err)
		}
	})
	wantNoAllocation("during the renewal")
	outcome <- errBoom
	nextEvent(t, events, BuildFailed)
	if mustGet(t, g) != first || first.isClosed() || !errors.Is(g.Err(), errBoom) {
		t.Fatalf("a failed renewal took the token away, or hides: %v", g.Err())
	}
	b.wantLogins(t, 2)

	clk.advance(time.Second)
	outcome <- nil
	eventually(t, "the token is renewed", func() bool { return mustGet(t, g) != first })
	eventually(t, "the old one is closed", first.isClosed)

	clk.advance(time.Hour)
	outcome <- errBoom
	wantKind(t, g.Use(background, func(context.Context, *client) error { return nil }), ErrBuildFailed, "boom")
	b.wantLogins(t, 4)
	if countEvents(events, Invalidated) > 0 {
		t.Error("a renewal was reported as an auth failure")
	}
}

func TestTimesInThePastCauseNoLoopOfLogins(t *testing.T) {
	for name, tc := range map[string]struct {
		expireIn time.Duration
		logins   int32
		want     error
	}{
		"renewal":            {time.Hour, 2, nil},
		"renewal and expiry": {-time.Second, 5, ErrBuildFailed},
	} {
		t.Run(name, func(t *testing.T) {
			var b backend
			clk := newFakeClock()
			g := closing(t, New(func(ctx context.Context) (*client, error) {
				c, err := b.dial(ctx)
				return c, errors.Join(err, RenewAt(ctx, clk.Now().Add(-time.Minute), clk.Now().Add(tc.expireIn)))
			}, clk.option()))
			for range 1000 {
				wantKind(t, getErr(g), tc.want)
				settle(t, g)
				clk.advance(10 * time.Millisecond)
			}
			b.wantLogins(t, tc.logins)
		})
	}
}

func TestRenewalGivesWayToARotationAndOutlivesAnInvalidation(t *testing.T) {
	var b backend
	var src pushSource
	clk := newFakeClock()
	proceed := map[string]chan struct{}{"first": make(chan struct{}, 1), "second": make(chan struct{}, 1)}
	g := closing(t, NewFrom(src.source(), func(ctx context.Context, creds Credentials) (*client, error) {
		c, err := b.login(ctx, creds)
		select {
		case <-proceed[c.password]:
		case <-ctx.Done():
		}
		return c, errors.Join(err, RenewAt(ctx, clk.Now().Add(time.Second), clk.Now().Add(time.Hour)))
	}, clk.option()))
	src.set("first")
	proceed["first"] <- struct{}{}
	old := mustGet(t, g)

	clk.advance(time.Second)
	g.Invalidate(mustGet(t, g))
	w := startWaiter(t, g.Get)
	proceed["first"] <- struct{}{}
	renewed := receive(t, w.result).value
	if b.wantLogins(t, 2); renewed == nil || renewed == old {
		t.Fatal("the caller did not get the renewal that was under way")
	}

	clk.advance(time.Second)
	_, endUse := hold(t, g.Use)
	src.set("second")
	proceed["second"] <- struct{}{}
	if wantPassword(t, g, "second"); renewed.isClosed() {
		t.Error("the token was closed during its Use")
	}
	endUse(nil)
	eventually(t, "the old token is closed", renewed.isClosed)
}

// hastyClock is later at each look.
type hastyClock struct{ *fakeClock }

func (c hastyClock) Now() time.Time {
	c.Step(time.Millisecond)
	return c.fakeClock.Now()
}

func TestValueThatExpiresBeforeItsCallerWakesIsAFailure(t *testing.T) {
	var b backend
	clk := hastyClock{newFakeClock()}
	g := closing(t, New(func(ctx context.Context) (*client, error) {
		expire := clk.Now().Add(1500 * time.Microsecond)
		c, err := b.dial(ctx)
		return c, errors.Join(err, RenewAt(ctx, expire, expire))
	}, Option{func(g *group) { g.clock = clk }}))
	wantKind(t, getErr(g), ErrBuildFailed, "had expired")
	b.wantLogins(t, 1)
}

func TestEarliestTimesCountAndMisuseIsNamed(t *testing.T) {
	clk := newFakeClock()
	in := clk.Now().Add
	g := closing(t, New(func(ctx context.Context) (context.Context, error) {
		return ctx, errors.Join(RenewAt(ctx, in(time.Minute), in(4*time.Minute)), RenewAt(ctx, in(2*time.Minute), in(3*time.Minute)))
	}, clk.option()))
	ctx := mustGet(t, g)
	if got := (lifetime{g.held.renew, g.held.expire}); got != (lifetime{in(time.Minute), in(3 * time.Minute)}) {
		t.Errorf("got %v", got)
	}
	wantKind(t, RenewAt(background, in(0), in(0)), errMisuse, "ctx is not")
	wantKind(t, RenewAt(ctx, in(0), time.Time{}), errMisuse, "expire is zero")
	wantKind(t, RenewAt(ctx, in(time.Second), in(0)), errMisuse, "renew is 1s after expire")
	wantKind(t, RenewAt(ctx, in(0), in(0)), errMisuse, "has returned")
}

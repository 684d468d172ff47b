package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func TestCallersShareOneBuildAndLeaveOnTheirOwn(t *testing.T) {
	var b backend
	proceed := make(chan struct{})
	g := closing(t, New(func(ctx context.Context) (*client, error) {
		<-proceed
		return b.dial(ctx)
	}))
	first := startWaiter(t, g.Get)
	var others []*waiter
	for range 49 {
		others = append(others, startWaiter(t, g.Get))
	}

	first.leave()
	if err := receive(t, first.result).err; !errors.Is(err, context.Canceled) {
		t.Fatalf("the caller who left got %v", err)
	}
	close(proceed)
	want := mustGet(t, g)
	for _, w := range others {
		if got := receive(t, w.result); got.value != want {
			t.Fatalf("a waiter got %+v", got)
		}
	}
	b.wantLogins(t, 1)
	if err := want.ctx.Err(); err != nil {
		t.Errorf("the builder's context ended with its first caller's: %v", err)
	}
}

func TestNothingIsBuiltUntilAsked(t *testing.T) {
	var b backend
	var src pushSource
	g := closing(t, NewFrom(src.source(), b.login))
	src.set("first")
	src.set("second")
	if got := mustGet(t, g).password; got != "second" {
		t.Errorf("built from %q", got)
	}
	b.wantLogins(t, 1)
}

func nilResult[T any](t *testing.T, value T) {
	t.Helper()
	g := closing(t, New(func(context.Context) (T, error) { return value, nil }))
	wantKind(t, getErr(g), ErrBuildFailed, "returned nil")
}

func TestNilResultOfAnyKindIsAnError(t *testing.T) {
	nilResult[*client](t, nil)
	nilResult[io.Reader](t, nil)
	nilResult[io.Reader](t, (*io.PipeReader)(nil))
	nilResult[map[string]int](t, nil)
	nilResult[[]byte](t, nil)
	nilResult[func()](t, nil)
	nilResult[chan int](t, nil)

	zero := closing(t, New(func(context.Context) (int, error) { return 0, nil }))
	mustGet(t, zero)
}

func TestEveryWayToFailIsReportedAndRetried(t *testing.T) {
	var nilError *url.Error
	for name, tc := range map[string]struct {
		fail func() error
		says string
	}{
		"error":             {func() error { return errBoom }, "boom"},
		"panic":             {func() error { panic("oops") }, "oops"},
		"aborted handler":   {func() error { panic(http.ErrAbortHandler) }, "abort"},
		"Goexit":            {func() error { runtime.Goexit(); return nil }, "Goexit"},
		"typed nil":         {func() error { return nilError }, "nil *url.Error"},
		"wrapped typed nil": {func() error { return fmt.Errorf("dial: %w", nilError) }, "nil pointer"},
	} {
		t.Run(name, func(t *testing.T) {
			var b backend
			var halfBuilt *client
			clk := newFakeClock()
			g := closing(t, New(func(ctx context.Context) (*client, error) {
				c, err := b.dial(ctx)
				if halfBuilt == nil {
					halfBuilt = c
					return c, tc.fail()
				}
				return c, err
			}, clk.option()))

			value, err := g.Get(background)
			wantKind(t, err, ErrBuildFailed, tc.says)
			if value != nil || halfBuilt.ctx.Err() == nil {
				t.Errorf("the half-built client got out (%v), or its context lives", value)
			}
			eventually(t, "the half-built client is closed", halfBuilt.isClosed)
			clk.advance(RetryAfter(err))
			mustGet(t, g)
		})
	}
}

func TestBackoffIsJitteredCappedAndCountsDown(t *testing.T) {
	var builds atomic.Int32
	clk := newFakeClock()
	g := closing(t, New(func(context.Context) (int, error) {
		builds.Add(1)
		return 0, errBoom
	}, clk.option()))

	var capped []time.Duration
	nominal := 500 * time.Millisecond
	for n := int32(1); n <= 80; n++ {
		first := getErr(g)
		pause := RetryAfter(first)
		if pause < nominal*4/5 || pause > nominal {
			t.Fatalf("pause %d is %v, want up to a fifth under %v", n, pause, nominal)
		}
		clk.advance(pause - time.Millisecond)
		again := getErr(g)
		if RetryAfter(again) != time.Millisecond || again.Error() != first.Error() || !errors.Is(again, errBoom) || builds.Load() != n {
			t.Fatalf("during pause %d: %v, retry after %v, %d builds", n, again, RetryAfter(again), builds.Load())
		}
		clk.advance(time.Millisecond)
		if nominal = min(2*nominal, 30*time.Second); nominal == 30*time.Second {
			capped = append(capped, pause)
		}
	}
	if len(slices.Compact(capped)) < 10 {
		t.Errorf("no jitter at the cap: %v", capped)
	}
}

func TestWaitersShareAFailureEvenWithoutBackoff(t *testing.T) {
	var b backend
	proceed := make(chan struct{})
	g := closing(t, New(func(context.Context) (*client, error) {
		b.logins.Add(1)
		<-proceed
		return nil, errBoom
	}, WithBackoff(1, 1)))
	waiters := []*waiter{startWaiter(t, g.Get), startWaiter(t, g.Get)}
	close(proceed)
	for _, w := range waiters {
		wantKind(t, receive(t, w.result).err, ErrBuildFailed)
	}
	b.wantLogins(t, 1)
}

func TestRejectedCredentialsPauseUntilTheyChange(t *testing.T) {
	var b backend
	var src pushSource
	clk := newFakeClock()
	g := closing(t, NewFrom(src.source(), b.login, clk.option()))
	src.set("wrong")
	concurrently(50, func() {
		if err := getErr(g); !errors.Is(err, ErrRejected) || RetryAfter(err) != 10*time.Second {
			t.Errorf("got %v, retry after %v", err, RetryAfter(err))
		}
	})

	// A resync, an outage and the same Secret created again are no change.
	src.fail(errBoom)
	src.set("wrong")
	src.fail(ErrNoCredentials)
	src.set("wrong")
	clk.advance(9 * time.Second)
	wantKind(t, getErr(g), ErrBuildFailed, "credentials rejected: status 401")
	b.wantLogins(t, 1)

	src.set("right")
	eventually(t, "a login that no caller started", func() bool { return b.logins.Load() == 2 })
	mustGet(t, g)
}

func TestHungBuildsAreAbandonedCappedAndClosedLate(t *testing.T) {
	var b backend
	clk := newFakeClock()
	started, proceed := make(chan *client, 10), make(chan struct{})
	g := closing(t, New(func(ctx context.Context) (*client, error) {
		c, err := b.dial(ctx)
		started <- c
		<-proceed
		return c, err
	}, clk.option(), WithTimeout(time.Second)))

	var late []*client
	for range maxAbandoned {
		w := startWaiter(t, g.Get)
		c := receive(t, started)
		clk.advance(time.Second)
		err := receive(t, w.result).err
		wantKind(t, err, ErrBuildFailed, "no result after 1s")
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(context.Cause(c.ctx), context.DeadlineExceeded) {
			t.Fatalf("got %v; the builder's context ended with %v", err, context.Cause(c.ctx))
		}
		late = append(late, c)
		clk.advance(RetryAfter(err))
	}
	wantKind(t, getErr(g), ErrBuildFailed, "honour its context")
	b.wantLogins(t, maxAbandoned)

	close(proceed)
	for _, c := range late {
		eventually(t, "a late value is closed", c.isClosed)
	}
	if slices.Contains(late, mustGet(t, g)) {
		t.Error("a late value was stored")
	}
}

func TestCloseReleasesWaitersWithoutWaitingForTheBuild(t *testing.T) {
	c, proceed := &client{}, make(chan struct{})
	g := New(func(ctx context.Context) (*client, error) {
		<-ctx.Done()
		<-proceed
		return c, OnClose(ctx, c.close)
	})
	w := startWaiter(t, g.Get)
	for range 2 {
		if err := g.Close(); err != nil {
			t.Fatal(err)
		}
	}
	wantKind(t, receive(t, w.result).err, ErrClosed)
	close(proceed)
	eventually(t, "the late value is closed", c.isClosed)
	wantKind(t, getErr(g), ErrClosed)
}

func TestKeepLastGoodServesThroughTroubleAndShowsIt(t *testing.T) {
	var b backend
	var src pushSource
	observer, events := observed()
	g := closing(t, NewFrom(src.source(), b.login, WithKeepLastGood(), observer))
	src.set("right")
	good := mustGet(t, g)

	src.set("wrong")
	wantKind(t, nextEvent(t, events, BuildFailed).Err, ErrBuildFailed)
	wantKind(t, g.Err(), ErrBuildFailed)
	if mustGet(t, g) != good || g.Check(nil) != nil {
		t.Error("a bad rotation took the value away")
	}

	src.fail(ErrNoCredentials)
	wantKind(t, g.Err(), ErrNoCredentials)
	src.set("right")
	if mustGet(t, g) != good || g.Err() != nil || good.isClosed() {
		t.Errorf("after a rollback: Err is %v, closed is %v", g.Err(), good.isClosed())
	}
	b.wantLogins(t, 2)
}

func TestCheckStartsABuildAndDoesNotHang(t *testing.T) {
	var b backend
	clk := newFakeClock()
	outcome := make(chan error, 1)
	g := closing(t, New(func(ctx context.Context) (*client, error) {
		if err := <-outcome; err != nil {
			return nil, err
		}
		return b.dial(ctx)
	}, clk.option()))
	probe := httptest.NewRequest(http.MethodGet, "/readyz", nil)

	outcome <- errBoom
	eventually(t, "the check shows the cause", func() bool { return errors.Is(g.Check(probe), errBoom) })
	clk.advance(time.Second)
	wantKind(t, g.Check(probe), errGaveUp, "waiting for the build", "boom")
	outcome <- nil
	eventually(t, "the check passes", func() bool { return g.Check(probe) == nil })
	b.wantLogins(t, 1)
}

func TestMisuseIsAnErrorThatNamesTheArgument(t *testing.T) {
	var b backend
	for says, g := range map[string]*Guard[*client]{
		"Guard is nil":          nil,
		"nil or zero":           {},
		"build is nil":          New[*client](nil),
		"Source is zero":        NewFrom(Source{}, b.login),
		"fetch is nil":          NewFrom(FromFunc(nil, time.Second), b.login),
		"dir is empty":          NewFrom(FromDir("", time.Second), b.login),
		"FromDir: interval":     NewFrom(FromDir("x", 0), b.login),
		"WithTimeout":           New(b.dial, WithTimeout(0), Option{}),
		"WithBackoff: first":    New(b.dial, WithBackoff(-1, 1)),
		"WithBackoff: limit":    New(b.dial, WithBackoff(2, 1)),
		"WithRejectionPause":    New(b.dial, WithRejectionPause(0)),
		"observe is nil":        New(b.dial, WithObserver(nil)),
		"isAuthFailure is nil":  New(b.dial, WithInvalidateOn(nil)),
		"applies only to NewKe": New(b.dial, WithIdleExpiry(time.Hour)),
	} {
		use := g.Use(background, func(context.Context, *client) error { return nil })
		for _, err := range []error{getErr(g), use, g.Check(nil), g.Err()} {
			wantKind(t, err, errMisuse, says)
		}
		if g.Invalidate(nil) || RetryAfter(use) != 0 {
			t.Errorf("%s: invalidated something, or asks for a retry", says)
		}
		_ = g.Close()
	}

	g := closing(t, New(b.dial))
	wantKind(t, g.Use(background, nil), errMisuse, "fn is nil")
	wantKind(t, OnClose(background, g.Close), errMisuse, "ctx is not")
	wantKind(t, OnClose(mustGet(t, g).ctx, nil), errMisuse, "closeValue is nil")
}

func TestBuilderThatAsksItsOwnGuardFailsAtOnce(t *testing.T) {
	var g *Guard[*client]
	g = closing(t, New(func(ctx context.Context) (*client, error) { return g.Get(ctx) }))
	if err := getErr(g); !errors.Is(err, errMisuse) {
		t.Errorf("got %v", err)
	}
}

func TestObserversMayPanicAndCallTheGuard(t *testing.T) {
	var b backend
	var src pushSource
	var g *Guard[*client]
	observer, events := observed()
	g = closing(t, NewFrom(src.source(), b.login, WithName("cloud"),
		WithObserver(func(context.Context, Event) { panic(fmt.Sprint(g.Err())) }), observer))
	want := func(kinds ...Reason) {
		t.Helper()
		var got []Reason
		for range kinds {
			e := receive(t, events)
			if got = append(got, e.Reason); e.Name != "cloud" {
				t.Errorf("event %+v lacks the name", e)
			}
		}
		if slices.Sort(got); !slices.Equal(got, kinds) {
			t.Fatalf("got events %v, want %v", got, kinds)
		}
	}

	src.fail(ErrNoCredentials)
	src.fail(ErrNoCredentials)
	src.set("right")
	src.set("right")
	want(CredentialsChanged, SourceFailed)
	c := mustGet(t, g)
	want(Built)
	g.Invalidate(c)
	want(Closed, Invalidated)
}

func TestReadyValueCostsNoAllocation(t *testing.T) {
	var b backend
	var src pushSource
	g := closing(t, NewFrom(src.source(), b.login))
	src.set("right")
	k := closing(t, NewKeyed(b.dialTenant))
	p, obj := newProvider(t), named("a")
	p.store.set("cloud", "right")
	if got := testing.AllocsPerRun(1000, func() {
		_, getErr := g.Get(background)
		_, keyedErr := k.Get(background, "a", "uid")
		_, poolErr := p.Get(background, obj, "cloud")
		must(t, errors.Join(getErr, keyedErr, poolErr, g.Use(background, succeed)))
	}); got != 0 {
		t.Errorf("got %v allocations", got)
	}
}

func TestUsersCodeIsReportedToTheCallersLogger(t *testing.T) {
	var src pushSource
	src.set("first")
	dial := func(context.Context, Credentials) (int, error) { return 1, nil }
	for name, fail := range map[string]func(context.Context){
		"builder": func(ctx context.Context) {
			_, _ = closing(t, New(func(context.Context) (int, error) { panic("oops") })).Get(ctx)
		},
		"builder after a rotation": func(ctx context.Context) {
			g := closing(t, NewFrom(src.source(), func(_ context.Context, creds Credentials) (int, error) {
				if password, _ := creds.Text("password"); password == "second" {
					panic("oops")
				}
				return 1, nil
			}))
			_, _ = g.Get(ctx)
			src.set("second")
		},
		"closer": func(ctx context.Context) {
			g := New(func(ctx context.Context) (int, error) { return 1, OnClose(ctx, func() error { panic("oops") }) })
			_, _ = g.Get(ctx)
			_ = g.Close()
		},
		"fetch": func(ctx context.Context) {
			_, _ = closing(t, NewFrom(FromFunc(func(context.Context) (map[string][]byte, error) { panic("oops") }, time.Hour), dial)).Get(ctx)
		},
		"source of a key": func(ctx context.Context) {
			_, _ = closing(t, NewKeyedFrom(func(int) Source { panic("oops") },
				func(context.Context, int, Credentials) (int, error) { return 1, nil })).Get(ctx, 1, "")
		},
	} {
		var own logBuffer
		fail(klog.NewContext(background, textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&own)))))
		eventually(t, "the caller's logger hears of the panic in the "+name, func() bool { return strings.Contains(own.take(), "Observed a panic") })
	}
}

package lazyinit

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestFiftyCallersWithOneAuthFailureCauseOneRebuild(t *testing.T) {
	t.Run("Invalidate", func(t *testing.T) {
		var b backend
		g := closing(t, New(b.dial))
		expired := mustGet(t, g)
		var dropped atomic.Int32
		concurrently(50, func() {
			if g.Invalidate(expired) {
				dropped.Add(1)
			}
			if fresh, err := g.Get(background); err != nil || fresh == expired {
				t.Errorf("got the expired client again, or %v", err)
			}
		})
		b.wantLogins(t, 2)
		if dropped.Load() != 1 {
			t.Errorf("%d calls reported dropping the value", dropped.Load())
		}
	})
	t.Run("WithInvalidateOn", func(t *testing.T) {
		var b backend
		g := closing(t, New(b.dial, WithInvalidateOn(func(err error) bool { return err == errBoom })))
		_, end := hold(t, g.Use)
		end(errors.New("some other failure"))
		var ends []func(error)
		for range 50 {
			_, end := hold(t, g.Use)
			ends = append(ends, end)
		}
		b.wantLogins(t, 1)
		for _, end := range ends {
			end(errBoom)
			mustGet(t, g)
		}
		b.wantLogins(t, 2)
	})
}

func TestIdenticalHandlesTypesThatEqualityCannot(t *testing.T) {
	type clients struct {
		headers map[string]string
		hosts   [1][]string
		inner   any
	}
	build := func() clients { return clients{map[string]string{}, [1][]string{{"a"}}, nil} }
	one := build()
	otherHosts, otherInner := one, one
	otherHosts.hosts, otherInner.inner = build().hosts, 1
	same := func(a, b any) bool { return identical(reflect.ValueOf(a), reflect.ValueOf(b)) }
	if !same(one, one) || !same("token", "token") {
		t.Error("a value differs from itself")
	}
	if same(one, build()) || same(one, otherHosts) || same(one, otherInner) || same(one, 1) || same(one, nil) {
		t.Error("different values are taken for one")
	}
}

func TestLeaseOutlastsReplacementAndClose(t *testing.T) {
	var b backend
	var src pushSource
	g := NewFrom(src.source(), b.login)
	src.set("old")
	old, endFirst := hold(t, g.Use)
	_, endSecond := hold(t, g.Use)
	src.set("new")
	fresh, endThird := hold(t, g.Use)
	endFirst(nil)
	if err := g.Close(); err != nil {
		t.Fatal(err)
	}
	for _, c := range []*client{old, fresh} {
		if c.isClosed() || c.ctx.Err() != nil {
			t.Fatalf("the %s client was closed under its lease", c.password)
		}
	}
	endSecond(nil)
	endThird(nil)
	for _, c := range []*client{old, fresh} {
		if c.closes.Load() != 1 || c.ctx.Err() == nil {
			t.Errorf("the %s client was closed %d times", c.password, c.closes.Load())
		}
	}
}

func TestPanicInUseEndsTheLease(t *testing.T) {
	var b backend
	g := New(b.dial)
	c := mustGet(t, g)
	defer func() {
		if recover() != "oops" || g.Close() != nil || !c.isClosed() {
			t.Error("the panic was lost, or the lease kept")
		}
	}()
	_ = g.Use(background, func(context.Context, *client) error { panic("oops") })
}

func TestClosersAllRunLastFirstAfterCancellation(t *testing.T) {
	var order []int
	g := New(func(ctx context.Context) (context.Context, error) {
		return ctx, errors.Join(
			OnClose(ctx, func() error { order = append(order, 1); return errBoom }),
			OnClose(ctx, func() error { order = append(order, 2); panic("oops") }),
			OnClose(ctx, func() error { order = append(order, 3); return ctx.Err() }))
	})
	ctx := mustGet(t, g)
	wantKind(t, g.Close(), errCloseFailed, "boom", "oops", "canceled")
	if err := OnClose(ctx, func() error { order = append(order, 4); return errBoom }); err != errBoom {
		t.Errorf("a late OnClose returned %v", err)
	}
	if !slices.Equal(order, []int{3, 2, 1, 4}) {
		t.Errorf("closed in the order %v", order)
	}
}

func TestSlowCloserHoldsUpOnlyClose(t *testing.T) {
	var src pushSource
	var closes atomic.Int32
	proceed := make(chan struct{})
	g := NewFrom(src.source(), func(ctx context.Context, creds Credentials) (*client, error) {
		return &client{}, OnClose(ctx, func() error {
			if password, _ := creds.Text("password"); password == "old" {
				<-proceed
			}
			closes.Add(1)
			return nil
		})
	})
	src.set("old")
	mustGet(t, g)
	src.set("new")
	mustGet(t, g)

	closedByThen := make(chan int32)
	go func() {
		_ = g.Close()
		closedByThen <- closes.Load()
	}()
	eventually(t, "the new value is closed", func() bool { return closes.Load() == 1 })
	close(proceed)
	if got := receive(t, closedByThen); got != 2 {
		t.Errorf("Close returned with %d of 2 values closed", got)
	}
}

func TestRotationUnderLoadNeverServesAClosedOrStaleValue(t *testing.T) {
	var b backend
	var src pushSource
	var built sync.Map
	g := NewFrom(src.source(), func(ctx context.Context, creds Credentials) (*client, error) {
		c, err := b.login(ctx, creds)
		built.Store(c, nil)
		return c, err
	})
	src.set("0")

	const rotations = 300
	var published, roles atomic.Int32
	concurrently(9, func() {
		rotates := roles.Add(1) == 1
		for published.Load() < rotations {
			if rotates {
				src.set(strconv.Itoa(int(published.Load()) + 1))
				published.Add(1)
			}
			atLeast := int(published.Load())
			err := g.Use(background, func(_ context.Context, c *client) error {
				runtime.Gosched()
				if got, _ := strconv.Atoi(c.password); got < atLeast || c.isClosed() {
					t.Errorf("after rotation %d, got client %d, closed %v", atLeast, got, c.isClosed())
				}
				return nil
			})
			if err != nil {
				t.Error(err)
			}
		}
	})
	if err := g.Close(); err != nil {
		t.Fatal(err)
	}
	built.Range(func(c, _ any) bool {
		eventually(t, "each client is closed once", func() bool { return c.(*client).closes.Load() == 1 })
		return true
	})
}

func TestCloserGetsALiveBoundedContext(t *testing.T) {
	var left time.Duration
	g := New(func(ctx context.Context) (int, error) {
		return 1, OnCloseContext(ctx, func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			left = time.Until(deadline)
			return ctx.Err()
		})
	}, WithTimeout(time.Hour))
	mustGet(t, g)
	if err := g.Close(); err != nil || left <= 0 || left > time.Hour {
		t.Errorf("got %v, with %v left", err, left)
	}
	wantKind(t, OnCloseContext(background, nil), errMisuse, "closeValue is nil")
}

func TestGoexitInACloserSkipsNoOther(t *testing.T) {
	c := &client{}
	g := New(func(ctx context.Context) (*client, error) {
		return c, errors.Join(OnClose(ctx, c.close), OnClose(ctx, func() error { runtime.Goexit(); return nil }))
	})
	mustGet(t, g)
	wantKind(t, g.Close(), errCloseFailed, "Goexit")
	if !c.isClosed() {
		t.Error("the other closer was skipped")
	}
}

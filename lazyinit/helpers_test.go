package lazyinit

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// patience is how long a test waits for something that should happen at once.
const patience = 10 * time.Second

var (
	background = context.Background()
	errBoom    = errors.New("boom")
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	flag.Parse()
	logTo(io.Discard)
	code := m.Run()
	if leaked := leakedGoroutines(); code == 0 && leaked != "" {
		fmt.Printf("goroutines outlived their guards:\n%s\n", leaked)
		code = 1
	}
	os.Exit(code)
}

func logTo(w io.Writer) {
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(w))))
}

// leakedGoroutines returns the stacks of those that this package started and
// that do not end.
func leakedGoroutines() (stacks string) {
	buf := make([]byte, 1<<20)
	holds(func() bool {
		stacks = ""
		for _, stack := range strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
			if strings.Contains(stack, "created by github.com/safereconcile/safereconcile/lazyinit") {
				stacks += stack + "\n\n"
			}
		}
		return stacks == ""
	})
	return stacks
}

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func holds(condition func() bool) bool {
	for range 100 {
		if condition() {
			return true
		}
		runtime.Gosched()
	}
	return wait.PollUntilContextTimeout(background, time.Millisecond, patience, true,
		func(context.Context) (bool, error) { return condition(), nil }) == nil
}

func eventually(t tester, what string, condition func() bool) {
	t.Helper()
	if !holds(condition) {
		t.Fatalf("never happened: %s", what)
	}
}

func receive[T any](t tester, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("received no %T", value)
	}
	return value
}

// wantKind also checks that err is none of the other kinds, and says all of texts.
func wantKind(t tester, err, want error, texts ...string) {
	t.Helper()
	for _, kind := range []error{ErrNotSynced, ErrNoCredentials, ErrSourceFailed, ErrBuildFailed, ErrClosed, errMisuse, errGaveUp, errCloseFailed} {
		if errors.Is(err, kind) != (kind == want) {
			t.Fatalf("got error %q, want only %q", err, want)
		}
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("error %q does not say %q", err, text)
		}
	}
}

func mustGet[T any](t tester, g *Guard[T]) T {
	t.Helper()
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	value, err := g.Get(ctx)
	if err != nil {
		t.Fatalf("Get: %v", err)
	}
	return value
}

func getErr[T any](g *Guard[T]) error {
	ctx, cancel := context.WithTimeout(background, patience)
	defer cancel()
	_, err := g.Get(ctx)
	return err
}

func closing[C io.Closer](t *testing.T, c C) C {
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return c
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(background)
	cancel()
	return ctx
}

func concurrently(n int, fn func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Add(1)
		go func() {
			defer wg.Done()
			fn()
		}()
	}
	wg.Wait()
}

// fakeClock runs AfterFunc callbacks after a step, as they cannot use the clock
// during one.
type fakeClock struct {
	*clocktesting.FakeClock
	due []func()
}

func newFakeClock() *fakeClock {
	return &fakeClock{FakeClock: clocktesting.NewFakeClock(time.Unix(0, 0))}
}

func (c *fakeClock) AfterFunc(d time.Duration, fn func()) clock.Timer {
	return c.FakeClock.AfterFunc(d, func() { c.due = append(c.due, fn) })
}

func (c *fakeClock) advance(d time.Duration) {
	c.Step(d)
	due := c.due
	c.due = nil
	for _, fn := range due {
		fn()
	}
}

func (c *fakeClock) option() Option {
	return Option{func(cfg *config) error {
		cfg.clock = c
		return nil
	}}
}

// pushSource is an informer under the test's control, for one guard.
type pushSource struct {
	publish func(feed.Reading)
	stops   atomic.Int32
}

func (s *pushSource) source() Source {
	return Source(feed.New("Secret ns/cloud", func(to feed.Subscriber) (feed.Subscription, error) {
		s.publish = to.Publish
		return feed.Subscription{Demand: func() bool { return false }, Stop: func() { s.stops.Add(1) }}, nil
	}))
}

func (s *pushSource) set(password string) { s.publish(feed.Reading{Data: withPassword(password)}) }
func (s *pushSource) fail(err error)      { s.publish(feed.Reading{Err: err}) }

func withPassword(password string) map[string][]byte {
	return map[string][]byte{"password": []byte(password)}
}

type client struct {
	ctx      context.Context
	password string
	closes   atomic.Int32
}

func (c *client) close() error {
	c.closes.Add(1)
	return nil
}

func (c *client) isClosed() bool { return c.closes.Load() > 0 }

// backend makes clients, and rejects the password "wrong".
type backend struct{ logins atomic.Int32 }

func (b *backend) dial(ctx context.Context) (*client, error) {
	b.logins.Add(1)
	c := &client{ctx: ctx}
	return c, OnClose(ctx, c.close)
}

func (b *backend) login(ctx context.Context, creds Credentials) (*client, error) {
	password, err := creds.Text("password")
	if err != nil {
		return nil, err
	}
	b.logins.Add(1)
	if password == "wrong" {
		return nil, Reject(errors.New("status 401"))
	}
	c := &client{ctx: ctx, password: password}
	return c, OnClose(ctx, c.close)
}

func (b *backend) wantLogins(t tester, want int32) {
	t.Helper()
	if got := b.logins.Load(); got != want {
		t.Fatalf("got %d logins, want %d", got, want)
	}
}

// waiter is a Get on another goroutine. It is that call's context, which lets it
// see when the call is about to block.
type waiter struct {
	context.Context
	leave  context.CancelFunc
	parked chan struct{}
	result chan result
}

type result struct {
	value *client
	err   error
}

func (w *waiter) Done() <-chan struct{} {
	w.parked <- struct{}{}
	return w.Context.Done()
}

func startWaiter(t tester, get func(context.Context) (*client, error)) *waiter {
	t.Helper()
	w := &waiter{parked: make(chan struct{}, 16), result: make(chan result, 1)}
	w.Context, w.leave = context.WithCancel(background)
	go func() {
		value, err := get(w)
		w.result <- result{value, err}
	}()
	receive(t, w.parked)
	return w
}

// hold takes a lease, and returns the function that ends it.
func hold(t tester, use func(context.Context, func(context.Context, *client) error) error) (*client, func(error)) {
	t.Helper()
	leased, outcome, returned := make(chan *client), make(chan error), make(chan error)
	go func() {
		returned <- use(background, func(_ context.Context, c *client) error {
			leased <- c
			return <-outcome
		})
	}()
	return receive(t, leased), func(err error) {
		outcome <- err
		if got := receive(t, returned); got != err {
			t.Fatalf("Use returned %v, want the callback's %v", got, err)
		}
	}
}

func observed() (Option, <-chan Event) {
	events := make(chan Event, 1000)
	return WithObserver(func(_ context.Context, e Event) { events <- e }), events
}

func nextEvent(t tester, events <-chan Event, kind EventKind) Event {
	t.Helper()
	for {
		if e := receive(t, events); e.Kind == kind {
			return e
		}
	}
}

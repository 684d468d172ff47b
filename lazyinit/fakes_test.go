package lazyinit

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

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

// secretStore is a synced informer under the test's control, for many guards.
type secretStore struct {
	mu        sync.Mutex
	passwords map[string]string
	readers   map[*feed.Subscriber]string
}

func newSecretStore() *secretStore {
	return &secretStore{passwords: map[string]string{}, readers: map[*feed.Subscriber]string{}}
}

func (s *secretStore) source(name string) Source {
	return Source(feed.New("Secret "+name, func(to feed.Subscriber) (feed.Subscription, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.readers[&to] = name
		to.Publish(s.reading(name))
		return feed.Subscription{Demand: func() bool { return true }, Stop: func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.readers, &to)
		}}, nil
	}))
}

func (s *secretStore) reading(name string) feed.Reading {
	if s.passwords[name] == "" {
		return feed.Reading{Err: ErrNoCredentials}
	}
	return feed.Reading{Data: withPassword(s.passwords[name])}
}

// set deletes the Secret if password is empty.
func (s *secretStore) set(name, password string) {
	s.mu.Lock()
	s.passwords[name] = password
	reading := s.reading(name)
	var readers []*feed.Subscriber
	for to, reads := range s.readers {
		if reads == name {
			readers = append(readers, to)
		}
	}
	s.mu.Unlock()
	feed.Broadcast(readers, reading)
}

func (s *secretStore) open() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.readers)
}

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

// loginJoined makes a client whose password lists all keys and their values.
func (b *backend) loginJoined(ctx context.Context, creds Credentials) (*client, error) {
	var all []string
	for _, key := range creds.Keys() {
		all = append(all, key+"="+creds.content()[key])
	}
	c, err := b.dial(ctx)
	if c.password = strings.Join(all, " "); strings.Contains(c.password, "wrong") {
		return nil, Reject(errors.New("status 401 for " + c.password))
	}
	return c, err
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
	w := &waiter{parked: make(chan struct{}, 256), result: make(chan result, 1)}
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

func nextEvent(t tester, events <-chan Event, kind Reason) Event {
	t.Helper()
	for {
		if e := receive(t, events); e.Reason == kind {
			return e
		}
	}
}

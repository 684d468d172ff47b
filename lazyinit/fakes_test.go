package lazyinit

import (
	"context"
	"errors"
	"maps"
	"slices"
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

func (c *fakeClock) option() Option { return Option{func(g *group) { g.clock = c }} }

// pushSource is an informer under the test's control, for any number of guards.
type pushSource struct {
	mu      sync.Mutex
	reading *feed.Reading
	streams map[*feed.Stream]context.Context
}

func (s *pushSource) source() Source { return s.named("Secret ns/cloud") }

func (s *pushSource) named(name string) Source {
	return sourceOf(feed.Part{Name: name, ID: s, Passive: true, Start: func(ctx context.Context, stream *feed.Stream) feed.Reading {
		s.mu.Lock()
		if s.streams == nil {
			s.streams = map[*feed.Stream]context.Context{}
		}
		s.streams[stream] = ctx
		s.mu.Unlock()
		return s.latest()
	}})
}

// open returns the streams that have been started and not stopped.
func (s *pushSource) open() []*feed.Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.streams, func(_ *feed.Stream, ctx context.Context) bool { return ctx.Err() != nil })
	return slices.Collect(maps.Keys(s.streams))
}

func (s *pushSource) latest() feed.Reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reading == nil {
		return feed.Reading{HasSynced: func() bool { return false }}
	}
	return *s.reading
}

func (s *pushSource) publish(r feed.Reading) {
	s.mu.Lock()
	s.reading = &r
	s.mu.Unlock()
	for _, stream := range s.open() {
		stream.PublishCurrent(s.latest)
	}
}

func (s *pushSource) set(password string) { s.publish(feed.Found(withPassword(password))) }

func (s *pushSource) fail(err error) {
	if last := s.latest(); err != ErrNoCredentials && err != error(errNotFound) {
		s.publish(feed.Reading{Data: last.Data, Absent: last.Absent, Err: err})
	} else {
		s.publish(feed.Reading{Absent: err})
	}
}

// secretStore is a synced informer with many Secrets.
type secretStore struct {
	mu        sync.Mutex
	passwords map[string]string
	secrets   map[string]*pushSource
}

func newSecretStore() *secretStore {
	return &secretStore{passwords: map[string]string{}, secrets: map[string]*pushSource{}}
}

func (s *secretStore) secret(name string) *pushSource {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.secrets[name] == nil {
		s.secrets[name] = &pushSource{reading: &feed.Reading{Absent: ErrNoCredentials}}
	}
	return s.secrets[name]
}

func (s *secretStore) source(name string) Source { return s.secret(name).named("Secret " + name) }

// set deletes the Secret if password is empty.
func (s *secretStore) set(name, password string) {
	if s.passwords[name] = password; password == "" {
		s.secret(name).fail(ErrNoCredentials)
	} else {
		s.secret(name).set(password)
	}
}

func (s *secretStore) open() (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, secret := range s.secrets {
		count += len(secret.open())
	}
	return count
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
		all = append(all, key+"="+creds.values()[key])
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

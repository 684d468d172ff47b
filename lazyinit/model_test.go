package lazyinit

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

const (
	modelTimeout = 10 * time.Second
	modelBackoff = time.Second
	modelCap     = 4 * time.Second
	modelPause   = time.Minute
	modelRenew   = 5 * time.Second
	modelExpire  = 25 * time.Second
)

type lifetime struct{ renew, expire time.Time }

// gatedBuild is a run of the builder that ends when and how the test says.
type gatedBuild struct {
	*client
	outcome  chan string
	deadline time.Time
	life     *lifetime
	built    time.Time
	returned bool
	leases   int
}

type lease struct {
	of  *gatedBuild
	end func(error)
}

// machine drives a guard beside a sequential model of it.
type machine struct {
	guard            *Guard[*client]
	clock            *fakeClock
	source, caSource pushSource
	started          chan *gatedBuild
	events           <-chan Event

	keepLastGood, wanted, closed bool

	secret, ca string
	password   string // both joined, and empty while there is no secret
	sourceErr  error
	failing    bool // the last build failed, or the last value was refused too soon
	// The recent failures of the credentials pausedFor.
	pausedFor            string
	failures, rejections int
	retryAt              time.Time
	running              *gatedBuild
	held                 *gatedBuild
	builds               []*gatedBuild
	waiters              []*waiter
	leases               []lease
}

func TestGuardFollowsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 3 {
			runMachine(t)
		}
	})
}

func runMachine(t *rapid.T) {
	m := &machine{clock: newFakeClock(), started: make(chan *gatedBuild, 100), sourceErr: ErrNotSynced}
	observer, events := observed()
	m.events = events
	opts := []Option{
		m.clock.option(), observer, WithTimeout(modelTimeout), WithBackoff(modelBackoff, modelCap),
		WithRejectionPause(modelPause), WithInvalidateOn(func(err error) bool { return err == errBoom }),
	}
	if m.keepLastGood = rapid.Bool().Draw(t, "keepLastGood"); m.keepLastGood {
		opts = append(opts, WithKeepLastGood())
	}
	m.guard = NewFrom(Join(map[string]Source{"auth": m.source.source(), "ca": m.caSource.source().Optional()}), m.builder, opts...)
	m.caSource.fail(ErrNoCredentials)
	t.Repeat(map[string]func(*rapid.T){
		"": m.check, "get": m.get, "leave": m.leave, "publish": m.publish, "breakSource": m.breakSource,
		"finishLatest": m.finishLatest, "finishAny": m.finishAny, "advance": m.advance,
		"lease": m.lease, "endLease": m.endLease, "invalidate": m.invalidate, "publishCA": m.publishCA,
	})

	m.close(t)
	m.check(t)
	m.get(t)
	for len(m.leases) > 0 {
		m.endLease(t)
	}
	for len(m.unreturned()) > 0 {
		m.finishAny(t)
	}
	m.check(t)
	if open := len(m.source.open()); open > 0 || len(m.started) > 0 {
		t.Fatalf("%d streams are open, and %d builds were not due", open, len(m.started))
	}
	if leaked := leakedGoroutines(); leaked != "" {
		t.Fatalf("leaked:\n%s", leaked)
	}
}

func (m *machine) builder(ctx context.Context, creds Credentials) (*client, error) {
	password, _ := creds.Text("auth/password")
	ca, _ := creds.Text("ca/password")
	b := &gatedBuild{client: &client{ctx: ctx, password: password + ca}, outcome: make(chan string)}
	err := OnClose(ctx, b.close)
	m.started <- b
	switch <-b.outcome {
	case "expiring":
		err = errors.Join(err, RenewAt(ctx, b.life.renew, b.life.expire))
	case "expired":
		err = errors.Join(err, RenewAt(ctx, time.Time{}, m.clock.Now()))
	case "error":
		return nil, io.EOF
	case "reject":
		return nil, Reject(errBoom)
	case "nil":
		return nil, nil
	case "panic":
		panic("oops")
	case "goexit":
		runtime.Goexit()
	}
	return b.client, err
}

func (m *machine) unreturned() []*gatedBuild {
	return slices.DeleteFunc(slices.Clone(m.builds), func(b *gatedBuild) bool { return b.returned })
}

func (m *machine) upToDate() bool {
	return m.held != nil && m.held.password == m.password && (m.held.life == nil || m.clock.Now().Before(m.held.life.renew))
}

// lookAtTheClock is what each call does first.
func (m *machine) lookAtTheClock() {
	if m.held == nil || m.held.life == nil {
		return
	}
	if !m.clock.Now().Before(m.held.life.expire) {
		m.held = nil
	}
}

func (m *machine) expectBuildIfDue(t *rapid.T) {
	if !m.wanted || m.closed || m.password == "" || m.running != nil || m.upToDate() ||
		m.paused() || len(m.unreturned()) >= maxAbandoned {
		return
	}
	m.running = receive(t, m.started)
	m.running.deadline = m.clock.Now().Add(modelTimeout)
	m.builds = append(m.builds, m.running)
	if m.running.password != m.password {
		t.Fatalf("building from %q, want %q", m.running.password, m.password)
	}
}

// expectAnswer checks a call that did not have to wait, or has stopped waiting.
func (m *machine) expectAnswer(t *rapid.T, got result) {
	if m.held != nil {
		if got.value != m.held.client || got.err != nil {
			t.Fatalf("got %+v, want the client for %q", got, m.held.password)
		}
		return
	}
	if got.value != nil {
		t.Fatalf("got the client for %q, want an error", got.value.password)
	}
	switch {
	case m.closed:
		wantKind(t, got.err, ErrClosed)
	case m.running != nil:
		wantKind(t, got.err, errGaveUp)
	case m.password == "":
		wantKind(t, got.err, m.sourceErr)
	default:
		wantKind(t, got.err, ErrBuildFailed)
		if pause := m.retryAt.Sub(m.clock.Now()); m.paused() && RetryAfter(got.err) != pause {
			t.Fatalf("told to retry after %v, want %v", RetryAfter(got.err), pause)
		}
	}
}

// wakeWaiters follows the end of the build that they waited for.
func (m *machine) wakeWaiters(t *rapid.T) {
	for _, w := range m.waiters {
		if m.running != nil {
			receive(t, w.parked)
		} else {
			m.expectAnswer(t, receive(t, w.result))
		}
	}
	if m.running == nil {
		m.waiters = nil
	}
}

// expectPause checks the pause that the guard has reported. A refused call's
// pause counts from the login, which was age ago.
func (m *machine) expectPause(t *rapid.T, reported error, rejected, refusedCall bool, age time.Duration) {
	if m.clock.Since(m.retryAt) >= lockoutWindow {
		m.failures, m.rejections = 0, 0
	}
	var shortest, longest time.Duration
	if rejected {
		steps := []time.Duration{10 * time.Second, modelPause}
		if refusedCall {
			steps = slices.Insert(steps, 0, 0)
		}
		longest = steps[min(m.rejections, len(steps)-1)]
		shortest = longest
		m.rejections++
	} else {
		longest = min(modelBackoff<<min(m.failures, 8), modelCap)
		m.failures++
		shortest = longest * 4 / 5
	}
	pause := RetryAfter(reported)
	if pause < shortest-age || pause > max(0, longest-age) {
		t.Fatalf("pauses for %v, want %v to %v less %v", pause, shortest, longest, age)
	}
	m.pausedFor, m.retryAt, m.failing = m.password, m.clock.Now().Add(pause), pause > 0
}

func (m *machine) expectFailure(t *rapid.T, rejected bool) {
	m.running = nil
	m.expectPause(t, nextEvent(t, m.events, BuildFailed).Err, rejected, false, 0)
	m.wakeWaiters(t)
}

func (m *machine) paused() bool { return m.failing && m.clock.Now().Before(m.retryAt) }

func (m *machine) expectInvalidation(t *rapid.T) {
	reported, age := nextEvent(t, m.events, Invalidated).Err, m.clock.Since(m.held.built)
	if m.held.password == m.password && age < provenAfter && !m.paused() {
		m.expectPause(t, reported, true, true, age)
	} else if reported != nil {
		t.Fatalf("the invalidation pauses: %v", reported)
	}
	m.held = nil
}

func (m *machine) change(t *rapid.T) {
	password := ""
	if m.secret != "" {
		password = m.secret + m.ca
	}
	if password == m.password {
		return
	}
	m.password, m.running = password, nil
	if password != "" && password != m.pausedFor {
		m.pausedFor, m.retryAt, m.failing = "", time.Time{}, false
	}
	if !m.keepLastGood {
		m.held = nil
	}
	m.expectBuildIfDue(t)
	m.wakeWaiters(t)
}

func (m *machine) get(t *rapid.T) {
	value, err := m.guard.Get(cancelled())
	m.wanted = true
	m.lookAtTheClock()
	m.expectBuildIfDue(t)
	m.expectAnswer(t, result{value, err})
	if errors.Is(err, errGaveUp) {
		m.waiters = append(m.waiters, startWaiter(t, m.guard.Get))
	}
}

func (m *machine) leave(t *rapid.T) {
	if len(m.waiters) == 0 {
		t.Skip("nobody waits")
	}
	m.waiters[0].leave()
	m.expectAnswer(t, receive(t, m.waiters[0].result))
	m.waiters = m.waiters[1:]
}

func (m *machine) publish(t *rapid.T) {
	password := rapid.SampledFrom([]string{"red", "green", "blue"}).Draw(t, "password")
	m.source.set(password)
	m.secret, m.sourceErr = password, nil
	m.change(t)
}

func (m *machine) publishCA(t *rapid.T) {
	if m.ca = rapid.SampledFrom([]string{"", "+ca"}).Draw(t, "ca"); m.ca == "" {
		m.caSource.fail(ErrNoCredentials)
	} else {
		m.caSource.set(m.ca)
	}
	m.change(t)
}

func (m *machine) breakSource(t *rapid.T) {
	if rapid.IntRange(0, 2).Draw(t, "trouble") == 2 {
		m.source.fail(ErrNoCredentials)
		m.secret, m.sourceErr = "", ErrNoCredentials
		m.change(t)
	} else {
		m.source.fail(errBoom)
		m.sourceErr = ErrSourceFailed
	}
}

func (m *machine) finishLatest(t *rapid.T) {
	if m.running == nil {
		t.Skip("no build runs")
	}
	m.finish(t, m.running)
}

func (m *machine) finishAny(t *rapid.T) {
	if len(m.unreturned()) == 0 {
		t.Skip("no build runs")
	}
	m.finish(t, m.unreturned()[rapid.IntRange(0, len(m.unreturned())-1).Draw(t, "build")])
}

func (m *machine) finish(t *rapid.T, b *gatedBuild) {
	outcome := rapid.SampledFrom([]string{"expiring", "ok", "error", "expiring", "reject", "ok", "nil", "panic", "goexit", "expired"}).Draw(t, "outcome")
	if outcome == "expiring" {
		b.life = &lifetime{m.clock.Now().Add(modelRenew), m.clock.Now().Add(modelExpire)}
	}
	b.outcome <- outcome
	b.returned = true
	switch {
	case b != m.running:
		eventually(t, "an abandoned build is closed", b.isClosed)
	case outcome == "ok", outcome == "expiring":
		nextEvent(t, m.events, Built)
		m.held, m.running, m.failing, m.failures, b.built = b, nil, false, 0, m.clock.Now()
		m.wakeWaiters(t)
	default:
		m.expectFailure(t, outcome == "reject")
	}
}

func (m *machine) advance(t *rapid.T) {
	// No step ends inside the jitter, so that a seed always tells the same story.
	m.clock.advance(rapid.SampledFrom([]time.Duration{time.Millisecond, modelBackoff, modelTimeout, modelPause}).Draw(t, "step"))
	if m.running != nil && !m.clock.Now().Before(m.running.deadline) {
		m.expectFailure(t, false)
	}
}

func (m *machine) lease(t *rapid.T) {
	if m.held == nil || m.held.life != nil && !m.clock.Now().Before(m.held.life.expire) {
		t.Skip("no value")
	}
	m.lookAtTheClock()
	c, end := hold(t, m.guard.Use)
	m.expectBuildIfDue(t)
	m.expectAnswer(t, result{value: c})
	m.held.leases++
	m.leases = append(m.leases, lease{m.held, end})
}

func (m *machine) endLease(t *rapid.T) {
	if len(m.leases) == 0 {
		t.Skip("no lease")
	}
	i := rapid.IntRange(0, len(m.leases)-1).Draw(t, "lease")
	l := m.leases[i]
	m.leases = slices.Delete(m.leases, i, i+1)
	l.of.leases--
	err := rapid.SampledFrom([]error{nil, io.EOF, errBoom}).Draw(t, "err")
	l.end(err)
	if err == errBoom && l.of == m.held {
		m.expectInvalidation(t)
	}
}

func (m *machine) invalidate(t *rapid.T) {
	if len(m.builds) == 0 {
		t.Skip("nothing was built")
	}
	b := m.builds[len(m.builds)-1-rapid.IntRange(0, len(m.builds)-1).Draw(t, "age")]
	if dropped := m.guard.Invalidate(b.client); dropped != (b == m.held) {
		t.Fatalf("Invalidate returned %v", dropped)
	}
	if b == m.held {
		m.expectInvalidation(t)
	}
}

func (m *machine) close(t *rapid.T) {
	if err := m.guard.Close(); err != nil {
		t.Fatalf("Close: %v", err)
	}
	m.closed, m.held, m.running = true, nil, nil
	m.wakeWaiters(t)
	m.source.set("after the close")
}

func (m *machine) check(t *rapid.T) {
	for _, b := range m.builds {
		switch alive := b == m.running || b == m.held || b.leases > 0; {
		case alive && (b.isClosed() || b.ctx.Err() != nil):
			t.Fatalf("the client for %q was closed while in use", b.password)
		case !alive && b.returned:
			eventually(t, "a dead client is closed once", func() bool { return b.closes.Load() == 1 && b.ctx.Err() != nil })
		case !alive && (b.isClosed() || b.ctx.Err() == nil):
			t.Fatalf("an abandoned build was closed under its builder, or not cancelled")
		}
	}
	m.guard.mu.Lock()
	building := m.guard.running != nil
	m.guard.mu.Unlock()
	if building != (m.running != nil) {
		t.Fatalf("building is %v", building)
	}

	switch err := m.guard.Err(); {
	case m.closed:
		wantKind(t, err, ErrClosed)
	case m.password != "" && (m.failing || !m.upToDate() && len(m.unreturned()) >= maxAbandoned && m.running == nil):
		wantKind(t, err, ErrBuildFailed)
	case m.sourceErr == ErrNotSynced:
		wantKind(t, err, nil)
	default:
		wantKind(t, err, m.sourceErr)
	}
}

package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"
)

type modelConnection struct{ secret, endpoint string }

// modelObject is an object, with what its last reconcile saw.
type modelObject struct {
	connection modelConnection
	saw        string
	retryAt    time.Time // set if its credentials were rejected
}

type token struct {
	*client
	connection modelConnection
	expire     time.Time
}

// poolMachine is a controller that reconciles an object only when it is edited or
// woken, so that a wake that is lost or early leaves it out of date.
type poolMachine struct {
	pool    *Pool[modelConnection, *token]
	clock   *fakeClock
	store   *secretStore
	woken   wakeQueue
	objects map[string]*modelObject

	mu         sync.Mutex // for the builder
	backend    backend
	tokens     []*token
	rejectedAt map[modelConnection]time.Time // since its credentials last changed
	tooSoon    error
}

func TestPoolFollowsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &poolMachine{
			clock: newFakeClock(), store: newSecretStore(),
			objects: map[string]*modelObject{}, rejectedAt: map[modelConnection]time.Time{},
		}
		opts := []Option{m.clock.option(), WithRejectionPause(modelRenew)}
		if rapid.Bool().Draw(t, "idleExpiry") {
			opts = append(opts, WithIdleExpiry(modelBackoff))
		}
		m.store.set("east", "red")
		m.store.set("west", "wrong")
		m.pool = NewPool(func(c modelConnection) Source {
			return Join(map[string]Source{"auth": m.store.source(c.secret), "ca": m.store.source("ca").Optional(), "endpoint": FromValue(c.endpoint)})
		}, m.login, opts...)
		defer func() { _ = m.pool.Close() }()
		if err := m.pool.Notify(background, &bucket{}, m.woken.add); err != nil {
			t.Fatal(err)
		}
		t.Repeat(map[string]func(*rapid.T){"": m.check, "edit": m.edit, "resync": m.resync, "delete": m.delete, "rotate": m.rotate, "advance": m.advance})

		for name := range m.objects {
			m.release(name)
		}
		m.check(t)
		m.clock.advance(modelPause + lockoutWindow)
		if leaked := leakedGoroutines(); leaked != "" || m.clock.HasWaiters() || len(m.pool.entries) > 0 {
			t.Fatalf("a timer, a pause or a goroutine outlived the objects:\n%s", leaked)
		}
	})
}

func (m *poolMachine) login(ctx context.Context, connection modelConnection, creds Credentials) (*token, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	if at, ok := m.rejectedAt[connection]; ok && now.Sub(at) < modelRenew {
		m.tooSoon = fmt.Errorf("%v logged in %v after a rejection", connection, now.Sub(at))
	}
	c, err := m.backend.loginJoined(ctx, creds)
	if err != nil {
		m.rejectedAt[connection] = now
		return nil, err
	}
	tok := &token{c, connection, now.Add(modelExpire)}
	m.tokens = append(m.tokens, tok)
	return tok, RenewAt(ctx, now.Add(modelRenew), tok.expire)
}

// truth is what a reconcile must see now.
func (m *poolMachine) truth(c modelConnection) string {
	switch password, ca := m.store.passwords[c.secret], m.store.passwords["ca"]; {
	case password == "":
		return "CredentialsMissing"
	case password == "wrong":
		return "CredentialsRejected"
	case ca == "":
		return fmt.Sprintf("auth/password=%s endpoint=%s", password, c.endpoint)
	default:
		return fmt.Sprintf("auth/password=%s ca/password=%s endpoint=%s", password, ca, c.endpoint)
	}
}

func (m *poolMachine) reconcile(t *rapid.T, name string) {
	obj := m.objects[name]
	if obj == nil {
		return
	}
	tok, err := m.pool.Get(background, named(name), obj.connection)
	obj.saw, obj.retryAt = ConditionReason(err), time.Time{}
	switch {
	case errors.Is(err, ErrRejected):
		obj.retryAt = m.clock.Now().Add(RetryAfter(err))
	case err != nil:
	case !m.clock.Now().Before(tok.expire):
		t.Fatalf("%s got an expired token", name)
	default:
		obj.saw = tok.password
	}
	if want := m.truth(obj.connection); obj.saw != want {
		t.Fatalf("%s saw %q, want %q", name, obj.saw, want)
	}
}

func drawName(t *rapid.T) string { return rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "object") }

func (m *poolMachine) edit(t *rapid.T) {
	name := drawName(t)
	m.objects[name] = &modelObject{connection: rapid.SampledFrom([]modelConnection{{"east", "1"}, {"west", "1"}, {"east", "2"}}).Draw(t, "connection")}
	m.reconcile(t, name)
}

func (m *poolMachine) resync(t *rapid.T) { m.reconcile(t, drawName(t)) }

func (m *poolMachine) delete(t *rapid.T) { m.release(drawName(t)) }

func (m *poolMachine) release(name string) {
	delete(m.objects, name)
	m.pool.Release(&bucket{}, types.NamespacedName{Name: name})
}

func (m *poolMachine) rotate(t *rapid.T) {
	name := rapid.SampledFrom([]string{"east", "west", "ca"}).Draw(t, "secret")
	password := rapid.SampledFrom([]string{"red", "green", "", "wrong"}).Draw(t, "password")
	if name == "ca" && password == "wrong" {
		t.Skip("a CA is not rejected")
	}
	if password != m.store.passwords[name] {
		m.mu.Lock()
		maps.DeleteFunc(m.rejectedAt, func(c modelConnection, _ time.Time) bool { return name == "ca" || name == c.secret })
		m.mu.Unlock()
	}
	m.store.set(name, password)
}

func (m *poolMachine) advance(t *rapid.T) {
	m.clock.advance(rapid.SampledFrom([]time.Duration{modelBackoff, modelRenew, modelExpire, modelPause}).Draw(t, "step"))
}

func (m *poolMachine) check(t *rapid.T) {
	for _, name := range m.woken.take() {
		m.reconcile(t, name)
	}
	inUse, secretsInUse := map[modelConnection]bool{}, sets.New[string]()
	for name, obj := range m.objects {
		inUse[obj.connection] = true
		secretsInUse.Insert(obj.connection.secret, "ca")
		if obj.saw != m.truth(obj.connection) || !obj.retryAt.IsZero() && !m.clock.Now().Before(obj.retryAt) {
			t.Fatalf("%s was not woken, and is left with %q", name, obj.saw)
		}
		m.pool.mu.Lock()
		e := m.pool.entries[obj.connection]
		m.pool.mu.Unlock()
		settle(t, &e.Guard)
	}
	eventually(t, "only connections in use have sources, and one client at most", func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		allowed := maps.Clone(inUse)
		for _, tok := range m.tokens {
			if tok.closes.Load() != 1 {
				if !allowed[tok.connection] {
					return false
				}
				delete(allowed, tok.connection)
			}
		}
		return m.store.open() == len(secretsInUse)
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tooSoon != nil {
		t.Fatal(m.tooSoon)
	}
}

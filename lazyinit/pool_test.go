package lazyinit

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

type bucket struct{ metav1.ObjectMeta }

func named(name string) *bucket { return &bucket{metav1.ObjectMeta{Name: name}} }

// wakeQueue is a workqueue that never blocks.
type wakeQueue struct {
	mu    sync.Mutex
	names []string
}

func (q *wakeQueue) add(name types.NamespacedName) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.names = append(q.names, name.Name)
}

func (q *wakeQueue) take() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	names := q.names
	q.names = nil
	return names
}

func (q *wakeQueue) want(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	holds(func() bool { got = append(got, q.take()...); return len(got) >= len(want) })
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("woke %q, want %q", got, want)
	}
}

// provider is a pool of buckets, whose connection is the name of a Secret.
type provider struct {
	*Pool[string, *client]
	backend
	store *secretStore
	clock *fakeClock
	woken wakeQueue
	// gate, if set, lets each login through.
	gate chan struct{}
}

func newProvider(t *testing.T, opts ...Option) *provider {
	p := &provider{store: newSecretStore(), clock: newFakeClock()}
	p.Pool = closing(t, NewPool(p.store.source, func(ctx context.Context, _ string, creds Credentials) (*client, error) {
		if p.gate != nil {
			<-p.gate
		}
		return p.login(ctx, creds)
	}, append(opts, p.clock.option())...))
	must(t, p.Notify(background, &bucket{}, p.woken.add))
	return p
}

func (p *provider) mustGet(t *testing.T, obj metav1.Object, secret string) *client {
	t.Helper()
	c, err := p.Get(background, obj, secret)
	must(t, err)
	return c
}

func (p *provider) getErr(name, secret string) error {
	_, err := p.Get(background, named(name), secret)
	return err
}

func TestClientFollowsTheReferenceAndGoesWithItsLastUser(t *testing.T) {
	p := newProvider(t)
	p.store.set("east", "red")
	p.store.set("west", "blue")
	east := p.mustGet(t, named("a"), "east")
	if p.mustGet(t, named("b"), "east") != east || p.mustGet(t, named("a"), "west").password != "blue" || east.isClosed() {
		t.Fatal("the client is not shared, or does not follow")
	}
	p.Release(&bucket{}, types.NamespacedName{Name: "b"})
	eventually(t, "the client and its source are closed", func() bool { return east.isClosed() && p.store.open() == 1 })
	p.wantLogins(t, 2)
	p.woken.want(t)

	must(t, p.Close())
	wantKind(t, p.getErr("a", "west"), ErrClosed)
	wantKind(t, p.Notify(background, &bucket{}, p.woken.add), ErrClosed)
}

func TestObjectsShareOneRejectionAndAreWokenWhenItsPauseEnds(t *testing.T) {
	p := newProvider(t)
	p.store.set("shared", "wrong")
	var next atomic.Int32
	concurrently(100, func() {
		if err := p.getErr(strconv.Itoa(int(next.Add(1))), "shared"); !errors.Is(err, ErrRejected) {
			t.Errorf("got %v", err)
		}
	})
	for _, name := range p.Objects(&bucket{}) {
		p.Release(&bucket{}, name)
	}
	eventually(t, "the source is closed", func() bool { return p.store.open() == 0 })
	p.clock.advance(9 * time.Second)
	wantKind(t, p.getErr("a", "shared"), ErrBuildFailed, "rejected")
	p.wantLogins(t, 1)
	p.woken.want(t)
	p.clock.advance(time.Second)
	p.woken.want(t, "a")
}

func TestWakeComesOnlyAfterThePoolHasTheChange(t *testing.T) {
	p := newProvider(t)
	var seen []string
	must(t, p.Notify(background, &bucket{}, func(name types.NamespacedName) {
		if c, err := p.Get(background, named(name.Name), "cloud"); err != nil {
			seen = append(seen, ConditionReason(err))
		} else {
			seen = append(seen, c.password)
		}
	}))
	wantKind(t, p.getErr("a", "cloud"), ErrNoCredentials)
	wantKind(t, p.getErr("bystander", "other"), ErrNoCredentials)
	for _, password := range []string{"first", "first", "second", ""} {
		p.store.set("cloud", password)
	}
	if want := []string{"first", "second", "CredentialsMissing"}; !slices.Equal(seen, want) {
		t.Errorf("saw %q, want %q", seen, want)
	}
	p.woken.want(t, "a", "a", "a")
}

func TestObjectThatWentWithoutTheNewClientIsWokenWhenItIsBuilt(t *testing.T) {
	p := newProvider(t, WithKeepLastGood())
	p.gate = make(chan struct{})
	p.store.set("cloud", "first")
	_, err := p.Get(cancelled(), named("a"), "cloud")
	wantKind(t, err, errGaveUp)
	p.gate <- struct{}{}
	p.woken.want(t, "a")

	p.store.set("cloud", "second")
	p.woken.want(t, "a")
	if got := p.mustGet(t, named("a"), "cloud").password; got != "first" {
		t.Fatalf("got %q during the build", got)
	}
	p.gate <- struct{}{}
	p.woken.want(t, "a")
}

func TestRefusedCallsShareOnePauseAndAreWokenAfterIt(t *testing.T) {
	p := newProvider(t, invalidateOnBoom)
	p.store.set("cloud", "first")
	for _, name := range []string{"a", "b", "c", "a"} {
		_ = p.Use(background, named(name), "cloud", refuse)
	}
	p.wantLogins(t, 2)
	p.woken.want(t)
	p.clock.advance(10 * time.Second)
	p.woken.want(t, "a", "b", "c")
}

func TestObjectThatLeftABuildIsWokenWhenItFails(t *testing.T) {
	p := newProvider(t)
	p.gate = make(chan struct{})
	p.store.set("cloud", "wrong")
	_, err := p.Get(cancelled(), named("a"), "cloud")
	wantKind(t, err, errGaveUp)
	p.gate <- struct{}{}
	p.woken.want(t, "a")
	wantKind(t, p.getErr("a", "cloud"), ErrBuildFailed, "rejected")
	p.woken.want(t)
}

func TestIdleExpiryClosesTheClientAndGoesOnWaking(t *testing.T) {
	p := newProvider(t, WithIdleExpiry(time.Minute))
	p.store.set("cloud", "first")
	c := p.mustGet(t, named("a"), "cloud")
	for range 4 {
		p.clock.advance(30 * time.Second)
	}
	eventually(t, "the idle client is closed", c.isClosed)
	p.store.set("cloud", "second")
	p.woken.want(t, "a")
	if got := p.mustGet(t, named("a"), "cloud").password; got != "second" {
		t.Errorf("got %q", got)
	}
}

func TestKindsShareClientsButNotNames(t *testing.T) {
	p := newProvider(t)
	ofKind := func(kind string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]any{"kind": kind, "metadata": map[string]any{"name": "a"}}}
	}
	var volumes, stopped wakeQueue
	must(t, p.Notify(background, ofKind("Volume"), func(types.NamespacedName) { panic("oops") }))
	must(t, p.Notify(background, ofKind("Volume"), volumes.add))
	must(t, p.Notify(cancelled(), ofKind("Volume"), stopped.add))
	eventually(t, "a listener goes with its context", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.listeners) == 3
	})
	p.store.set("cloud", "first")
	for _, obj := range []metav1.Object{named("a"), ofKind("Volume"), ofKind("Network")} {
		p.mustGet(t, obj, "cloud")
	}
	p.wantLogins(t, 1)
	p.Release(&bucket{}, types.NamespacedName{Name: "a"})
	p.store.set("cloud", "second")
	volumes.want(t, "a")
	p.woken.want(t)
	stopped.want(t)
}

func TestObjectsThatMoveAtOnceGetOnlyTheirOwnOpenClient(t *testing.T) {
	p := newProvider(t)
	secrets := []string{"east", "west"}
	for _, name := range secrets {
		p.store.set(name, name)
	}
	var next atomic.Int32
	concurrently(3, func() {
		obj := named(strconv.Itoa(int(next.Add(1))))
		for n := range 300 {
			if err := p.Use(background, obj, secrets[n%2], func(_ context.Context, c *client) error {
				if c.password != secrets[n%2] || c.isClosed() {
					return errBoom
				}
				return nil
			}); err != nil {
				t.Error(err)
			}
		}
		p.Release(obj, types.NamespacedName{Name: obj.Name})
	})
	eventually(t, "every source is closed", func() bool { return p.store.open() == 0 })
}

func TestPoolMisuseIsAnError(t *testing.T) {
	var b backend
	p := newProvider(t)
	_, noObject := p.Get(background, (*bucket)(nil), "")
	_, nilPool := (*Pool[string, int])(nil).Get(background, named("a"), "")
	type connection struct{ Ref [1]*string }
	_, pointer := NewPool(func(connection) Source { return FromValue("") },
		func(ctx context.Context, _ connection, _ Credentials) (*client, error) { return b.dial(ctx) }).Get(background, named("a"), connection{})
	for says, err := range map[string]error{
		"obj is nil":      noObject,
		"has no name":     p.getErr("", ""),
		"Pool is nil":     nilPool,
		"nil or zero":     new(Pool[string, int]).Use(background, named("a"), "", nil),
		"holds a *string": pointer,
		"source is nil":   NewPool[string, int](nil, nil).Notify(background, &bucket{}, p.woken.add),
		"kind is nil":     p.Notify(background, nil, p.woken.add),
		"without a kind":  p.Notify(background, &unstructured.Unstructured{}, p.woken.add),
		"enqueue is nil":  p.Notify(background, &bucket{}, nil),
	} {
		wantKind(t, err, errMisuse, says)
	}
}

func TestRejectionCountsEvenIfTheLastObjectLeftDuringTheLogin(t *testing.T) {
	p := newProvider(t)
	p.gate = make(chan struct{})
	p.store.set("cloud", "wrong")
	for range 5 {
		_, err := p.Get(cancelled(), named("a"), "cloud")
		wantKind(t, err, errGaveUp)
		p.Release(&bucket{}, types.NamespacedName{Name: "a"})
	}
	close(p.gate)
	for range 5 {
		wantKind(t, p.getErr("a", "cloud"), ErrBuildFailed, "rejected")
		p.Release(&bucket{}, types.NamespacedName{Name: "a"})
	}
	p.wantLogins(t, 1)
}

func TestObjectThatIsBeingDeletedKeepsEachConnectionItAsksFor(t *testing.T) {
	p := newProvider(t)
	p.store.set("old", "red")
	obj := named("a")
	obj.DeletionTimestamp = &metav1.Time{}
	for range 3 {
		p.mustGet(t, obj, "old")
		_, err := p.Get(background, obj, "new")
		wantKind(t, err, ErrNoCredentials)
	}
	p.wantLogins(t, 1)
	p.store.set("new", "blue")
	p.woken.want(t, "a")

	// An object of the same name that comes later has one connection again.
	old := p.mustGet(t, obj, "old")
	p.mustGet(t, named("a"), "new")
	eventually(t, "the other client is closed", old.isClosed)
	p.Release(&bucket{}, types.NamespacedName{Name: "a"})
	eventually(t, "every source is closed", func() bool { return p.store.open() == 0 })
}

// Each object is reconciled only when it is woken, as its credentials and its
// neighbours come and go. A lost wake leaves it with an old password.
func TestNoWakeIsLostWhileObjectsComeAndGo(t *testing.T) {
	store := newSecretStore()
	var b backend
	pool := closing(t, NewPool(store.source, func(ctx context.Context, _ string, creds Credentials) (*client, error) {
		runtime.Gosched()
		return b.login(ctx, creds)
	}))
	queue := workqueue.NewTyped[types.NamespacedName]()
	defer queue.ShutDown()
	must(t, pool.Notify(background, &bucket{}, queue.Add))
	var saw atomic.Value
	go func() {
		for name, done := queue.Get(); !done; name, done = queue.Get() {
			// This caller never waits, so it depends on a wake after each build too.
			if name.Name == "a" {
				if c, err := pool.Get(cancelled(), named("a"), "cloud"); err == nil {
					saw.Store(c.password)
				}
			}
			queue.Done(name)
		}
	}()
	for round := range 300 {
		want := strconv.Itoa(round)
		var role atomic.Int32
		concurrently(3, func() {
			switch role.Add(1) {
			case 1:
				store.set("cloud", "wrong")
				store.set("cloud", want)
			case 2:
				_, _ = pool.Get(cancelled(), named("neighbour"), "cloud")
				pool.Release(&bucket{}, types.NamespacedName{Name: "neighbour"})
			default:
				pool.Release(&bucket{}, types.NamespacedName{Name: "a"})
				queue.Add(types.NamespacedName{Name: "a"})
			}
		})
		eventually(t, "the object sees password "+want, func() bool { return saw.Load() == want })
	}
}

func TestObjectThatMovesKeepsTheWatchThatBothConnectionsShare(t *testing.T) {
	var b backend
	var secret pushSource
	secret.set("red")
	p := closing(t, NewPool(func(endpoint string) Source {
		return Join(map[string]Source{"auth": secret.source(), "endpoint": FromValue(endpoint)})
	}, func(ctx context.Context, _ string, creds Credentials) (*client, error) {
		return b.loginJoined(ctx, creds)
	}))
	watchesAfterMoveTo := func(endpoint string) []*feed.Stream {
		_, err := p.Get(background, named("a"), endpoint)
		must(t, err)
		return secret.open()
	}
	if before, after := watchesAfterMoveTo("east"), watchesAfterMoveTo("west"); !slices.Equal(before, after) {
		t.Error("the watch was opened again")
	}
}

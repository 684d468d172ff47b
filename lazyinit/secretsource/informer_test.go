package secretsource_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// scriptedInformer lets a test deliver events itself. The examples use a real one.
type scriptedInformer struct {
	cache.ResourceEventHandler
	synced, delivered atomic.Bool
	handlers          int
}

type registration struct {
	// The interface gains methods between client-go versions.
	cache.ResourceEventHandlerRegistration
	delivered *atomic.Bool
}

func (r registration) HasSynced() bool { return r.delivered.Load() }

func (i *scriptedInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.ResourceEventHandler = h
	i.handlers++
	return registration{delivered: &i.delivered}, nil
}

func (i *scriptedInformer) RemoveEventHandler(cache.ResourceEventHandlerRegistration) error {
	i.handlers--
	return nil
}

func (i *scriptedInformer) HasSynced() bool { return i.synced.Load() }

func syncedInformer() *scriptedInformer {
	var i scriptedInformer
	i.synced.Store(true)
	i.delivered.Store(true)
	return &i
}

func TestSecretIsNotMissingUntilTheHandlerHasSeenTheWholeCache(t *testing.T) {
	var informer scriptedInformer
	secrets := secretsource.FromInformer(&informer)
	present, absent := newGuard(t, secrets.Secret("default", "cloud")), newGuard(t, secrets.Secret("default", "absent"))
	wantError(t, present, lazyinit.ErrNotSynced, "default/cloud")

	informer.synced.Store(true)
	ctx, cancel := context.WithTimeout(background, 30*time.Millisecond)
	defer cancel()
	if _, err := present.Get(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want to wait for the handler", err)
	}

	informer.OnAdd(secret("cloud", "admin"), true)
	informer.delivered.Store(true)
	awaitUser(t, present, "admin")
	wantError(t, absent, lazyinit.ErrNoCredentials, "default/absent")
}

func TestObjectIsWokenWhenTheInformerSyncsWithoutItsSecret(t *testing.T) {
	var informer scriptedInformer
	secrets := secretsource.FromInformer(&informer)
	pool := lazyinit.NewPool(func(name string) lazyinit.Source { return secrets.Secret("default", name).Optional() },
		func(context.Context, string, lazyinit.Credentials) (string, error) { return "anonymous", nil })
	defer func() { _ = pool.Close() }()
	var woken atomic.Bool
	obj := &metav1.ObjectMeta{Name: "photos"}
	if err := pool.Notify(background, obj, func(types.NamespacedName) { woken.Store(true) }); err != nil {
		t.Fatal(err)
	}
	if _, err := pool.Get(background, obj, "absent"); !errors.Is(err, lazyinit.ErrNotSynced) {
		t.Fatalf("got %v", err)
	}
	informer.synced.Store(true)
	informer.delivered.Store(true)
	eventually(t, "the object is woken", woken.Load)
	if session, err := pool.Get(background, obj, "absent"); session != "anonymous" {
		t.Errorf("got %q, %v", session, err)
	}
}

func TestOnlyContentRebuilds(t *testing.T) {
	informer := syncedInformer()
	var builds atomic.Int32
	g := lazyinit.NewFrom(secretsource.FromInformer(informer).Secret("default", "cloud"),
		func(ctx context.Context, creds lazyinit.Credentials) (string, error) {
			builds.Add(1)
			return login(ctx, creds)
		})
	defer func() { _ = g.Close() }()
	first := secret("cloud", "first")
	informer.OnAdd(first, true)
	awaitUser(t, g, "first")

	terminating, namesake := first.DeepCopy(), secret("cloud", "other")
	terminating.DeletionTimestamp, terminating.ResourceVersion = ptr.To(metav1.Now()), "2"
	namesake.Namespace = "other"
	informer.OnUpdate(first, first)
	informer.OnUpdate(first, terminating)
	informer.OnAdd(namesake, false)
	informer.OnDelete(namesake)
	awaitUser(t, g, "first")

	informer.OnUpdate(terminating, secret("cloud", "second"))
	awaitUser(t, g, "second")
	informer.OnDelete(cache.DeletedFinalStateUnknown{Key: "default/cloud"})
	wantError(t, g, lazyinit.ErrNoCredentials, "")
	if builds.Load() != 2 {
		t.Errorf("got %d builds, want 2", builds.Load())
	}
}

func TestGuardsShareOneHandler(t *testing.T) {
	informer := syncedInformer()
	secrets := secretsource.FromInformer(informer)
	guards := []*lazyinit.Guard[string]{newGuard(t, secrets.Secret("default", "0"))}
	for n := range 100 {
		name := strconv.Itoa(n)
		informer.OnAdd(secret(name, name), false)
		guards = append(guards, newGuard(t, secrets.Secret("default", name)))
		awaitUser(t, guards[n+1], name)
	}
	_ = guards[1].Close()
	informer.OnUpdate(nil, secret("0", "rotated"))
	awaitUser(t, guards[0], "rotated")
	if informer.handlers != 1 {
		t.Errorf("got %d handlers", informer.handlers)
	}
	for _, g := range guards {
		_ = g.Close()
	}
	if informer.handlers != 0 {
		t.Error("the handler outlived its guards")
	}
}

// fakeInformer gives no registration, like the fake informer of controller-runtime v0.19.
type fakeInformer struct{ *scriptedInformer }

func (i fakeInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	_, err := i.scriptedInformer.AddEventHandler(h)
	return nil, err
}

func TestFakeInformerMayDeliverBeforeTheFirstCall(t *testing.T) {
	informer := fakeInformer{syncedInformer()}
	secrets := secretsource.FromInformer(informer)
	g := newGuard(t, lazyinit.Join(map[string]lazyinit.Source{"a": secrets.Secret("default", "cloud"), "b": secrets.Secret("default", "cloud")}))
	informer.OnAdd(secret("cloud", "admin"), false)
	awaitUser(t, newGuard(t, secrets.Secret("default", "cloud")), "admin")
	_ = g.Close()
	if informer.handlers != 1 {
		t.Errorf("got %d handlers while a guard is open", informer.handlers)
	}
}

func TestUnfitInformerIsReported(t *testing.T) {
	metadataOnly := syncedInformer()
	g := newGuard(t, secretsource.FromInformer(metadataOnly).Secret("default", "cloud"))
	metadataOnly.OnAdd(&metav1.PartialObjectMetadata{ObjectMeta: secret("cloud", "").ObjectMeta}, true)
	wantError(t, g, lazyinit.ErrSourceFailed, "PartialObjectMetadata")

	var stalled scriptedInformer
	stalled.synced.Store(true)
	g = newGuard(t, secretsource.FromInformer(&stalled).Secret("default", "cloud"), lazyinit.WithTimeout(time.Millisecond))
	wantError(t, g, lazyinit.ErrSourceFailed, "no answer after 1ms")

	stopped := newCluster().informer()
	stop := make(chan struct{})
	close(stop)
	stopped.Run(stop)
	wantError(t, newGuard(t, secretsource.FromInformer(stopped).Secret("default", "cloud")), lazyinit.ErrSourceFailed, "stopped")
}

func TestMisuseNamesTheArgument(t *testing.T) {
	var nilFunc func(string) *cluster
	for says, src := range map[string]lazyinit.Source{
		"informer is nil":      secretsource.FromInformer(nil).Secret("default", "cloud"),
		"inNamespace is nil":   secretsource.Watch(nilFunc, "default", "cloud"),
		`namespace ""`:         secretsource.FromInformer(syncedInformer()).Secret("", "cloud"),
		`name "default/cloud"`: secretsource.Watch(newCluster().Secrets, "default", "default/cloud"),
	} {
		wantError(t, newGuard(t, src), nil, says)
	}
}

func TestSecretOutsideTheCachedNamespacesIsNotSaidToBeAbsent(t *testing.T) {
	informer := syncedInformer()
	secrets := secretsource.FromInformer(informer)
	cached, uncached := newGuard(t, secrets.Secret("default", "cloud")), newGuard(t, secrets.Secret("tenant", "cloud"))
	informer.OnAdd(secret("cloud", "admin"), true)
	wantError(t, uncached, lazyinit.ErrNoCredentials, "does not cover its namespace")
	awaitUser(t, cached, "admin")
	wantError(t, newGuard(t, secrets.Secret("default", "absent")), lazyinit.ErrNoCredentials, "create the Secret")
}

package secretsource_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

func TestWatchFollowsOneSecret(t *testing.T) {
	c := newCluster(secret("other", "other"))
	g := newGuard(t, secretsource.Watch(c.Secrets, "default", "cloud"))
	wantError(t, g, lazyinit.ErrNoCredentials, "default/cloud")

	c.store.Add(secret("cloud", "first"))
	awaitUser(t, g, "first")
	c.store.Modify(secret("cloud", "second"))
	c.store.Delete(secret("other", "other"))
	awaitUser(t, g, "second")
	c.store.Delete(secret("cloud", "second"))
	eventually(t, "the deletion is seen", func() bool { return errors.Is(g.Err(), lazyinit.ErrNoCredentials) })
}

func TestWatchReportsForbiddenAndCatchesUpAfterAGap(t *testing.T) {
	c := newCluster(secret("cloud", "first"))
	c.scripted = make(chan *watch.RaceFreeFakeWatcher, 10)
	c.forbidden.Store(true)
	g := newGuard(t, secretsource.Watch(c.Secrets, "default", "cloud"))
	if _, err := get(g); !apierrors.IsForbidden(err) || !errors.Is(err, lazyinit.ErrSourceFailed) || errors.Is(err, lazyinit.ErrNotSynced) {
		t.Fatalf("got %v", err)
	}
	c.forbidden.Store(false)
	awaitUser(t, g, "first")

	c.forbidden.Store(true)
	(<-c.scripted).Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	eventually(t, "the refusal shows", func() bool { return g.Err() != nil })
	if session, err := get(g); session != "session of first" || !apierrors.IsForbidden(g.Err()) {
		t.Fatalf("got %q, %v; Err is %v", session, err, g.Err())
	}
	c.store.Modify(secret("cloud", "second"))
	c.forbidden.Store(false)
	awaitUser(t, g, "second")

	_ = g.Close()
	eventually(t, "the watch is stopped", (<-c.scripted).IsStopped)
}

func TestWatchWithoutItsVerbFailsOnceAndStillLists(t *testing.T) {
	c := newCluster(secret("cloud", "first"))
	c.refusedWatches = make(chan struct{}, 100)
	var failures atomic.Int32
	g := newGuard(t, secretsource.Watch(c.Secrets, "default", "cloud"), lazyinit.WithObserver(func(_ context.Context, e lazyinit.Event) {
		if e.Reason == lazyinit.SourceFailed {
			failures.Add(1)
		}
	}))
	awaitUser(t, g, "first")
	eventually(t, "two rounds have ended", func() bool { return len(c.refusedWatches) >= 3 })
	if failures.Load() != 1 || !apierrors.IsForbidden(g.Err()) {
		t.Errorf("got %d events for one reason; Err is %v", failures.Load(), g.Err())
	}
	c.store.Modify(secret("cloud", "second"))
	awaitUser(t, g, "second")
}

func TestWatchSurvivesANilClient(t *testing.T) {
	var c *cluster
	wantError(t, newGuard(t, secretsource.Watch(c.Secrets, "default", "cloud")), lazyinit.ErrSourceFailed, "nil pointer")
}

func TestListThatAnswers404KeepsTheClient(t *testing.T) {
	c := newCluster(secret("cloud", "first"))
	c.scripted = make(chan *watch.RaceFreeFakeWatcher, 10)
	g := newGuard(t, secretsource.Watch(c.Secrets, "default", "cloud"))
	awaitUser(t, g, "first")

	c.misrouted.Store(true)
	(<-c.scripted).Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	eventually(t, "the failure shows", func() bool { return g.Err() != nil })
	if session, err := get(g); session != "session of first" || !errors.Is(g.Err(), lazyinit.ErrSourceFailed) || apierrors.IsNotFound(g.Err()) {
		t.Errorf("got %q, %v; Err is %v", session, err, g.Err())
	}
}

func newTenants(t *testing.T, source func(int) lazyinit.Source) *lazyinit.Keyed[int, string] {
	k := lazyinit.NewKeyedFrom(source, func(ctx context.Context, _ int, creds lazyinit.Credentials) (string, error) { return login(ctx, creds) })
	t.Cleanup(func() { _ = k.Close() })
	return k
}

func awaitTenant(t *testing.T, k *lazyinit.Keyed[int, string], key int, user string) {
	t.Helper()
	eventually(t, "a session of "+user, func() bool {
		session, _ := k.Get(background, key, "")
		return session == "session of "+user
	})
}

func TestKeysShareOneWatchUntilTheLastGoes(t *testing.T) {
	c := newCluster(secret("cloud", "first"))
	c.scripted = make(chan *watch.RaceFreeFakeWatcher, 100)
	k := newTenants(t, func(int) lazyinit.Source { return secretsource.Watch(c.Secrets, "default", "cloud") })
	sessions := make(chan string)
	for key := range 100 {
		go func() {
			session, _ := k.Get(background, key%50, "")
			sessions <- session
		}()
	}
	for range 100 {
		if session := <-sessions; session != "session of first" {
			t.Errorf("got %q", session)
		}
	}
	if c.lists.Load() != 1 || len(c.scripted) != 1 {
		t.Fatalf("got %d lists and %d watches", c.lists.Load(), len(c.scripted))
	}
	w := <-c.scripted
	for key := range 49 {
		_ = k.Forget(key)
	}
	w.Modify(secret("cloud", "second"))
	awaitTenant(t, k, 49, "second")
	_ = k.Forget(49)
	eventually(t, "the watch is stopped", w.IsStopped)
}

func TestSameNameInAnotherClusterIsAnotherSecret(t *testing.T) {
	clusters := []*cluster{newCluster(secret("cloud", "east")), newCluster(secret("cloud", "west"))}
	k := newTenants(t, func(key int) lazyinit.Source { return secretsource.Watch(clusters[key].Secrets, "default", "cloud") })
	awaitTenant(t, k, 0, "east")
	awaitTenant(t, k, 1, "west")
}

func TestKeyThatComesDuringAnOutageGetsWhatWasLastRead(t *testing.T) {
	c := newCluster(secret("cloud", "first"))
	c.scripted = make(chan *watch.RaceFreeFakeWatcher, 10)
	k := newTenants(t, func(int) lazyinit.Source { return secretsource.Watch(c.Secrets, "default", "cloud") })
	awaitTenant(t, k, 0, "first")
	c.forbidden.Store(true)
	(<-c.scripted).Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	eventually(t, "the refusal shows", func() bool { return k.Err(0) != nil })
	awaitTenant(t, k, 1, "first")
	if !apierrors.IsForbidden(k.Err(1)) {
		t.Errorf("Err is %v", k.Err(1))
	}
}

func TestConfigMapIsReadWholeAndIsNotSecret(t *testing.T) {
	c := &oneConfigMap{corev1.ConfigMap{Data: map[string]string{"url": "https://cloud.example"}, BinaryData: map[string][]byte{"der": {0, 1}}}}
	c.Name = "settings"
	g := lazyinit.NewFrom(secretsource.WatchConfigMap(c.ConfigMaps, "default", "settings"), func(_ context.Context, creds lazyinit.Credentials) (string, error) {
		url, _ := creds.Text("url")
		der, _ := creds.Bytes("der")
		return "", fmt.Errorf("dial %s with %v", url, der)
	})
	defer func() { _ = g.Close() }()
	wantError(t, g, lazyinit.ErrBuildFailed, "dial https://cloud.example with [0 1]")
	wantError(t, newGuard(t, secretsource.WatchConfigMap(c.ConfigMaps, "default", "other")), lazyinit.ErrNoCredentials, "ConfigMap default/other: credentials missing: create the ConfigMap")
}

func TestOnlyAnOptionalSourceMayHaveNoName(t *testing.T) {
	unset := secretsource.Watch(newCluster().Secrets, "default", "")
	wantError(t, newGuard(t, unset), nil, "mark the source Optional")
	awaitUser(t, newGuard(t, lazyinit.Join(map[string]lazyinit.Source{"user": lazyinit.FromValue("admin"), "ca": unset.Optional()})), "admin")
	wantError(t, newGuard(t, secretsource.Watch(newCluster().Secrets, "default", "Not_Valid").Optional()), nil, "not a valid Secret name")
}

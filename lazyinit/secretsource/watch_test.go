package secretsource_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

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
	(<-c.scripted).Stop()
	eventually(t, "the failure shows", func() bool { return g.Err() != nil })
	if session, err := get(g); session != "session of first" || !errors.Is(g.Err(), lazyinit.ErrSourceFailed) {
		t.Errorf("got %q, %v; Err is %v", session, err, g.Err())
	}
}

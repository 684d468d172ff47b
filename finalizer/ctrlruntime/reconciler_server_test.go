//go:build apiserver

package ctrlruntime_test

import (
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

func TestServerReconcilerNeedsNoManager(t *testing.T) {
	s := newSite(t)
	reconcileWithoutAManager(t, s.Client, s.namespace)
}

// The resync reconciles every object all the time, and no predicate sees that.
func TestServerPausedObjectIsLeftAloneAndSaysSo(t *testing.T) {
	s := newSite(t)
	fin := s.finalizer(s.holdSecrets(), finalizer.Step("destroy", s.destroy), finalizer.WithPause(isPaused[budget]))
	check(ctrlruntime.Complete(s.forBudgets(), fin, s.provision, ctrlruntime.WithCondition("Ready"), ctrlruntime.WithResync(100*time.Millisecond)))
	s.start()
	secret := s.secret("key")
	onlyDeleted := s.move("secret", "key")
	s.awaitEvent(onlyDeleted, "Paused", "paused")

	version := onlyDeleted.ResourceVersion
	s.delete(secret)
	s.awaitEvent(secret, "InUse", onlyDeleted.Name)
	s.drainQueue()
	check(s.Get(background, client.ObjectKeyFromObject(onlyDeleted), onlyDeleted))
	if onlyDeleted.ResourceVersion != version || !s.isHeld(secret) {
		t.Errorf("the paused object is now %+v, and its Secret %+v", onlyDeleted, secret)
	}
	s.unpause(onlyDeleted)
	s.awaitGone(secret)
	s.awaitDid("destroyed "+onlyDeleted.Name, 1)
}

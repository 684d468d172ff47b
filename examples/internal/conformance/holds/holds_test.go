package holds

import (
	"errors"
	"os"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

func TestHolds(t *testing.T) {
	ctrl.SetLogger(logr.Discard())
	cluster := controlplane.Start(t, os.DirFS("testdata"))
	for name, test := range map[string]func(*fixture){
		"hand-overs race the deletion of the Secret":         handOvers,
		"the operator is killed after every write":           killedAfterEveryWrite,
		"the namespace is deleted":                           namespaceDeletion,
		"a user that owns its Secret goes in the foreground": foregroundDeletion,
		"no filter hides a change that matters":              behindAPredicate,
		"the operator is confined to two namespaces":         confined,
		"a missing verb is named":                            missingVerb,
		"a parent that holds its grandchild is removed":      heldGrandchild,

		"cleanup reaches both accounts of a move":              cleanupAfterAMove,
		"cleanup waits for a Secret that may have been used":   cleanupWithUnknownHistory,
		"a user that was never provisioned needs no Secret":    cleanupOfANewUser,
		"a stripped hold comes back for any user that has it":  strippedHolds,
		"a replaced user keeps its terminating Secret":         replacedUser,
		"an invalid new user does not keep a Secret":           invalidLateUser,
		"a held Secret can be rotated":                         rotation,
		"a Secret that owns its user names the way out":        secretOwnsItsUser,
		"a forged record gives nothing":                        forgedRecord,
		"an install leaves the hold of another":                twoInstalls,
		"shards come to rest":                                  shards,
		"a release lists only the namespaces of its users":     narrowRelease,
		"a namespace that cannot be listed stops nothing else": lostNamespace,
		"Roles and their bindings cannot be held":              rbacKinds,
		"what earlier releases stored finishes":                storedByEarlierReleases,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, cluster.Config()))
		})
	}
}

func killedAfterEveryWrite(s *fixture) {
	o := s.operator()
	o.killEvery = 1
	o.start()
	user, next := s.consumer("user", "old"), s.secret("new")
	s.create(s.secret("old"), next, user)
	o.awaitAttached(user)
	s.patch(user, `{"spec":{"secrets":["new"]}}`)
	o.awaitAttached(user)
	s.awaitBare("old")
	s.delete(next)
	s.delete(user)
	s.awaitGone(user, next)
	// Six writes take and move the hold, two release the old Secret, and two end it all.
	expect.Eventually(s, func() error {
		return expect.That(o.kills.Load() >= 10, "the operator was killed %d times", o.kills.Load())
	})
}

func namespaceDeletion(s *fixture) {
	o := s.operator()
	o.killEvery = 4
	o.slow.Store(true)
	o.start()
	shared, first, second := s.secret("shared"), s.consumer("first", "shared", "own"), s.consumer("second", "shared")
	s.create(shared, s.secret("own"), first, second)
	o.awaitAttached(first)
	o.awaitAttached(second)

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
	s.delete(namespace)
	s.awaitTerminating(shared)
	s.awaitBlocked(first, "detaching")
	s.awaitBlocked(second, "detaching")
	o.slow.Store(false)
	s.awaitGone(first, second, shared, namespace)
}

func foregroundDeletion(s *fixture) {
	o := s.operator().start()
	o.slow.Store(true)
	user, secret := s.consumer("user", "owned"), s.secret("owned")
	s.create(user)
	secret.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(user, user.GroupVersionKind())}
	s.create(secret)
	o.awaitAttached(user)

	s.delete(user, client.PropagationPolicy(metav1.DeletePropagationForeground))
	s.awaitTerminating(secret)
	s.awaitBlocked(user, "detaching")
	o.slow.Store(false)
	s.awaitGone(secret, user)
}

func behindAPredicate(s *fixture) {
	o := s.operator().start()
	user, secret := s.consumer("user", "a", "a"), s.secret("a")
	s.create(user)
	s.awaitBlocked(user, "ReferenceMissing")
	s.create(secret)
	o.awaitAttached(user)

	s.patch(user, `{"metadata":{"annotations":null}}`)
	expect.Eventually(s, func() error {
		return errors.Join(s.get(user), expect.That(user.GetAnnotations()[holdName] != "", "the record is not restored"))
	})
	s.patch(secret, `{"metadata":{"finalizers":null}}`)
	expect.Eventually(s, func() error {
		return errors.Join(s.get(secret), expect.That(len(secret.Finalizers) == 1, "the hold is not restored"))
	})

	s.patch(user, `{"metadata":{"labels":{"class":"other"}}}`)
	s.awaitBare("a")
	expect.NoError(s, s.get(user))
	expect.NoError(s, expect.That(len(user.GetFinalizers())+len(user.GetAnnotations())+len(o.attachedTo("user")) == 0, "it has left as %v", user))
	o.unheld.Clear() // The test itself has stripped the hold, perhaps during a reconcile.
	s.patch(user, `{"metadata":{"labels":null}}`)
	o.awaitAttached(user)
}

func confined(s *fixture) {
	lender := newFixture(s.T, s.admin)
	lender.grant("confined", "get", "list", "watch", "patch")
	o := s.operator()
	o.config, o.namespaces = s.grant("confined", "get", "list", "watch", "patch"), []string{lender.namespace}
	o.start()
	user := s.consumer("user", "near", lender.namespace+"/far")
	s.create(s.secret("near"), lender.secret("far"), user)
	o.awaitAttached(user)
	s.delete(user)
	s.awaitBare("near")
	lender.awaitBare("far")
}

func missingVerb(s *fixture) {
	o := s.operator()
	o.config = s.grant("reader", "get", "list", "watch")
	o.start()
	user := s.consumer("user", "a")
	s.create(s.secret("a"), user)
	s.awaitBlocked(user, `cannot patch resource "secrets"`)
}

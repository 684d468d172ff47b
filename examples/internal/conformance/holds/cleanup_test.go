package holds

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// stuckInAMove returns a user that was provisioned with old, and fails with next.
func (o *operator) stuckInAMove(old, next *corev1.Secret) consumer {
	user := o.consumer("user", old.Namespace+"/"+old.Name)
	o.create(old, next, user)
	o.awaitAttached(user)
	o.failing.Store(true)
	o.patch(user, fmt.Sprintf(`{"spec":{"secrets":[%q]}}`, next.Name))
	o.awaitRecorded(user, next)
	return user
}

// The old account is in another namespace, and the process that saw the edit has gone.
func cleanupAfterAMove(s *fixture) {
	lender := newFixture(s.T, s.admin)
	o := s.operator()
	o.namespaces = []string{lender.namespace}
	user := o.start().stuckInAMove(lender.secret("old"), s.secret("new"))
	o.stop()
	s.delete(user)
	o.start()
	s.awaitGone(user)
	want := []string{"user with new", "user with " + lender.namespace + "/old"}
	o.wantCleaned(want...)
	lender.awaitBare("old")
}

func cleanupWithUnknownHistory(s *fixture) {
	o := s.operator().start()
	restored, older, excused := s.consumer("restored", "new"), s.consumer("older", "only"), s.consumer("excused", "never")
	restored.SetAnnotations(map[string]string{holdName: fmt.Sprintf(
		`{"version":1,"uid":"in the backup","held":[{"namespace":%q,"name":"old","uid":"a"},{"namespace":%[1]q,"name":"new","uid":"b"}]}`, s.namespace)})
	for _, user := range []consumer{restored, older, excused} {
		user.SetFinalizers([]string{finalizerName})
		s.create(user)
		s.awaitBlocked(user, "does not exist")
		s.delete(user)
		s.awaitBlocked(user, "cleanup needs Secret")
	}
	s.awaitBlocked(excused, "unused."+holdName+"=never")
	s.annotate(excused, "unused."+holdName, "never")
	s.create(s.secret("old"), s.secret("new"), s.secret("only"))
	s.awaitGone(restored, older, excused)
	o.wantCleaned("older with only", "restored with new", "restored with old")
}

func cleanupOfANewUser(s *fixture) {
	o := s.operator().start()
	user := s.consumer("user", "there", "missing")
	s.create(s.secret("there"), user)
	s.awaitBlocked(user, "does not exist")
	o.stop()
	s.delete(user)
	o.start()
	s.awaitGone(user)
	o.wantCleaned()
}

const replaced = `{"metadata":{"finalizers":null,"annotations":null}}`

func strippedHolds(s *fixture) {
	o := s.operator().start()
	old, next := s.secret("old"), s.secret("new")
	user := o.stuckInAMove(old, next)
	s.patch(old, replaced)
	s.awaitHeld(old)

	o.slow.Store(true)
	s.delete(user)
	s.awaitBlocked(user, "detaching")
	s.patch(next, replaced)
	s.awaitHeld(next)
	o.slow.Store(false)
	s.awaitBare("old")
	s.awaitBare("new")
	o.unheld.Clear() // The test itself has stripped the holds.
}

func replacedUser(s *fixture) {
	o := s.operator().start()
	user, secret := s.consumer("user", "a"), s.secret("a")
	s.create(secret, user)
	o.awaitAttached(user)
	expect.Eventually(s, func() error {
		return expect.That(time.Since(user.GetCreationTimestamp().Time) > time.Second, "timestamps have whole seconds")
	})
	s.delete(secret)
	for _, patch := range []string{`{"metadata":{"annotations":null}}`, replaced} {
		for _, whileDown := range []bool{false, true} {
			if whileDown {
				o.stop()
			}
			s.patch(user, patch)
			if whileDown {
				o.start()
			}
			o.catchUp()
			expect.NoError(s, s.get(secret))
			s.patch(user, fmt.Sprintf(`{"spec":{"touched":%q}}`, time.Now()))
			s.await(user, "holding it", func() bool { return len(user.GetFinalizers()) > 0 })
			s.awaitRecorded(user, secret)
		}
	}
	s.delete(user)
	s.awaitGone(user, secret)
	o.wantCleaned("user with a")
}

func invalidLateUser(s *fixture) {
	o := s.operator().start()
	early, late, secret := s.consumer("early", "a"), s.consumer("late", "a", ""), s.secret("a")
	s.create(secret, early)
	o.awaitAttached(early)
	s.delete(secret)
	s.create(late)
	s.awaitBlocked(late, "ReferenceInvalid")
	s.delete(early)
	s.awaitGone(secret)
}

// rotation does what the message says.
func rotation(s *fixture) {
	o := s.operator().start()
	early, late, secret := s.consumer("early", "a"), s.consumer("late", "a"), s.secret("a")
	s.create(secret, early)
	o.awaitAttached(early)
	s.delete(secret)
	s.create(late)
	s.awaitBlocked(late, "remove its finalizer "+holdName+" and create it again")

	s.patch(secret, `{"metadata":{"finalizers":null}}`)
	rotated := s.secret("a")
	s.create(rotated)
	s.awaitRecorded(early, rotated)
	o.awaitAttached(late)
	o.unheld.Clear() // The test itself has removed the Secret.
}

func secretOwnsItsUser(s *fixture) {
	o := s.operator().start()
	user, secret := s.consumer("user", "a"), s.secret("a")
	s.create(secret)
	user.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(secret, corev1.SchemeGroupVersion.WithKind("Secret"))})
	s.create(user)
	o.awaitAttached(user)
	s.delete(secret)
	s.awaitEvent(secret, "--cascade=foreground")
	s.delete(secret, client.PropagationPolicy(metav1.DeletePropagationForeground))
	s.awaitGone(user, secret)
}

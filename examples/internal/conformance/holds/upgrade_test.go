package holds

import (
	corev1 "k8s.io/api/core/v1"
)

// storedByEarlierReleases leaves objects in each state that a hold without
// namespaces could, in the middle of a move, a release and a deletion too.
func storedByEarlierReleases(s *fixture) {
	held := func(in *fixture, name string) *corev1.Secret {
		secret := in.secret(name)
		secret.Finalizers = []string{holdName}
		s.create(secret)
		return secret
	}
	user := func(in *fixture, name string, named *corev1.Secret, record string, secret *corev1.Secret) consumer {
		c := in.consumer(name, named.Namespace+"/"+named.Name)
		c.SetFinalizers([]string{finalizerName})
		s.create(c)
		s.annotate(c, holdName, `{"version":1,"uid":%q,%q:[{"namespace":%q,"name":%q,"uid":%q}]}`, c.GetUID(), record, secret.Namespace, secret.Name, secret.UID)
		return c
	}
	holder := func(in *fixture, name string, secret *corev1.Secret) consumer {
		return user(in, name, secret, "held", secret)
	}

	resting, going, marked, former, next := held(s, "resting"), held(s, "going"), held(s, "marked"), held(s, "former"), held(s, "next")
	s.annotate(marked, markKey, "0123456789abcdef")
	staying, deleted := holder(s, "staying", resting), holder(s, "deleted", going)
	moving, refused := user(s, "moving", next, "held", former), user(s, "refused", going, "refused", going)
	s.delete(going)
	s.delete(deleted)
	// Its only user is in a namespace that the operator does not watch.
	lent := held(s, "lent")
	holder(newFixture(s.T, s.admin), "far", lent)

	o := s.operator().start()
	s.awaitGone(deleted, going)
	s.awaitBare("marked")
	o.awaitAttached(moving)
	s.awaitBare("former")
	o.awaitAttached(staying)
	s.delete(resting)
	for _, c := range []consumer{staying, moving, refused} {
		s.delete(c)
	}
	s.awaitGone(staying, moving, refused, resting)
	s.awaitBare("next")
	o.wantCleaned("deleted with going", "moving with next", "staying with resting")
	s.awaitHeld(lent)

	// An operator with Roles only still releases what its own namespace has used.
	local := newFixture(s.T, s.admin)
	last := holder(local, "last", held(local, "local"))
	s.delete(last)
	local.confinedOperator().start()
	local.awaitBare("local")
}

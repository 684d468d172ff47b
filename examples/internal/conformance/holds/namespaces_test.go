package holds

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

// confinedOperator has Roles in its own namespace and the others, and no ClusterRole.
func (s *fixture) confinedOperator(others ...*fixture) *operator {
	o := s.operator()
	for _, in := range append(others, s) {
		o.config, o.namespaces = in.grant(s.namespace, "get", "list", "watch", "patch"), append(o.namespaces, in.namespace)
	}
	return o
}

func forgedRecord(s *fixture) {
	victim := newFixture(s.T, s.admin)
	o := s.operator()
	o.namespaces = []string{victim.namespace}
	o.start()
	account, owner := victim.secret("account"), victim.consumer("owner", "account")
	s.create(account, owner, s.secret("own"))
	o.awaitAttached(owner)

	o.failing.Store(true) // Provisioning would drop the entry.
	for i, uid := range []string{"", string(account.UID)} {
		tenant := s.consumer(fmt.Sprint("tenant", i), "own")
		s.create(tenant)
		s.await(tenant, "holding its own", func() bool { return strings.Contains(tenant.GetAnnotations()[holdName], "own") })
		s.annotate(tenant, holdName, `{"version":1,"uid":%q,"held":[{"namespace":%q,"name":"account","uid":%q}]}`, tenant.GetUID(), victim.namespace, uid)
		s.delete(tenant)
		s.awaitGone(tenant)
	}
	for _, used := range keysIn(&o.cleaned) {
		expect.NoError(s, expect.That(!strings.Contains(used, "account"), "cleaned %s", used))
	}
}

func twoInstalls(s *fixture) {
	other, lender := newFixture(s.T, s.admin), newFixture(s.T, s.admin)
	first, second := s.confinedOperator(lender).start(), other.confinedOperator(lender)
	shared, earlier := lender.secret("shared"), lender.secret("held-by-the-last-release")
	earlier.Finalizers = []string{holdName}
	user := s.consumer("user", lender.namespace+"/shared", lender.namespace+"/"+earlier.Name)
	s.create(shared, earlier, user)
	first.awaitAttached(user)
	first.stop() // It would take the Secrets again.

	passing := other.consumer("passing", lender.namespace+"/shared", lender.namespace+"/"+earlier.Name)
	s.create(passing)
	second.start().awaitAttached(passing)
	s.delete(passing)
	s.awaitGone(passing)
	second.catchUp()
	s.awaitHeld(shared)
	s.awaitHeld(earlier)
	s.awaitEvent(shared, "grant list or, if there are none, remove this finalizer by hand")
}

func shards(s *fixture) {
	var operators []*operator
	for _, shard := range []string{"a", "b"} {
		o := s.operator()
		o.shard = shard
		operators = append(operators, o.start())
		for i := range 10 {
			user := s.consumer(fmt.Sprint(shard, i), fmt.Sprint(shard, i))
			user.SetLabels(map[string]string{"shard": shard})
			s.create(s.secret(user.GetName()), user)
			o.awaitAttached(user)
		}
	}
	isForAShardsSecret := func(request string) bool {
		return strings.Contains(request, "/secrets/") && !strings.Contains(request, "probe")
	}
	rounds := 0
	expect.Eventually(s, func() error {
		var requests []string
		for _, o := range operators {
			o.requests.Clear()
			o.catchUp()
			requests = append(requests, keysIn(&o.requests)...)
		}
		if rounds++; !slices.ContainsFunc(requests, isForAShardsSecret) {
			return nil
		}
		expect.NoError(s, expect.That(rounds < 10, "still sending %q", requests))
		return fmt.Errorf("still sending %q", requests)
	})
	s.delete(s.consumer("a0"))
	s.awaitBare("a0")
	s.awaitHeld(s.secret("b0"))
}

func narrowRelease(s *fixture) {
	o := s.operator().start()
	o.catchUp()
	for _, request := range keysIn(&o.requests) {
		if strings.HasSuffix(request, "/consumers") && !strings.Contains(request, s.namespace) {
			s.Errorf("it sent %s", request)
		}
	}
}

func lostNamespace(s *fixture) {
	tenant := newFixture(s.T, s.admin)
	o := s.confinedOperator(tenant).start()
	user := tenant.consumer("user", s.namespace+"/lent")
	s.create(s.secret("lent"), user)
	o.awaitAttached(user)
	s.delete(user)
	s.awaitBare("lent")

	s.delete(&rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: tenant.namespace, Name: s.namespace}})
	tenant.awaitRights(s.namespace, false)
	o.catchUp()
}

func rbacKinds(s *fixture) {
	mgr, err := ctrl.NewManager(s.admin, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	expect.NoError(s, err)
	consumers, role := ctrlruntime.Store(mgr, blankConsumer()), &unstructured.Unstructured{}
	role.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("Role"))
	for _, acquire := range []finalizer.Option[consumer]{
		finalizer.NewHold(holdName, consumers, ctrlruntime.Store(mgr, &rbacv1.RoleBinding{}), secretsOf).Acquire(),
		finalizer.NewHold(holdName, consumers, ctrlruntime.Store(mgr, role), secretsOf).Acquire(),
	} {
		_, err := finalizer.New(finalizerName, consumers, acquire)
		expect.NoError(s, expect.That(strings.Contains(fmt.Sprint(err), "cannot be held"), "got %v", err))
	}
}

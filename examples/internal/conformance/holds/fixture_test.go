package holds

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

// A fixture is one test's namespace.
type fixture struct {
	*testing.T
	admin     *rest.Config
	client    client.WithWatch
	namespace string
}

func newFixture(t *testing.T, admin *rest.Config) *fixture {
	c, err := client.NewWithWatch(admin, client.Options{})
	expect.NoError(t, err)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "holds-"}}
	expect.NoError(t, c.Create(t.Context(), namespace))
	return &fixture{t, admin, c, namespace.Name}
}

// operator returns one that has not started. By the end of the test, it must
// never have found a Secret unheld.
func (s *fixture) operator() *operator {
	o := &operator{fixture: s, config: s.admin}
	s.Cleanup(func() {
		for name := range o.unheld.Range {
			s.Errorf("the Secret %s was needed and not held", name)
		}
	})
	return o
}

func (s *fixture) secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}}
}

func (s *fixture) consumer(name string, secrets ...string) consumer {
	c := blankConsumer()
	c.SetNamespace(s.namespace)
	c.SetName(name)
	expect.NoError(s, unstructured.SetNestedStringSlice(c.Object, secrets, "spec", "secrets"))
	return c
}

func (s *fixture) create(objects ...client.Object) {
	s.Helper()
	for _, obj := range objects {
		expect.NoError(s, s.client.Create(s.Context(), obj))
	}
}

func (s *fixture) delete(obj client.Object, opts ...client.DeleteOption) {
	s.Helper()
	expect.NoError(s, s.client.Delete(s.Context(), obj, opts...))
}

func (s *fixture) patch(obj client.Object, patch string) {
	s.Helper()
	expect.NoError(s, s.client.Patch(s.Context(), obj, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (s *fixture) get(obj client.Object) error {
	return s.client.Get(s.Context(), client.ObjectKeyFromObject(obj), obj)
}

func (s *fixture) awaitGone(objects ...client.Object) {
	s.Helper()
	for _, obj := range objects {
		expect.Eventually(s, func() error { return expect.That(apierrors.IsNotFound(s.get(obj)), "%s is still there", obj.GetName()) })
	}
}

func (s *fixture) awaitTerminating(obj client.Object) {
	s.Helper()
	expect.Eventually(s, func() error {
		return errors.Join(s.get(obj), expect.That(obj.GetDeletionTimestamp() != nil, "%s is not terminating", obj.GetName()))
	})
}

// awaitBare waits until a Secret lives on with nothing of the hold.
func (s *fixture) awaitBare(name string) {
	s.Helper()
	expect.Eventually(s, func() error {
		secret := s.secret(name)
		return errors.Join(s.get(secret), expect.That(len(secret.Finalizers)+len(secret.Annotations) == 0, "%s has %v and %v", name, secret.Finalizers, secret.Annotations))
	})
}

func (s *fixture) blocked(c consumer, words string) error {
	err := s.get(c)
	status := fmt.Sprint(c.Object["status"])
	return errors.Join(err, expect.That(strings.Contains(status, words), "%s has the status %s, want %q", c.GetName(), status, words))
}

func (s *fixture) awaitBlocked(c consumer, words string) {
	s.Helper()
	expect.Eventually(s, func() error { return s.blocked(c, words) })
}

func (o *operator) awaitAttached(c consumer) {
	o.Helper()
	expect.Eventually(o, func() error {
		got := o.attachedTo(c.GetName())
		return expect.That(slices.Equal(got, secretsOf(c)), "%s has %v attached", c.GetName(), got)
	})
}

// grant gives user the rights for a hold in this namespace alone, with these verbs on Secrets.
func (s *fixture) grant(user string, secretVerbs ...string) *rest.Config {
	meta := metav1.ObjectMeta{Namespace: s.namespace, Name: user}
	s.create(&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: secretVerbs},
		{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
		{APIGroups: []string{"holds.example.com"}, Resources: []string{"consumers", "consumers/status"}, Verbs: []string{"get", "list", "watch", "patch"}},
	}}, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: user}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	})
	s.awaitRights(user, true)
	cfg := rest.CopyConfig(s.admin)
	cfg.Impersonate.UserName = user
	return cfg
}

func (s *fixture) awaitRights(user string, want bool) {
	expect.Eventually(s, func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: s.namespace, Resource: "events", Verb: "create"},
		}}
		s.create(review)
		return expect.That(review.Status.Allowed == want, "the change of the Role has no effect yet")
	})
}

// await waits until check, which sees obj as it is then, returns true.
func (s *fixture) await(obj client.Object, what string, check func() bool) {
	s.Helper()
	expect.Eventually(s, func() error {
		obj.SetFinalizers(nil) // A reply is decoded over what is there.
		obj.SetAnnotations(nil)
		return errors.Join(s.get(obj), expect.That(check(), "%s is not %s: %v", obj.GetName(), what, obj))
	})
}

func (s *fixture) awaitHeld(secret *corev1.Secret) {
	s.Helper()
	s.await(secret, "held", func() bool { return slices.Contains(secret.Finalizers, holdName) })
}

func (s *fixture) awaitRecorded(user consumer, secret *corev1.Secret) {
	s.Helper()
	s.await(user, "holding "+secret.Name, func() bool { return strings.Contains(user.GetAnnotations()[holdName], string(secret.UID)) })
}

// awaitEvent waits for an Event about obj with the words.
func (s *fixture) awaitEvent(obj client.Object, words string) {
	s.Helper()
	expect.Eventually(s, func() error {
		var events corev1.EventList
		err := s.client.List(s.Context(), &events, client.InNamespace(obj.GetNamespace()))
		return errors.Join(err, expect.That(slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
			return e.InvolvedObject.Name == obj.GetName() && strings.Contains(e.Message, words)
		}), "no Event about %s says %q: %v", obj.GetName(), words, events.Items))
	})
}

// annotate sets one annotation, as the object's owner could.
func (s *fixture) annotate(obj client.Object, key, format string, args ...any) {
	s.Helper()
	s.patch(obj, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, fmt.Sprintf(format, args...)))
}

func keysIn(m *sync.Map) (keys []string) {
	for key := range m.Range {
		keys = append(keys, key.(string))
	}
	slices.Sort(keys)
	return keys
}

// wantCleaned checks which Secrets the cleanups have used since the last call, each as "user with name".
func (o *operator) wantCleaned(want ...string) {
	o.Helper()
	got := keysIn(&o.cleaned)
	for i := range got {
		got[i] = strings.Replace(got[i], o.namespace+"/", "", 1)
	}
	slices.Sort(got)
	slices.Sort(want)
	o.cleaned.Clear()
	expect.NoError(o, expect.That(slices.Equal(got, want), "cleaned %q, want %q", got, want))
}

// catchUp takes a Secret through a hold and a release, by when the operator has had
// its turn at all earlier events. Without that, "nothing happened" would show nothing.
func (o *operator) catchUp() {
	o.Helper()
	name := "probe-" + rand.String(5)
	user := o.consumer(name, name)
	user.SetLabels(map[string]string{"shard": o.shard})
	o.create(o.secret(name), user)
	o.awaitAttached(user)
	o.delete(user)
	o.awaitBare(name)
	o.cleaned.Delete(name + " with " + o.namespace + "/" + name)
}

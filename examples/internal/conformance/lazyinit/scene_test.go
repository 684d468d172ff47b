package lazyinit_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
)

func TestOnAControlPlane(t *testing.T) {
	cfg := controlplane.StartAPIServer(t).Config()
	ctrl.SetLogger(klog.Logger{})
	for name, test := range map[string]func(*scene){
		"each rotation of a watched Secret ends with a reconcile that sees it":        func(s *scene) { rotate(s, watchedSecrets) },
		"so does each of a Secret in the manager's cache":                             func(s *scene) { rotate(s, cachedSecrets) },
		"an object follows its references and takes its watches with it":              followReferences,
		"a client-go queue is woken too":                                              clientGoQueue,
		"10,000 objects on 100 connections":                                           manyObjects,
		"a watch reports Forbidden until it has its Role":                             watchByName,
		"an informer may start after its guard":                                       lateInformer,
		"watches catch up after a dropped connection, and let other requests through": reconnect,
		"a client's timeout does not slow its watch down":                             clientTimeout,
		"a replica that never leads closes its pool":                                  neverLead,
		"an object that leaves the scope is released":                                 leaveScope,
		"an Event about a failed call holds no token":                                 hideTokenInEvent,
	} {
		t.Run(name, func(t *testing.T) { test(newScene(t, cfg)) })
	}
}

// scene is a namespace of one test's own.
type scene struct {
	*testing.T
	namespace string
	admin     client.Client
	// limited may do nothing but what grant allows.
	limited *rest.Config
	core    *corev1client.CoreV1Client // of limited
	// These count the watches of a single object that were made through limited.
	opened, open atomic.Int32
}

func newScene(t *testing.T, cfg *rest.Config) *scene {
	s := &scene{T: t, limited: rest.CopyConfig(cfg)}
	s.limited.Impersonate.UserName = "controller"
	s.limited.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchCounter{s, next} })
	s.core = corev1client.NewForConfigOrDie(s.limited)

	admin, err := client.New(cfg, client.Options{})
	expect.NoError(s, err)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "lazyinit-"}}
	expect.NoError(s, admin.Create(t.Context(), namespace))
	s.namespace, s.admin = namespace.Name, client.NewNamespacedClient(admin, namespace.Name)
	return s
}

type watchCounter struct {
	*scene
	next http.RoundTripper
}

func (c watchCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(req)
	query := req.URL.Query()
	if err == nil && response.StatusCode == http.StatusOK && query.Has("watch") && strings.HasPrefix(query.Get("fieldSelector"), "metadata.name=") {
		c.opened.Add(1)
		c.open.Add(1)
		context.AfterFunc(req.Context(), func() { c.open.Add(-1) })
	}
	return response, err
}

func (s *scene) awaitOpenWatches(want int32) {
	s.Helper()
	expect.Eventually(s, func() error {
		return expect.That(s.open.Load() == want, "%d watches are open, want %d", s.open.Load(), want)
	})
}

// grant allows list and watch, in this namespace only.
func (s *scene) grant(resources ...string) {
	s.Helper()
	name := metav1.ObjectMeta{Name: resources[0]}
	expect.NoError(s, s.admin.Create(s.Context(), &rbacv1.Role{
		ObjectMeta: name,
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: resources, Verbs: []string{"list", "watch"}}},
	}))
	expect.NoError(s, s.admin.Create(s.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: name.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: s.limited.Impersonate.UserName}},
	}))
	expect.Eventually(s, func() error {
		return s.core.RESTClient().Get().Namespace(s.namespace).Resource(resources[0]).Do(s.Context()).Error()
	})
}

func (s *scene) createSecret(name, password string) *corev1.Secret {
	s.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"password": password}}
	expect.NoError(s, s.admin.Create(s.Context(), secret))
	return secret
}

func (s *scene) setPassword(secret *corev1.Secret, password string) {
	s.Helper()
	secret.Data = map[string][]byte{"password": []byte(password)}
	expect.NoError(s, s.admin.Update(s.Context(), secret))
}

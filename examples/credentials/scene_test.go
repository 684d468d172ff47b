package main

import (
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/safereconcile/safereconcile/examples/credentials/controller"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/keystonestub"
)

// scene is a namespace and an OpenStack of one test's own.
type scene struct {
	*testing.T
	namespace string
	admin     client.Client
	// limited may do nothing until grantRole.
	limited   *rest.Config
	openstack *keystonestub.Server
	volume    string
}

func newScene(t *testing.T, cfg *rest.Config) *scene {
	s := &scene{T: t, limited: rest.CopyConfig(cfg), openstack: keystonestub.Start("first-password")}
	t.Cleanup(s.openstack.Close)
	s.volume = s.openstack.AddVolume("sample")
	s.limited.Impersonate.UserName = "controller"

	admin, err := client.New(cfg, client.Options{})
	expect.NoError(s, err)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "credentials-"}}
	expect.NoError(s, admin.Create(t.Context(), namespace))
	s.namespace, s.admin = namespace.Name, client.NewNamespacedClient(admin, namespace.Name)
	return s
}

func (s *scene) eventually(what string, condition func() bool) {
	s.Helper()
	expect.Eventually(s, func() error { return expect.That(condition(), "never happened: %s", what) })
}

func (s *scene) create(file string, into client.Object) {
	s.Helper()
	manifest, err := os.ReadFile(file)
	expect.NoError(s, err)
	expect.NoError(s, yaml.UnmarshalStrict(manifest, into))
	expect.NoError(s, s.admin.Create(s.Context(), into))
}

func (s *scene) grantRole() {
	var role rbacv1.Role
	s.create("rbac.yaml", &role)
	expect.NoError(s, s.admin.Create(s.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: s.limited.Impersonate.UserName}},
	}))
	claims := kubernetes.NewForConfigOrDie(s.limited).CoreV1().PersistentVolumeClaims(s.namespace)
	s.eventually("the Role takes effect", func() bool {
		_, err := claims.List(s.Context(), metav1.ListOptions{})
		return err == nil
	})
}

func (s *scene) secret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: secretName}}
}

func (s *scene) editSecret(edit func(*corev1.Secret)) {
	s.Helper()
	secret := s.secret()
	err := s.admin.Get(s.Context(), client.ObjectKeyFromObject(secret), secret)
	edit(secret)
	if apierrors.IsNotFound(err) {
		expect.NoError(s, s.admin.Create(s.Context(), secret))
		return
	}
	expect.NoError(s, err)
	expect.NoError(s, s.admin.Update(s.Context(), secret))
}

func (s *scene) storePassword(password string) {
	s.Helper()
	s.editSecret(func(secret *corev1.Secret) { secret.Data = s.openstack.SecretData(password) })
}

func (s *scene) wantLogins(accepted, rejected int) {
	s.Helper()
	if got, want := s.openstack.Logins(), (keystonestub.Logins{Accepted: accepted, Rejected: rejected}); got != want {
		s.Fatalf("got logins %+v, want %+v", got, want)
	}
}

// awaitClaim returns the sample claim's status once it says text.
func (s *scene) awaitClaim(text string) (status string) {
	s.Helper()
	s.eventually("the claim says "+text, func() bool {
		s.touchClaim()
		var claim corev1.PersistentVolumeClaim
		expect.NoError(s, s.admin.Get(s.Context(), client.ObjectKey{Name: "sample"}, &claim))
		status = claim.Annotations[controller.StatusAnnotation]
		return strings.Contains(status, text)
	})
	return status
}

// touchClaim spares the test the controller's poll interval.
func (s *scene) touchClaim() {
	s.Helper()
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "sample"}}
	patch := client.MergeFrom(claim.DeepCopy())
	claim.Annotations = map[string]string{"touched": time.Now().String()}
	expect.NoError(s, s.admin.Patch(s.Context(), claim, patch))
}

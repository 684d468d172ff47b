package lazyinit_test

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

func guardPassword(s *scene, src lazyinit.Source) *lazyinit.Guard[string] {
	g := lazyinit.NewFrom(src, func(_ context.Context, creds lazyinit.Credentials) (string, error) { return creds.Text("password") })
	s.Cleanup(func() { expect.NoError(s, g.Close()) })
	return g
}

func watchByName(s *scene) {
	secret := s.createSecret("cloud", "first")
	g := guardPassword(s, secretsource.Watch(s.core.Secrets, s.namespace, "cloud"))
	if _, err := g.Get(s.Context()); !apierrors.IsForbidden(err) || errors.Is(err, lazyinit.ErrNotSynced) {
		s.Fatalf("without the Role: %v", err)
	}
	s.grant("secrets")
	awaitValue(s.T, g, "first", nil)
	terminate(s, g, secret)
}

func lateInformer(s *scene) {
	secret := s.createSecret("cloud", "first")
	s.grant("secrets")
	factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(s.limited), 0, informers.WithNamespace(s.namespace))
	s.Cleanup(factory.Shutdown)
	g := guardPassword(s, secretsource.FromInformer(factory.Core().V1().Secrets().Informer()).Secret(s.namespace, "cloud"))
	awaitValue(s.T, g, "", lazyinit.ErrNotSynced)

	factory.Start(s.Context().Done())
	factory.WaitForCacheSync(s.Context().Done())
	_, err := g.Get(s.Context())
	expect.NoError(s, err)
	terminate(s, g, secret)
}

// terminate shows that a Secret counts until it is gone. Its rotation while
// terminating proves that the guard has seen the deletion mark.
func terminate(s *scene, g *lazyinit.Guard[string], secret *corev1.Secret) {
	secret.Finalizers = []string{"example.com/hold"}
	expect.NoError(s, s.admin.Update(s.Context(), secret))
	expect.NoError(s, s.admin.Delete(s.Context(), secret))
	expect.NoError(s, s.admin.Get(s.Context(), client.ObjectKeyFromObject(secret), secret))
	s.setPassword(secret, "second")
	awaitValue(s.T, g, "second", nil)

	secret.Finalizers = nil
	expect.NoError(s, s.admin.Update(s.Context(), secret))
	awaitValue(s.T, g, "", lazyinit.ErrNoCredentials)
}

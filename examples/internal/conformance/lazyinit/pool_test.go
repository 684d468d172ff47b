package lazyinit_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/ctrlsource"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// bucket stands for a provider's kind, and its annotations for its spec. No other
// controller writes to this kind, so only an edit or a wake reconciles it.
type bucket = corev1.PodTemplate

type connection struct{ namespace, secret, ca, endpoint string }

func newBucket(name string, spec map[string]string) *bucket {
	b := &bucket{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: spec}}
	b.Template.Spec.Containers = []corev1.Container{{Name: "unused", Image: "unused"}}
	return b
}

// provider's client is a string that says what it was built from.
type provider struct {
	*scene
	clouds          *lazyinit.Pool[connection, string]
	logins, logouts atomic.Int32
	// saw gets the client of each reconcile, or the reason for none and the error.
	saw chan string
}

type secretFunc = func(namespace, name string) lazyinit.Source

func watchedSecrets(s *scene, _ ctrl.Manager) secretFunc {
	return func(namespace, name string) lazyinit.Source {
		return secretsource.Watch(s.core.Secrets, namespace, name)
	}
}

func cachedSecrets(s *scene, mgr ctrl.Manager) secretFunc {
	informer, err := mgr.GetCache().GetInformer(s.Context(), &corev1.Secret{})
	expect.NoError(s, err)
	return secretsource.FromInformer(informer).Secret
}

func newProvider(s *scene, secret secretFunc) *provider {
	p := &provider{scene: s, saw: make(chan string, 10_000)}
	p.clouds = lazyinit.NewPool(func(c connection) lazyinit.Source {
		return lazyinit.Join(map[string]lazyinit.Source{
			"auth":     secret(c.namespace, c.secret),
			"ca":       secretsource.WatchConfigMap(s.core.ConfigMaps, c.namespace, c.ca).Optional(),
			"endpoint": lazyinit.FromValue(c.endpoint),
		})
	}, p.login)
	return p
}

func startProvider(s *scene, secrets func(*scene, ctrl.Manager) secretFunc) *provider {
	s.grant("podtemplates", "secrets")
	mgr, err := ctrl.NewManager(s.limited, s.managerOptions())
	expect.NoError(s, err)
	p := newProvider(s, secrets(s, mgr))
	expect.NoError(s, ctrl.NewControllerManagedBy(mgr).For(&bucket{}).
		WatchesRawSource(ctrlsource.For(mgr, &bucket{}, p.clouds)).
		Complete(reconcile.AsReconciler(mgr.GetClient(), p)))

	stopped := make(chan error)
	go func() { stopped <- mgr.Start(s.Context()) }()
	s.Cleanup(func() {
		expect.NoError(s, <-stopped)
		if _, err := p.clouds.Get(context.Background(), newBucket("late", nil), connection{}); !errors.Is(err, lazyinit.ErrClosed) {
			s.Errorf("after the manager has stopped, the pool says %v", err)
		}
	})
	return p
}

func (p *provider) login(ctx context.Context, _ connection, creds lazyinit.Credentials) (string, error) {
	p.logins.Add(1)
	session, err := creds.Text("auth/password")
	for _, key := range []string{"ca/ca.crt", "endpoint"} {
		if value, err := creds.Text(key); err == nil {
			session += " " + value
		}
	}
	return session, errors.Join(err, lazyinit.OnCloseContext(ctx, func(ctx context.Context) error {
		p.logouts.Add(1)
		return ctx.Err()
	}))
}

// Reconcile never requeues.
func (p *provider) Reconcile(ctx context.Context, b *bucket) (ctrl.Result, error) {
	spec := b.Annotations
	session, err := p.clouds.Get(ctx, b, connection{b.Namespace, spec["secret"], spec["ca"], spec["endpoint"]})
	if err != nil {
		session = lazyinit.ConditionReason(err) + " " + strings.ReplaceAll(err.Error(), p.namespace, "ns")
	}
	p.saw <- session
	return ctrl.Result{}, nil
}

func (p *provider) next() string {
	p.Helper()
	select {
	case saw := <-p.saw:
		return saw
	case <-time.After(2 * time.Minute):
		p.Fatal("no reconcile came")
		return ""
	}
}

func (p *provider) await(prefix string) {
	p.Helper()
	for saw := p.next(); !strings.HasPrefix(saw, prefix); saw = p.next() {
		p.Logf("waiting for %q, saw %q", prefix, saw)
	}
}

func rotate(s *scene, secrets func(*scene, ctrl.Manager) secretFunc) {
	const rotations = 1000
	secret := s.createSecret("cloud", "0")
	expect.NoError(s, s.admin.Create(s.Context(), newBucket("photos", map[string]string{"secret": "cloud"})))
	p := startProvider(s, secrets)
	p.await("0")
	for n := 1; n <= rotations; n++ {
		want := strconv.Itoa(n)
		s.setPassword(secret, want)
		if n == 1 {
			p.await(want) // A reconcile from the start may still be under way.
		} else if saw := p.next(); saw != want {
			s.Fatalf("the reconcile after rotation %d saw %q", n, saw)
		}
	}
	if logins := p.logins.Load(); logins != rotations+1 {
		s.Errorf("got %d logins", logins)
	}

	s.Log("rotations that wait for no reconcile")
	for n := range 100 {
		s.setPassword(secret, "burst-"+strconv.Itoa(n))
	}
	p.await("burst-99")
}

func followReferences(s *scene) {
	p := startProvider(s, watchedSecrets)
	b := newBucket("photos", map[string]string{"secret": "first", "endpoint": "east"})
	edit := func(field, value string) {
		b.Annotations[field] = value
		expect.NoError(s, s.admin.Update(s.Context(), b))
	}
	expect.NoError(s, s.admin.Create(s.Context(), b))
	p.await("CredentialsMissing lazyinit: auth: Secret ns/first")
	s.createSecret("first", "red")
	p.await("red east")

	edit("ca", "trust")
	p.await("CredentialsForbidden lazyinit: ca: ConfigMap ns/trust")
	s.grant("configmaps")
	p.await("red east")
	expect.NoError(s, s.admin.Create(s.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "trust"}, Data: map[string]string{"ca.crt": "root"}}))
	p.await("red root east")

	second := s.createSecret("second", "blue")
	edit("secret", "second")
	p.await("blue root east")
	edit("endpoint", "west")
	p.await("blue root west")
	s.awaitOpenWatches(2)
	expect.NoError(s, s.admin.Delete(s.Context(), second))
	p.await("CredentialsMissing")
	edit("secret", "Not_A_Name")
	p.await("InvalidConfiguration")
	s.awaitOpenWatches(0)
	edit("secret", "first")
	p.await("red root west")

	expect.NoError(s, s.admin.Delete(s.Context(), b))
	s.awaitOpenWatches(0)
	expect.Eventually(s, func() error {
		return expect.That(p.logins.Load() == 6 && p.logouts.Load() == 6, "%d logins, %d logouts", p.logins.Load(), p.logouts.Load())
	})
}

func manyObjects(s *scene) {
	const objects, secrets, endpoints = 10_000, 50, 2
	s.grant("secrets", "configmaps")
	for n := range secrets {
		s.createSecret(strconv.Itoa(n), "red")
	}
	p := newProvider(s, watchedSecrets(s, nil))
	defer func() { expect.NoError(s, p.clouds.Close()) }()
	for n := range objects {
		c := connection{s.namespace, strconv.Itoa(n % secrets), "trust", strconv.Itoa(n / secrets % endpoints)}
		_, err := p.clouds.Get(s.Context(), newBucket(strconv.Itoa(n), nil), c)
		expect.NoError(s, err)
	}
	if logins, watches := p.logins.Load(), s.opened.Load(); logins != secrets*endpoints || watches != secrets+1 {
		s.Errorf("got %d logins, and %d watches for %d Secrets and a ConfigMap", logins, watches, secrets)
	}
	for n := range objects {
		p.clouds.Release(&bucket{}, client.ObjectKey{Name: strconv.Itoa(n)})
	}
	s.awaitOpenWatches(0)
}

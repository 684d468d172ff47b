package lazyinit_test

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

// unsteadyClient is a clientset whose connections a test can drop.
type unsteadyClient struct {
	*corev1client.CoreV1Client
	flowcontrol.RateLimiter
	dialer *connrotation.Dialer
	next   http.RoundTripper

	lists atomic.Int32
	// expired holds the field selectors whose next watch is refused as too old.
	expired sync.Map
	// These count the requests that are in the rate limiter, now and at most.
	mu                  sync.Mutex
	waiting, maxWaiting int
}

func newUnsteadyClient(s *scene, timeout time.Duration) *unsteadyClient {
	c := &unsteadyClient{
		RateLimiter: flowcontrol.NewTokenBucketRateLimiter(50, 1),
		dialer:      connrotation.NewDialer((&net.Dialer{}).DialContext),
	}
	cfg := rest.CopyConfig(s.limited)
	cfg.Dial, cfg.RateLimiter, cfg.Timeout = c.dialer.DialContext, c, timeout
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		c.next = next
		return c
	})
	c.CoreV1Client = corev1client.NewForConfigOrDie(cfg)
	return c
}

func (c *unsteadyClient) Wait(ctx context.Context) error {
	count := func(change int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.waiting += change
		c.maxWaiting = max(c.maxWaiting, c.waiting)
	}
	count(1)
	defer count(-1)
	return c.RateLimiter.Wait(ctx)
}

func (c *unsteadyClient) RoundTrip(req *http.Request) (*http.Response, error) {
	if query := req.URL.Query(); !query.Has("watch") {
		c.lists.Add(1)
	} else if _, expired := c.expired.LoadAndDelete(query.Get("fieldSelector")); expired {
		return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody, Request: req}, nil
	}
	return c.next.RoundTrip(req)
}

func reconnect(s *scene) {
	const count = 100
	s.grant("secrets")
	c := newUnsteadyClient(s, 0)
	pool := lazyinit.NewPool(func(name string) lazyinit.Source { return secretsource.Watch(c.Secrets, s.namespace, name) },
		func(_ context.Context, _ string, creds lazyinit.Credentials) (string, error) {
			return creds.Text("password")
		})
	defer func() { expect.NoError(s, pool.Close()) }()
	var secrets []*corev1.Secret
	for n := range count {
		secrets = append(secrets, s.createSecret(strconv.Itoa(n), "unused"))
	}
	rotateAndAwait := func(password string) {
		for _, secret := range secrets {
			s.setPassword(secret, password)
		}
		for _, secret := range secrets {
			expect.Eventually(s, func() error {
				got, err := pool.Get(s.Context(), &metav1.ObjectMeta{Name: secret.Name}, secret.Name)
				return expect.That(got == password, "Secret %s gives %q, %v", secret.Name, got, err)
			})
		}
	}
	rotateAndAwait("first")
	rotateAndAwait("second")

	s.Log("the connection drops")
	c.lists.Store(0)
	c.dialer.CloseAll()
	rotateAndAwait("third")
	// A watch that was dropped right after it opened may list again.
	if lists := c.lists.Swap(0); lists > count/4 {
		s.Errorf("got %d lists, want the watches to resume", lists)
	}

	s.Log("the server has forgotten where the watches were, as after a restart")
	for _, secret := range secrets {
		c.expired.Store("metadata.name="+secret.Name, true)
	}
	c.dialer.CloseAll()
	rotateAndAwait("fourth")
	c.mu.Lock()
	defer c.mu.Unlock()
	if lists := c.lists.Load(); lists < count || lists > count*5/4 || c.maxWaiting > 8 {
		s.Errorf("got %d lists, and up to %d of them ahead of another request", lists, c.maxWaiting)
	}
}

// A backoff that grew with each end of a watch would need over three minutes for these.
func clientTimeout(s *scene) {
	const watches = 15
	s.grant("secrets")
	secret := s.createSecret("cloud", "first")
	c := newUnsteadyClient(s, time.Second)
	g := guardPassword(s, secretsource.Watch(c.Secrets, s.namespace, "cloud"))
	awaitValue(s.T, g, "first", nil)
	expect.Eventually(s, func() error { return expect.That(s.opened.Load() >= watches, "%d watches", s.opened.Load()) })
	s.setPassword(secret, "second")
	awaitValue(s.T, g, "second", nil)
	if lists := c.lists.Load(); lists > watches/2 {
		s.Errorf("got %d lists for %d watches", lists, watches)
	}
}

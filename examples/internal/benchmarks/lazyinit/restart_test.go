package lazyinit_test

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/secretsource"
)

var watchedSecrets = flag.Int("secrets", 2000, "how many Secrets BenchmarkRestart watches")

// switchedLimiter limits nothing until it is switched on, so that filling the pool is quick.
type switchedLimiter struct {
	flowcontrol.RateLimiter
	on atomic.Bool
}

func (l *switchedLimiter) Wait(ctx context.Context) error {
	if !l.on.Load() {
		return nil
	}
	return l.RateLimiter.Wait(ctx)
}

// requestCounter counts the lists and watches of single Secrets, by their outcome.
type requestCounter struct {
	next   http.RoundTripper
	mu     sync.Mutex
	counts map[string]int
}

func (c *requestCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(req)
	if query := req.URL.Query(); err == nil && query.Has("fieldSelector") {
		name := "lists"
		if query.Has("watch") {
			name = "watches"
		}
		if response.StatusCode != http.StatusOK {
			name += "-" + strconv.Itoa(response.StatusCode)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.counts[name]++
	}
	return response, err
}

// take returns the counts since the last call.
func (c *requestCounter) take() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	c.counts = map[string]int{}
	return counts
}

// BenchmarkRestart cuts a pool off from the API server, rotates every Secret, and
// restarts the server. It reports how long after the server was ready all clients
// were current, beside the time that one list for each Secret takes at the same rate.
// The rotations come first, so that writing them is not a part of that time.
func BenchmarkRestart(b *testing.B) {
	klog.SetLogger(klog.Logger{})
	defer klog.ClearLogger()
	for _, qps := range []float32{0, 20, 5} {
		b.Run(fmt.Sprintf("QPS=%v", qps), func(b *testing.B) {
			for b.Loop() {
				restart(b, qps)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func forEachSecret(b *testing.B, workers int, do func(name string) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for n := range *watchedSecrets {
		group.Go(func() error { return do(strconv.Itoa(n)) })
	}
	expect.NoError(b, group.Wait())
}

func restart(b *testing.B, qps float32) {
	cluster := controlplane.StartAPIServer(b)
	admin := corev1client.NewForConfigOrDie(cluster.Config()).Secrets("default")
	secret := func(name, token string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"token": token}}
	}
	forEachSecret(b, 8, func(name string) error {
		_, err := admin.Create(ctx, secret(name, "old"), metav1.CreateOptions{})
		return err
	})

	var cutOff atomic.Bool
	dialer := connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if cutOff.Load() {
			return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	requests := &requestCounter{counts: map[string]int{}}
	limiter := &switchedLimiter{RateLimiter: flowcontrol.NewTokenBucketRateLimiter(qps, 2*int(qps))}
	cfg := cluster.Config()
	cfg.RateLimiter, cfg.Dial = limiter, dialer.DialContext
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		requests.next = next
		return requests
	})
	core := corev1client.NewForConfigOrDie(cfg)
	pool := lazyinit.NewPool(func(name string) lazyinit.Source { return secretsource.Watch(core.Secrets, "default", name) },
		func(_ context.Context, _ string, creds lazyinit.Credentials) (string, error) {
			return creds.Text("token")
		})
	defer func() { expect.NoError(b, pool.Close()) }()
	awaitToken := func(want string) {
		forEachSecret(b, 8, func(name string) error {
			return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 20*time.Minute, true, func(context.Context) (bool, error) {
				token, _ := pool.Get(ctx, &metav1.ObjectMeta{Name: name}, name)
				return token == want, nil
			})
		})
	}
	awaitToken("old")
	limiter.on.Store(qps > 0)
	cutOff.Store(true)
	dialer.CloseAll()
	forEachSecret(b, 8, func(name string) error {
		_, err := admin.Update(ctx, secret(name, "new"), metav1.UpdateOptions{})
		return err
	})
	requests.take()

	// The pool must meet the new server while that is starting, and never the old one.
	time.AfterFunc(100*time.Millisecond, func() { cutOff.Store(false) })
	cluster.RestartAPIServer(b)
	ready := time.Now()
	others, stopOthers := context.WithCancel(ctx)
	slowest := make(chan time.Duration)
	go func() {
		var longest time.Duration
		wait.UntilWithContext(others, func(ctx context.Context) {
			start := time.Now()
			if _, err := core.Namespaces().Get(ctx, "default", metav1.GetOptions{}); err != nil && ctx.Err() == nil {
				b.Errorf("another request failed: %v", err)
			}
			longest = max(longest, time.Since(start))
		}, 5*time.Second)
		slowest <- longest
	}()
	awaitToken("new")
	b.ReportMetric(time.Since(ready).Seconds(), "s-to-current")
	for name, count := range requests.take() {
		b.ReportMetric(float64(count), name)
	}
	stopOthers()
	b.ReportMetric((<-slowest).Seconds(), "s-slowest-other-request")

	if qps > 0 {
		b.ReportMetric(float64(*watchedSecrets)/float64(qps), "s-for-one-list-each")
		return
	}
	start := time.Now()
	forEachSecret(b, 1, func(name string) error {
		_, err := admin.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		return err
	})
	b.ReportMetric(time.Since(start).Seconds(), "s-for-one-list-each")
}

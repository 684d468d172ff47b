package lazyinit_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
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

// listCounter counts the lists of one Secret that the server answered.
type listCounter struct {
	next  http.RoundTripper
	lists *atomic.Int32
}

func (c listCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(req)
	if query := req.URL.Query(); err == nil && query.Has("fieldSelector") && !query.Has("watch") {
		c.lists.Add(1)
	}
	return response, err
}

// BenchmarkRestart restarts the API server under a pool, and then rotates every
// Secret. It reports how long after the server was ready all clients were current,
// beside the time that one list for each Secret takes at the same rate.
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

	var lists atomic.Int32
	limiter := &switchedLimiter{RateLimiter: flowcontrol.NewTokenBucketRateLimiter(qps, 2*int(qps))}
	cfg := cluster.Config()
	cfg.RateLimiter = limiter
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return listCounter{next, &lists} })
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
	// The server forgets where the watches were only if it has moved on since.
	_, err := admin.Create(ctx, secret("unwatched", "old"), metav1.CreateOptions{})
	expect.NoError(b, err)
	limiter.on.Store(qps > 0)
	lists.Store(0)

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
	forEachSecret(b, 8, func(name string) error {
		_, err := admin.Update(ctx, secret(name, "new"), metav1.UpdateOptions{})
		return err
	})
	b.ReportMetric(time.Since(ready).Seconds(), "s-to-rotate")
	awaitToken("new")
	b.ReportMetric(time.Since(ready).Seconds(), "s-to-current")
	b.ReportMetric(float64(lists.Load()), "lists")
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

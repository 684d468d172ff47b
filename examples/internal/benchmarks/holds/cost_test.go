package holds_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/benchmarks/bytecount"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	v1 "github.com/safereconcile/safereconcile/examples/provider/api/v1"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

const workers = 4

type bucket = *v1.Bucket

func secretsOf(b bucket) []types.NamespacedName {
	return []types.NamespacedName{{Namespace: b.Namespace, Name: b.Spec.SecretRef.Name}}
}

// BenchmarkCost counts a controller's requests while Buckets are created, touched
// and deleted, with a hold on their Secrets and without.
func BenchmarkCost(b *testing.B) {
	ctrl.SetLogger(logr.Discard())
	cluster := controlplane.Start(b, os.DirFS("../../../provider/config/crd"))
	for _, shape := range []shape{{2000, 1, false}, {2000, 1, true}, {500, 500, true}} {
		b.Run(fmt.Sprintf("users=%d,secrets=%d,hold=%t", shape.users, shape.secrets, shape.hold), func(b *testing.B) {
			for b.Loop() {
				shape.measure(b, cluster.Config())
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkGrowth compares the bytes that are listed when 300 and 3,000 Buckets go, each with its own Secret.
func BenchmarkGrowth(b *testing.B) {
	ctrl.SetLogger(logr.Discard())
	cluster := controlplane.Start(b, os.DirFS("../../../provider/config/crd"))
	var listed [2]int64
	for i, users := range []int{300, 3000} {
		b.Run(fmt.Sprint("users=", users), func(b *testing.B) {
			for b.Loop() {
				listed[i] = shape{users, users, true}.measure(b, cluster.Config())
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(listed[i])/1e6, "MB-listed")
			b.ReportMetric(float64(listed[i])/float64(listed[0]), "x-listed")
		})
	}
}

type shape struct {
	users, secrets int
	hold           bool
}

// measure returns the bytes that were listed during the deletion.
func (s shape) measure(b *testing.B, cfg *rest.Config) int64 {
	scheme := runtime.NewScheme()
	expect.NoError(b, errors.Join(corev1.AddToScheme(scheme), v1.AddToScheme(scheme)))
	admin, err := client.New(cfg, client.Options{Scheme: scheme})
	expect.NoError(b, err)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "run-"}}
	expect.NoError(b, admin.Create(b.Context(), namespace))
	named := func(prefix string, i int) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace.Name, Name: fmt.Sprint(prefix, i)}
	}
	forEach(b, s.secrets, func(i int) error { return admin.Create(b.Context(), &corev1.Secret{ObjectMeta: named("secret", i)}) })

	var requests, provisioned tally
	mgr := s.start(b, cfg, scheme, &requests, &provisioned)
	phase := func(name string, do func(), done func() bool) {
		requests.take()
		began := time.Now()
		do()
		expect.Eventually(b, func() error { return expect.That(done(), "%s has not finished", name) })
		counts := requests.take()
		fmt.Printf("  %-8s %5.1fs", name, time.Since(began).Seconds())
		for _, request := range slices.Sorted(maps.Keys(counts)) {
			fmt.Printf(", %d %s", counts[request], request)
		}
		fmt.Println()
		provisioned.take()
	}
	allProvisioned := func() bool { return provisioned.size() == s.users }

	fmt.Println(b.Name())
	phase("create", func() {
		forEach(b, s.users, func(i int) error {
			user := &v1.Bucket{ObjectMeta: named("bucket", i), Spec: v1.BucketSpec{Endpoint: "https://127.0.0.1", CARef: v1.Reference{Name: "ca"}}}
			user.Spec.SecretRef.Name = named("secret", i%s.secrets).Name
			return admin.Create(b.Context(), user)
		})
	}, allProvisioned)
	phase("at rest", func() {
		touch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"touched":"yes"}}}`))
		forEach(b, s.users, func(i int) error {
			return admin.Patch(b.Context(), &v1.Bucket{ObjectMeta: named("bucket", i)}, touch)
		})
	}, allProvisioned)
	requests.listed.Store(0)
	phase("delete", func() {
		forEach(b, s.users, func(i int) error {
			return admin.Delete(b.Context(), &v1.Bucket{ObjectMeta: named("bucket", i)})
		})
	}, func() bool {
		buckets, secrets := &v1.BucketList{}, &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}}
		expect.NoError(b, errors.Join(mgr.GetCache().List(b.Context(), buckets), mgr.GetCache().List(b.Context(), secrets)))
		return len(buckets.Items) == 0 && !slices.ContainsFunc(secrets.Items, func(s metav1.PartialObjectMetadata) bool { return len(s.Finalizers) > 0 })
	})
	return requests.listed.Load()
}

// start runs a controller that sends no request of its own, until the end of the benchmark.
func (s shape) start(b *testing.B, cfg *rest.Config, scheme *runtime.Scheme, requests, provisioned *tally) ctrl.Manager {
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, requests} })
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: workers},
	})
	expect.NoError(b, err)
	buckets := ctrlruntime.Store(mgr, &v1.Bucket{})
	opts := []finalizer.Option[bucket]{finalizer.Step("nothing", func(context.Context, bucket) error { return nil })}
	if s.hold {
		opts = append(opts, finalizer.NewHold("example.com/used", buckets, ctrlruntime.Store(mgr, &corev1.Secret{}), secretsOf).Acquire())
	}
	fin, err := finalizer.New("example.com/cleanup", buckets, opts...)
	expect.NoError(b, err)
	expect.NoError(b, ctrlruntime.Complete(ctrl.NewControllerManagedBy(mgr).For(&v1.Bucket{}), fin,
		func(_ context.Context, user bucket) (ctrl.Result, error) {
			provisioned.add(user.Name)
			return ctrl.Result{}, nil
		}))
	var running errgroup.Group
	running.Go(func() error { return mgr.Start(b.Context()) })
	b.Cleanup(func() { expect.NoError(b, running.Wait()) })
	return mgr
}

func forEach(b *testing.B, count int, do func(int) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	expect.NoError(b, group.Wait())
}

// counter counts requests for Buckets and Secrets, but for watches and a list's later pages.
type counter struct {
	next     http.RoundTripper
	requests *tally
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	for _, resource := range []string{"buckets", "secrets"} {
		switch query := r.URL.Query(); {
		case query.Has("watch") || query.Has("continue"):
		case strings.HasSuffix(r.URL.Path, "/"+resource):
			c.requests.add("LIST " + resource)
		case strings.Contains(r.URL.Path, "/"+resource+"/"):
			c.requests.add(r.Method + " " + resource)
		}
	}
	reply, err := c.next.RoundTrip(r)
	if err == nil && strings.HasSuffix(r.URL.Path, "/buckets") && !r.URL.Query().Has("watch") {
		reply.Body = bytecount.Body(reply.Body, &c.requests.listed)
	}
	return reply, err
}

type tally struct {
	mu     sync.Mutex
	counts map[string]int
	listed atomic.Int64 // Bytes, after decompression.
}

func (t *tally) add(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[key]++
}

func (t *tally) size() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.counts)
}

func (t *tally) take() (counts map[string]int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts, t.counts = t.counts, nil
	return counts
}

package finalizer_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/examples/ipam/crds"
)

const (
	workers = 4
	fanOut  = 10
)

// BenchmarkDrain deletes a tree with one request, parents first, and times how
// long it takes to go. Each round runs both contenders at both sizes.
func BenchmarkDrain(b *testing.B) {
	ctrl.SetLogger(logr.Discard())
	server, err := embedded.Start(b.Context())
	expect.NoError(b, err)
	b.Cleanup(func() { expect.NoError(b, server.Close()) })
	expect.NoError(b, crd.Install(b.Context(), server.Config(), crds.FS))

	var overTextbook, growth float64
	runs := 0
	for b.Loop() {
		took := map[string]time.Duration{}
		for _, size := range []int{200, 2000} {
			for who, setUp := range map[string]contender{"textbook": textbook, "library": library} {
				runs++
				r := drain(b, server.Config(), fmt.Sprint("run-", runs), size, setUp)
				took[fmt.Sprint(who, size)] = r.took
				fmt.Printf("%-8s %4d: drained in %5.2fs; per object: add %s, at rest %s, delete %s; %d releases, %d parents went before a child\n",
					who, size, r.took.Seconds(), r.add.per(size), r.rest.per(size), r.delete.per(size), r.releases, r.early)
			}
		}
		overTextbook += took["library2000"].Seconds() / took["textbook2000"].Seconds()
		growth += took["library2000"].Seconds() / took["library200"].Seconds()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(overTextbook/float64(b.N), "x-textbook")
	b.ReportMetric(growth/float64(b.N), "x-200")
}

type outcome struct {
	took              time.Duration
	add, rest, delete requests
	releases          int64
	early             int
}

type requests struct{ reads, writes int64 }

func (r requests) per(objects int) string {
	return fmt.Sprintf("%.2fr/%.2fw", float64(r.reads)/float64(objects), float64(r.writes)/float64(objects))
}

// counter counts a controller's requests for Subnets, but for its watch.
type counter struct {
	next          http.RoundTripper
	reads, writes *atomic.Int64
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	switch {
	case !strings.Contains(r.URL.Path, "/subnets") || r.URL.Query().Has("watch"):
	case r.Method == http.MethodGet:
		c.reads.Add(1)
	default:
		c.writes.Add(1)
	}
	return c.next.RoundTrip(r)
}

func drain(b *testing.B, cfg *rest.Config, namespace string, size int, setUp contender) (o outcome) {
	scheme := runtime.NewScheme()
	expect.NoError(b, ipam.AddToScheme(scheme))
	user, err := client.New(cfg, client.Options{Scheme: scheme})
	expect.NoError(b, err)

	var reads, writes atomic.Int64
	counted := func() requests { return requests{reads.Swap(0), writes.Swap(0)} }
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &reads, &writes} })
	mgr, err := ctrl.NewManager(cfg, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}}})
	expect.NoError(b, err)

	var p progress
	releases := &ledger{client: mgr.GetClient()}
	expect.NoError(b, setUp(mgr, ctrl.NewControllerManagedBy(mgr).For(&ipam.Subnet{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, SkipNameValidation: new(true)}), p.ready, releases))
	informer, err := mgr.GetCache().GetInformer(b.Context(), &ipam.Subnet{})
	expect.NoError(b, err)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) { p.deleted(obj.(*ipam.Subnet)) }})
	expect.NoError(b, err)

	ctx, stop := context.WithCancel(b.Context())
	var running errgroup.Group
	running.Go(func() error { return mgr.Start(ctx) })
	defer func() { stop(); expect.NoError(b, running.Wait()) }()

	subnets := plant(b, user, namespace, size)
	p.await(b, size, 0)
	o.add = counted()

	// An edit of every object makes the controller look at each again.
	p.reset()
	forEach(b, subnets, func(s *ipam.Subnet) error {
		return user.Patch(ctx, s, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"touched":"yes"}}}`)))
	})
	p.await(b, size, 0)
	o.rest = counted()

	began := time.Now()
	expect.NoError(b, user.DeleteAllOf(ctx, &ipam.Subnet{}, client.InNamespace(namespace)))
	p.await(b, size, size)
	o.took, o.delete, o.releases, o.early = time.Since(began), counted(), releases.count.Load(), len(p.early)
	return o
}

// plant creates a tree in which each parent has ten children and sorts before them.
func plant(b *testing.B, c client.Client, namespace string, size int) []*ipam.Subnet {
	subnets := make([]*ipam.Subnet, size)
	for i := range subnets {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("s%04d", i)}
		subnets[i] = &ipam.Subnet{ObjectMeta: meta, Spec: ipam.SubnetSpec{NetworkName: "lab", Capacity: 4}}
		if i > 0 {
			subnets[i].Spec.ParentSubnetName = subnets[(i-1)/fanOut].Name
		}
		if i*fanOut < size {
			expect.NoError(b, c.Create(b.Context(), &ipam.Network{ObjectMeta: meta}))
		}
	}
	forEach(b, subnets, func(s *ipam.Subnet) error { return c.Create(b.Context(), s) })
	return subnets
}

func forEach(b *testing.B, subnets []*ipam.Subnet, do func(*ipam.Subnet) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for _, s := range subnets {
		group.Go(func() error { return do(s) })
	}
	expect.NoError(b, group.Wait())
}

// progress follows a run from inside the controller's process, with no requests.
type progress struct {
	mu                sync.Mutex
	seen, gone, early map[string]bool
}

func (p *progress) mark(set *map[string]bool, name string) {
	if *set == nil {
		*set = map[string]bool{}
	}
	(*set)[name] = true
}

func (p *progress) ready(s *ipam.Subnet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mark(&p.seen, s.Name)
}

func (p *progress) deleted(s *ipam.Subnet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mark(&p.gone, s.Name)
	if p.gone[s.Spec.ParentSubnetName] {
		p.mark(&p.early, s.Spec.ParentSubnetName)
	}
}

func (p *progress) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = nil
}

func (p *progress) await(b *testing.B, ready, gone int) {
	expect.Eventually(b, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		return expect.That(len(p.seen) == ready && len(p.gone) == gone, "%d are ready and %d gone", len(p.seen), len(p.gone))
	})
}

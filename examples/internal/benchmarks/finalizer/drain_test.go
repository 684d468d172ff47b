package finalizer_test

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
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
	touched = 100
)

var (
	small = flag.Int("small", 200, "the number of objects in the smaller run")
	large = flag.Int("large", 2000, "the number of objects in the larger run")
)

func startServer(b *testing.B) *embedded.Server {
	ctrl.SetLogger(logr.Discard())
	server, err := embedded.Start(b.Context())
	expect.NoError(b, err)
	b.Cleanup(func() { expect.NoError(b, server.Close()) })
	expect.NoError(b, crd.Install(b.Context(), server.Config(), crds.FS))
	return server
}

// A shape is what is created, and how it is deleted.
type shape struct {
	size, fanOut int
	rootOnly     bool // The root owns the rest, which the controller has to delete.
}

// BenchmarkDrain deletes a tree with one request, parents first, and times how
// long it takes to go, beside the textbook finalizer.
func BenchmarkDrain(b *testing.B) {
	server := startServer(b)
	var took, cpu float64
	for b.Loop() {
		tree := shape{size: *large, fanOut: fanOut}
		peer := drain(b, server.Config(), "textbook", tree, textbook)
		ours := drain(b, server.Config(), "library", tree, library)
		took, cpu = took+ours.took.Seconds()/peer.took.Seconds(), cpu+ours.cpu.Seconds()/peer.cpu.Seconds()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took/float64(b.N), "x-time")
	b.ReportMetric(cpu/float64(b.N), "x-cpu")
}

// BenchmarkGrowth compares the time and the bytes listed at two sizes.
func BenchmarkGrowth(b *testing.B) {
	server := startServer(b)
	for name, shapeOf := range map[string]func(size int) shape{
		"tree":       func(size int) shape { return shape{size: size, fanOut: fanOut} },
		"one parent": func(size int) shape { return shape{size: size, fanOut: size, rootOnly: true} },
	} {
		b.Run(name, func(b *testing.B) {
			var took, cpu, listed float64
			for b.Loop() {
				few := drain(b, server.Config(), "library", shapeOf(*small), library)
				many := drain(b, server.Config(), "library", shapeOf(*large), library)
				took += many.took.Seconds() / few.took.Seconds()
				cpu += many.cpu.Seconds() / few.cpu.Seconds()
				listed += float64(many.delete.listed) / float64(few.delete.listed)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took/float64(b.N), "x-time")
			b.ReportMetric(cpu/float64(b.N), "x-cpu")
			b.ReportMetric(listed/float64(b.N), "x-listed")
		})
	}
}

type outcome struct {
	took, cpu         time.Duration
	add, rest, delete requests
	releases          int64
	early             int
}

// cpuTime is that of the controller, the API server and etcd together. Other
// work on the machine disturbs it far less than it does the clock.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	expect.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func newScheme(b *testing.B) *runtime.Scheme {
	scheme := runtime.NewScheme()
	expect.NoError(b, ipam.AddToScheme(scheme))
	return scheme
}

func drain(b *testing.B, cfg *rest.Config, who string, tree shape, setUp contender) (o outcome) {
	namespace, size := rand.String(10), tree.size
	scheme := newScheme(b)
	user, err := client.New(cfg, client.Options{Scheme: scheme})
	expect.NoError(b, err)

	counted := count(cfg)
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

	subnets := plant(b, user, namespace, tree)
	p.await(b, &p.seen, size)
	o.add = counted()

	// An edit of some objects makes the controller look at them again.
	forEach(b, subnets[:touched], func(s *ipam.Subnet) error {
		return user.Patch(ctx, s, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"touched":"yes"}}}`)))
	})
	p.await(b, &p.seenAgain, touched)
	o.rest = counted()

	began, used := time.Now(), cpuTime(b)
	if tree.rootOnly {
		expect.NoError(b, user.Delete(ctx, subnets[0]))
	} else {
		// The server ends a request after a minute, and a repeat carries on.
		expect.NoError(b, retry.OnError(retry.DefaultRetry, apierrors.IsTimeout, func() error {
			return user.DeleteAllOf(ctx, &ipam.Subnet{}, client.InNamespace(namespace))
		}))
	}
	p.await(b, &p.gone, size)
	o.cpu = cpuTime(b) - used
	o.took, o.delete, o.releases, o.early = time.Since(began), counted(), releases.count.Load(), len(p.early)
	fmt.Printf("%-8s %5d: drained in %6.2fs, %6.2fs of CPU; per object: add %s, at rest %s, delete %s; %d lists of %d kB; %d releases, %d parents went before a child\n",
		who, size, o.took.Seconds(), o.cpu.Seconds(), o.add.per(size), o.rest.per(touched), o.delete.per(size), o.delete.lists, o.delete.listed/1000, o.releases, o.early)
	return o
}

// plant creates a tree in which each parent sorts before its children.
func plant(b *testing.B, c client.Client, namespace string, tree shape) []*ipam.Subnet {
	subnets := make([]*ipam.Subnet, tree.size)
	for i := range subnets {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("s%05d", i)}
		subnets[i] = &ipam.Subnet{ObjectMeta: meta, Spec: ipam.SubnetSpec{NetworkName: "lab", Capacity: 4}}
		if i > 0 {
			subnets[i].Spec.ParentSubnetName = subnets[(i-1)/tree.fanOut].Name
		}
		if i*tree.fanOut < tree.size {
			expect.NoError(b, c.Create(b.Context(), &ipam.Network{ObjectMeta: meta}))
		}
	}
	expect.NoError(b, c.Create(b.Context(), subnets[0]))
	forEach(b, subnets[1:], func(s *ipam.Subnet) error {
		if tree.rootOnly {
			if err := controllerutil.SetControllerReference(subnets[0], s, c.Scheme()); err != nil {
				return err
			}
		}
		return c.Create(b.Context(), s)
	})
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
	mu                           sync.Mutex
	seen, seenAgain, gone, early map[string]bool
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
	if len(s.Labels) > 0 {
		p.mark(&p.seenAgain, s.Name)
	}
}

func (p *progress) deleted(s *ipam.Subnet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mark(&p.gone, s.Name)
	if p.gone[s.Spec.ParentSubnetName] {
		p.mark(&p.early, s.Spec.ParentSubnetName)
	}
}

// await has a deadline for each thousand objects, so that any size will do.
func (p *progress) await(b *testing.B, set *map[string]bool, want int) {
	for part := 0; part < want; {
		part = min(part+1000, want)
		expect.Eventually(b, func() error {
			p.mu.Lock()
			defer p.mu.Unlock()
			return expect.That(len(*set) >= part, "%d are ready and %d gone", len(p.seen), len(p.gone))
		})
	}
}

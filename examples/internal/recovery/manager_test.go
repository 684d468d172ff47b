package recovery_test

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/examples/internal/crd"
	"github.com/safereconcile/safereconcile/examples/internal/embedded"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/recovery"
	"github.com/safereconcile/safereconcile/safe"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	m.Run()
}

func TestManagerKeepsServingThroughAPanicInEveryPlace(t *testing.T) {
	ctx := t.Context()
	server, err := embedded.Start(context.Background())
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, server.Close()) })
	expect.NoError(t, crd.Install(ctx, server.Config(), os.DirFS("testdata")))
	mgr, err := manager.New(server.Config(), manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	expect.NoError(t, err)

	registry := prometheus.NewRegistry()
	count, err := recovery.CountPanics(registry)
	expect.NoError(t, err)
	var keys sync.Map
	remember := safe.WithObserver(func(_ context.Context, p *safe.PanicError) { keys.Store(p.Operation(), p.Key()) })
	op := &operator{client: mgr.GetClient(), opts: []safe.Option{remember, count}}
	expect.NoError(t, op.setUp(ctx, mgr))
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() { expect.NoError(t, <-stopped) })

	create := func(name string, owner any) *unstructured.Unstructured {
		widget := newWidget()
		widget.SetNamespace("default")
		widget.SetName(name)
		widget.Object["owner"] = owner
		expect.NoError(t, mgr.GetClient().Create(ctx, widget))
		return widget
	}
	panics := func(place string) float64 { return counter(t, registry, "recovered_panics_total", place) }
	served := func(place, name string) {
		t.Helper()
		eventually(t, "the "+place+" serves "+name, func() bool { _, ok := op.served.Load(place + " " + name); return ok })
	}
	keyed := []string{"reconciler", "predicate", "map function", "field index", "client-go index", "informer handler", "worker"}
	places := append([]string{"errgroup", "goroutine"}, keyed...)

	bad := create("bad", nil)
	for _, place := range append(places, "runnable") {
		eventually(t, "the "+place+" panics", func() bool { return panics(place) > 0 })
	}
	for _, place := range keyed {
		if key, _ := keys.Load(place); key != "default/bad" {
			t.Errorf("the %s's panic has key %q, want default/bad", place, key)
		}
	}
	eventually(t, "the bad Widget is retried", func() bool { return panics("reconciler") > 2 && panics("worker") > 2 })

	create("good", "team-a")
	for _, place := range places {
		served(place, "good")
	}
	indexed := &unstructured.UnstructuredList{}
	indexed.SetGroupVersionKind(bad.GroupVersionKind())
	expect.NoError(t, mgr.GetCache().List(ctx, indexed, client.MatchingFields{"owner": "team-a"}))
	if len(indexed.Items) != 1 || indexed.Items[0].GetName() != "good" {
		t.Errorf("the index finds %v, want only the good Widget", indexed.Items)
	}

	bad.Object["owner"] = "team-b"
	expect.NoError(t, mgr.GetClient().Update(ctx, bad))
	served("reconciler", "bad")
	served("worker", "bad")

	if got := panics("runnable"); got != 1 {
		t.Errorf("the Runnable panicked %v times, want once and no restart", got)
	}
	if counter(t, metrics.Registry, "controller_runtime_reconcile_errors_total", "widget") <= 0 {
		t.Error("controller-runtime saw no error")
	}
	if got := counter(t, metrics.Registry, "controller_runtime_reconcile_panics_total", "widget"); got != 0 {
		t.Errorf("controller-runtime counted %v panics, but the docs say it sees none", got)
	}
}

func TestPanicNeverStopsControllerRuntimesRetries(t *testing.T) {
	terminal := reconcile.TerminalError(apierrors.NewNotFound(schema.GroupResource{}, "gone"))
	for name, fn := range map[string]func(context.Context) error{
		"as the value": func(context.Context) error { panic(terminal) },
		"set before": func(ctx context.Context) (err error) {
			defer safe.Recover(ctx, &err)
			err = terminal
			panic("boom")
		},
	} {
		err := safe.Do(t.Context(), fn)
		if client.IgnoreNotFound(err) == nil || errors.Is(err, reconcile.TerminalError(nil)) {
			t.Errorf("a terminal NotFound %s: %v would not be retried", name, err)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	expect.Eventually(t, func() error { return expect.That(holds(), "waiting until %s", what) })
}

// counter reads the series whose first label has the given value, or -1.
func counter(t *testing.T, registry prometheus.Gatherer, name, label string) float64 {
	t.Helper()
	families, err := registry.Gather()
	expect.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == name && series.GetLabel()[0].GetValue() == label {
				return series.GetCounter().GetValue()
			}
		}
	}
	return -1
}

// Package crashtest measures how long finalizer/crashtest takes.
package crashtest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/app"
	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

// BenchmarkSweep sweeps a controller-runtime controller that makes 20 writes.
func BenchmarkSweep(b *testing.B) {
	cfg := start(b)
	for _, parallel := range []int{1, 5} {
		b.Run(fmt.Sprint("parallel=", parallel), func(b *testing.B) { sweep(b, cfg, parallel) })
	}
}

func sweep(b *testing.B, cfg *rest.Config, parallel int) {
	w := widget.New("w", widget.Spec{Size: 1})
	scenario := []crashtest.Stage{crashtest.Create(w), crashtest.Edit(w, func(w *widget.Widget) { w.Spec.Size = 2 }), crashtest.Delete(w)}

	// A run lasts from the first start in its namespace to the last stop, which follows its cleanup.
	var mu sync.Mutex
	began, took := map[string]time.Time{}, map[string]time.Duration{}
	lap := func(namespace string) {
		mu.Lock()
		defer mu.Unlock()
		began[namespace] = cmp.Or(began[namespace], time.Now())
		took[namespace] = time.Since(began[namespace])
	}
	for b.Loop() {
		crashtest.Sweep(b, cfg, func(ctx context.Context, cfg *rest.Config, namespace string) error {
			lap(namespace)
			defer lap(namespace)
			return widget.Setup(widget.Fleet).Run(ctx, cfg, namespace)
		}, scenario, crashtest.WithParallel(parallel))
	}
	runs := slices.Sorted(maps.Values(took))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/sweep")
	b.ReportMetric(float64(len(runs))/float64(b.N), "runs/sweep")
	b.ReportMetric(runs[len(runs)/2].Seconds(), "s/median-run")
}

// BenchmarkFailure measures how much longer a sweep takes for a bug that it finds.
func BenchmarkFailure(b *testing.B) {
	cfg := start(b)
	b.Run("crash between writes", func(b *testing.B) { failure(b, cfg, widget.TwoSecrets) })
	b.Run("mere restart", func(b *testing.B) { failure(b, cfg, createsOnce) })
}

// createsOnce gives a Widget a ConfigMap with a generated name. The bug is to remember that only in memory.
func createsOnce(bug bool) widget.Setup {
	return func(mgr ctrl.Manager) error {
		created := false
		return widget.ForWidgets(func(ctx context.Context, c client.Client, w *widget.Widget) error {
			existing := &corev1.ConfigMapList{}
			if err := mgr.GetAPIReader().List(ctx, existing, client.InNamespace(w.Namespace)); err != nil || created || !bug && len(existing.Items) > 0 {
				return err
			}
			child := &corev1.ConfigMap{ObjectMeta: widget.Child(w, "")}
			child.GenerateName = "child-"
			err := c.Create(ctx, child)
			created = err == nil
			return err
		})(mgr)
	}
}

func failure(b *testing.B, cfg *rest.Config, controller func(bug bool) widget.Setup) {
	scenario := []crashtest.Stage{crashtest.Create(widget.New("w", widget.Spec{}))}
	var extra time.Duration
	for b.Loop() {
		began, spy := time.Now(), &recorder{TB: b}
		crashtest.Sweep(spy, cfg, controller(true).Run, scenario)
		if !spy.failed {
			b.Error("the bug was not found")
		}
		between := time.Now()
		crashtest.Sweep(b, cfg, controller(false).Run, scenario)
		extra += between.Sub(began) - time.Since(between)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(extra.Seconds()/float64(b.N), "s/failure")
}

// BenchmarkVary varies a kind with 20 fields.
func BenchmarkVary(b *testing.B) {
	cfg := start(b)
	for b.Loop() {
		crashtest.Vary(b, cfg, app.Controller(nil, "").Run, app.Sample())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/kind")
}

type recorder struct {
	testing.TB
	failed bool
}

func (r *recorder) Errorf(string, ...any) { r.failed = true }

func start(b *testing.B) *rest.Config {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	return controlplane.StartAPIServer(b, widget.CRDs, app.CRDs).Config()
}

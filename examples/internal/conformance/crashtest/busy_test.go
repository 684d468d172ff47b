package crashtest

import (
	"flag"
	"runtime"
	"sync"
	"testing"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/app"
	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

var (
	spin      = flag.Bool("spin", true, "keep every core busy in BenchmarkBusyMachine")
	busyEdits = flag.Int("edits", 100, "the most edits of each Vary in BenchmarkBusyMachine")
)

// BenchmarkBusyMachine tests each correct controller twenty times, ten at once, while every
// core spins. A false alarm fails it.
func BenchmarkBusyMachine(b *testing.B) {
	cfg := controlplane.StartAPIServer(b, widget.CRDs, app.CRDs).Config()
	for range runtime.NumCPU() {
		go func() {
			for *spin && b.Context().Err() == nil {
				runtime.Gosched()
			}
		}()
	}
	twenty := func(name string, test func(b *testing.B, i int)) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var group sync.WaitGroup
				for i := range 10 {
					group.Go(func() {
						test(b, i)
						test(b, 10+i)
					})
				}
				group.Wait()
			}
		})
	}
	twenty("Vary", func(b *testing.B, seed int) { appWith("").vary(b, cfg, nil, crashtest.WithMaxEdits(*busyEdits, seed)) })
	twenty("package finalizer", func(b *testing.B, _ int) { recreatedOnLibrary().sweep(b, cfg) })
	twenty("generated names", func(b *testing.B, _ int) { generator(false).sweep(b, cfg) })
	for name, bug := range planted {
		twenty(name, func(b *testing.B, _ int) { bug.build(false).sweep(b, cfg) })
	}
}

package crashtest

import (
	"flag"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/app"
	"github.com/safereconcile/safereconcile/examples/internal/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/finalizer/crashtest"
)

var spin = flag.Bool("spin", true, "keep every core busy in BenchmarkBusyMachine")

// BenchmarkBusyMachine tests the correct controllers while every core spins. A false alarm fails it.
// Each iteration sweeps all of them at once, or makes five runs of Vary at once.
func BenchmarkBusyMachine(b *testing.B) {
	cfg := controlplane.StartAPIServer(b, widget.CRDs, app.CRDs).Config()
	for range runtime.NumCPU() {
		go func() {
			for *spin && b.Context().Err() == nil {
				runtime.Gosched()
			}
		}()
	}
	varies := map[string]func(testing.TB, *rest.Config){}
	for seed := range 5 {
		varies[fmt.Sprint("seed ", seed)] = func(t testing.TB, cfg *rest.Config) { appWith("").vary(t, cfg, nil, crashtest.WithMaxEdits(100, seed)) }
	}
	repeat := func(tests map[string]func(testing.TB, *rest.Config)) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				var group sync.WaitGroup
				for name, test := range tests {
					group.Go(func() {
						spy := &recorder{TB: b}
						if test(spy, cfg); spy.failure != "" {
							b.Errorf("%s: %s", name, spy.failure)
						}
						b.Log("finished:", name)
					})
				}
				group.Wait()
			}
		}
	}
	b.Run("Sweep", repeat(correct()))
	b.Run("Vary", repeat(varies))
}

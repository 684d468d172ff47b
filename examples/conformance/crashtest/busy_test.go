package crashtest

import (
	"runtime"
	"sync"
	"testing"

	"github.com/safereconcile/safereconcile/examples/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
)

// BenchmarkBusyMachine sweeps a correct controller twenty times, ten at once, while every
// core spins. A false alarm fails it.
func BenchmarkBusyMachine(b *testing.B) {
	cfg := controlplane.StartAPIServer(b, widget.CRDs).Config()
	for range runtime.NumCPU() {
		go func() {
			for b.Context().Err() == nil {
				runtime.Gosched()
			}
		}()
	}
	for b.Loop() {
		var group sync.WaitGroup
		for range 10 {
			group.Go(func() {
				for range 2 {
					inCloud(func(cloud *widget.Cloud) widget.Setup { return onLibrary(cloud, false, false) }).sweep(b, cfg)
				}
			})
		}
		group.Wait()
	}
}

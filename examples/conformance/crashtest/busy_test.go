package crashtest

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/safereconcile/safereconcile/examples/conformance/crashtest/widget"
	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
)

// TestBusyMachine sweeps a correct controller twenty times while every core spins.
func TestBusyMachine(t *testing.T) {
	if !*long {
		t.Skip("takes minutes; add -long")
	}
	cfg := controlplane.StartAPIServer(t, widget.CRDs).Config()
	for range runtime.NumCPU() {
		go func() {
			for t.Context().Err() == nil {
				runtime.Gosched()
			}
		}()
	}
	for round := range 2 {
		sweeps := map[string]func(*testing.T){}
		for i := range 10 {
			sweeps[fmt.Sprint(10*round+i+1)] = func(t *testing.T) {
				inCloud(func(cloud *widget.Cloud) widget.Setup { return onLibrary(cloud, false, false) }).sweep(t, cfg)
			}
		}
		together(t, sweeps)
	}
}

// Package recovery counts recovered panics in Prometheus. Its test is a
// controller-runtime manager that panics wherever user code runs.
package recovery

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/safereconcile/safereconcile/safe"
)

// CountPanics registers recovered_panics_total and returns the option that
// feeds it. With controller-runtime, pass metrics.Registry. Its own
// controller_runtime_reconcile_panics_total misses every panic that safe recovers.
func CountPanics(registry prometheus.Registerer) (safe.Option, error) {
	panics := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "recovered_panics_total",
		Help: "Panics that were turned into errors.",
	}, []string{"operation"}) // not the key, which would make a series per object
	if err := registry.Register(panics); err != nil {
		return safe.Option{}, fmt.Errorf("registering the panic counter: %w", err)
	}
	return safe.WithObserver(func(_ context.Context, p *safe.PanicError) {
		panics.WithLabelValues(p.Operation()).Inc()
	}), nil
}

package safe

import (
	"context"
	"errors"
	"slices"
)

// ReconcilerFunc is a function with a Reconcile method. With
// controller-runtime's request and result types it is a reconcile.Reconciler.
type ReconcilerFunc[Request, Result any] func(context.Context, Request) (Result, error)

// Reconcile calls f.
func (f ReconcilerFunc[Request, Result]) Reconcile(ctx context.Context, req Request) (Result, error) {
	return f(ctx, req)
}

// Reconciler wraps r so that a panic becomes an empty result and a
// [*PanicError] that names the request. The controller then retries that one
// object with backoff. Other results and errors come back unchanged.
//
//	ctrl.NewControllerManagedBy(mgr).For(&v1.Subnet{}).Complete(safe.Reconciler(r))
//
// controller-runtime never sees the panic, so its
// controller_runtime_reconcile_panics_total stays at zero. Count panics with
// [WithObserver] instead.
//
//go:noinline
func Reconciler[Request, Result any](r interface {
	Reconcile(context.Context, Request) (Result, error)
}, opts ...Option) ReconcilerFunc[Request, Result] {
	// If this function were inlined, the closure would be named after the caller. A
	// stack would then show it as the user's code.
	opts = slices.Clone(opts)
	return func(ctx context.Context, req Request) (result Result, err error) {
		if r == nil {
			return result, errors.New("safe: the reconciler is nil")
		}
		err = protect(ctx, req, opts, func() error {
			result, err = r.Reconcile(ctx, req)
			return err
		})
		return result, err
	}
}

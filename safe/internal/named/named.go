// Package named lets the adapters name each call without allocating.
package named

import (
	"context"

	"github.com/safereconcile/safereconcile/safe"
)

// Do is safe.Do with an operation and a key, which opts may override.
func Do(ctx context.Context, operation, namespace, name string, fn func(context.Context) error, opts []safe.Option) error {
	const own, room = 2, 8
	if own+len(opts) > room {
		return safe.Do(ctx, fn, append([]safe.Option{safe.WithOperation(operation), safe.WithKey(namespace, name)}, opts...)...)
	}
	// Filled by hand: append and copy would both move the options to the heap.
	all := [room]safe.Option{safe.WithOperation(operation), safe.WithKey(namespace, name)}
	for i, opt := range opts {
		all[own+i] = opt
	}
	return safe.Do(ctx, fn, all[:own+len(opts)]...)
}

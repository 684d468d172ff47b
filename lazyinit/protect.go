package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/safe"
)

// unattended is the context of work that no caller has asked for.
var unattended = context.Background()

// protect runs the user's code on a goroutine of its own, so that not even a
// Goexit ends the caller's.
func protect(ctx context.Context, operation string, fn func(context.Context) error) error {
	return <-safe.Go(ctx, func(ctx context.Context) error {
		err := fn(ctx)
		if err != nil && nilness.IsNil(err) {
			return fmt.Errorf("a nil %T was returned as an error", err)
		}
		// If walking the chain panics, as on a wrapped nil pointer, let it be here.
		_ = errors.Is(err, errMisuse)
		return err
	}, safe.WithOperation(operation))
}

// secrets returns own, and all other credentials that the guard still holds.
func (g *Guard[T]) secrets(own ...Credentials) []Credentials {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := slices.Clone(own)
	for _, p := range g.parts {
		all = append(all, p.creds, p.previous)
	}
	if g.held != nil {
		all = append(all, g.held.scope.creds)
	}
	return all
}

// scrubbing returns a context under which safe scrubs panics: those that protect
// catches, and those of goroutines that the user's code starts with it. Code that
// was given credentials passes them as own, since they may be outdated by then.
func (g *Guard[T]) scrubbing(ctx context.Context, own ...Credentials) context.Context {
	if len(g.parts) == 0 {
		return ctx
	}
	return redact.NewContext(ctx, func(message string) string { return hide(message, g.secrets(own...), nil) })
}

// Package redact carries, in a context, the function that removes a guard's
// credentials from a text. lazyinit puts it there, and safe applies it to a panic
// before anything else sees that.
package redact

import "context"

type key struct{}

// NewContext returns a context whose texts go through hide.
func NewContext(ctx context.Context, hide func(string) string) context.Context {
	return context.WithValue(ctx, key{}, hide)
}

// Text returns s without the secrets that ctx knows of. ctx may be nil.
func Text(ctx context.Context, s string) string {
	if ctx == nil {
		return s
	}
	if hide, ok := ctx.Value(key{}).(func(string) string); ok {
		return hide(s)
	}
	return s
}

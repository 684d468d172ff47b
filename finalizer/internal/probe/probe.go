// Package probe lets the explorer in finalizertest stand around each cleanup
// step, through the context, so that the public API needs no test hook.
package probe

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Step describes a step that is about to run a user's function.
type Step struct {
	Finalizer string
	Name      string
	Object    metav1.Object
	// WaitedFor holds the annotation of each relation whose children this
	// pass has found to be gone. It is empty for a lost object.
	WaitedFor []string
	// Skipped marks the notice from [Skip], which is no step and has only an Object.
	Skipped bool
}

// Hook decides whether to call run, and what the step returns.
type Hook func(step Step, run func() error) error

type hookKey struct{}

// With returns a context whose steps go through hook.
func With(ctx context.Context, hook Hook) context.Context {
	return context.WithValue(ctx, hookKey{}, hook)
}

// Run calls run, through the context's hook if it has one.
func Run(ctx context.Context, step Step, run func() error) error {
	if hook, ok := ctx.Value(hookKey{}).(Hook); ok {
		return hook(step, run)
	}
	return run()
}

// Skip tells the context's hook that obj will go with no cleanup, and so in no order.
func Skip(ctx context.Context, obj metav1.Object) {
	_ = Run(ctx, Step{Object: obj, Skipped: true}, func() error { return nil })
}

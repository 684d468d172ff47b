package safe

import (
	"cmp"
	"context"
	"net/http"
	"runtime"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/safe/internal/objectkey"
)

// A fault is what a deferred function knows about a call that did not return.
type fault struct {
	value   any   // from recover
	subject any   // the request, object or event being worked on
	earlier error // the error that was already set
}

// handle turns a fault into an error and reports it, unless an inner wrapper
// did. It must be called by the deferred function that recovered.
func handle(ctx context.Context, f fault, opts []Option) *PanicError {
	if f.value == http.ErrAbortHandler {
		panic(f.value)
	}
	e, fresh := newPanicError(ctx, f, opts)
	// Every wrapper on a goroutine sees a Goexit. If Go started the goroutine, only Go reports it.
	if !e.goexit || !e.stack.owned {
		deliver(ctx, e, fresh, opts)
	}
	return e
}

func deliver(ctx context.Context, e *PanicError, fresh bool, opts []Option) {
	if fresh {
		report(cmp.Or(ctx, context.Background()), e, opts)
	}
	if e.crash {
		panic(e)
	}
}

// newPanicError describes a fault. If an inner wrapper has already done so, fresh is
// false, and e is that wrapper's error or a copy of it with more detail.
func newPanicError(ctx context.Context, f fault, opts []Option) (e *PanicError, fresh bool) {
	s := settings{key: objectkey.Of(f.subject)}.with(opts)
	var earlier string
	inner, _ := f.value.(*PanicError)
	if f.earlier != nil && f.earlier != error(inner) {
		earlier = describe(redact.Value(ctx, f.earlier), maxEarlier)
	}
	if inner != nil {
		if earlier == "" && (inner.crash || !s.crash) {
			return inner, false
		}
		outer := *inner
		outer.crash, outer.earlier = inner.crash || s.crash, cmp.Or(earlier, inner.earlier)
		return &outer, false
	}

	e = &PanicError{value: redact.Value(ctx, f.value), earlier: earlier, operation: s.operation, key: s.key, crash: s.crash, stack: captureStack()}
	e.goexit = f.value == nil && e.stack.exiting
	if !e.goexit {
		if e.value == nil {
			e.value = new(runtime.PanicNilError)
		}
		e.message = ": " + describe(e.value, maxMessage)
	}
	e.fingerprint = e.stack.fingerprint(e.value)
	return e, true
}

func report(ctx context.Context, e *PanicError, opts []Option) {
	var due bool
	if e.count, due = repeats.record(e.fingerprint); due || e.crash {
		logCtx := ctx
		// The logger and the handlers are the user's code, and there is nowhere left
		// to report their own panics.
		completes(func() {
			logCtx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("panicFingerprint", e.Fingerprint(), "panicCount", e.count))
		})
		for _, handler := range utilruntime.PanicHandlers {
			completes(func() { handler(logCtx, e) })
		}
	}
	settings{ctx: ctx, reported: e}.with(opts)
}

// recoverObserver is deferred. Unlike Recover, it stops every panic.
func recoverObserver(ctx context.Context) {
	if value := recover(); value != nil {
		if own, fresh := newPanicError(ctx, fault{value: value}, []Option{WithOperation("observer")}); fresh {
			report(ctx, own, nil)
		}
	}
}

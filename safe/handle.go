package safe

import (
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
	deliver(ctx, e, fresh, opts)
	return e
}

func deliver(ctx context.Context, e *PanicError, fresh bool, opts []Option) {
	if fresh {
		report(ctx, e, opts)
	}
	if e.crash {
		panic(e)
	}
}

func newPanicError(ctx context.Context, f fault, opts []Option) (e *PanicError, fresh bool) {
	if inner, ok := f.value.(*PanicError); ok && inner != nil {
		return relay(inner, f.earlier, opts), false
	}
	e = &PanicError{value: redact.Value(ctx, f.value), stack: captureStack(), crash: wantsCrash(opts)}
	e.goexit = f.value == nil && e.stack.exiting
	if e.goexit {
		if inner := exits.claim(e); inner != nil {
			return relay(inner, nil, opts), false
		}
	} else {
		if e.value == nil {
			e.value = new(runtime.PanicNilError)
		}
		e.message = describe(e.value, maxMessage)
	}
	if f.earlier != nil {
		e.earlier = describe(redact.Value(ctx, f.earlier), maxEarlier)
	}
	e.key = objectkey.Of(f.subject)
	for _, opt := range opts {
		if opt.kind == describeOption {
			opt.run(context.Background(), e)
		}
	}
	e.fingerprint = e.stack.fingerprint(e.value)
	return e, true
}

// relay returns an inner wrapper's error, or a copy if there is more to say.
func relay(inner *PanicError, earlier error, opts []Option) *PanicError {
	outer := *inner
	outer.crash = inner.crash || wantsCrash(opts)
	if earlier != nil && earlier != error(inner) {
		outer.earlier = describe(earlier, maxEarlier)
	}
	if outer.crash == inner.crash && outer.earlier == inner.earlier {
		return inner
	}
	return &outer
}

func wantsCrash(opts []Option) bool {
	for _, opt := range opts {
		if opt.kind == crashOption {
			return true
		}
	}
	return false
}

func report(ctx context.Context, e *PanicError, opts []Option) {
	if ctx == nil {
		ctx = context.Background()
	}
	var due bool
	if e.count, due = repeats.record(e.fingerprint); due || e.crash {
		callPanicHandlers(ctx, e)
	}
	for _, opt := range opts {
		if opt.kind == observerOption && opt.run != nil {
			observe(ctx, opt.run, e)
		}
	}
}

func callPanicHandlers(ctx context.Context, e *PanicError) {
	// Guarded like the handlers, because the logger is the user's code too.
	completes(func() {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("panicFingerprint", e.Fingerprint(), "panicCount", e.count))
	})
	for _, handler := range utilruntime.PanicHandlers {
		// There is nowhere left to report a handler's own panic.
		completes(func() { handler(ctx, e) })
	}
}

func observe(ctx context.Context, observer func(context.Context, *PanicError), e *PanicError) {
	defer func() {
		if value := recover(); value != nil {
			if own, fresh := newPanicError(ctx, fault{value: value}, []Option{WithOperation("observer")}); fresh {
				report(ctx, own, nil)
			}
		}
	}()
	observer(ctx, e)
}

package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/safe"
)

// unlogged carries a logger that discards.
var unlogged = klog.NewContext(context.Background(), klog.Logger{})

// protect runs the user's code. It logs a panic itself, because safe would log
// the panic's value unscrubbed.
func protect(operation string, creds Credentials, fn func() error) (err error) {
	defer func() {
		// safe leaves this panic to an HTTP server, but there is none above a build.
		if value := recover(); value == http.ErrAbortHandler {
			err = fmt.Errorf("panic in %s: %w", operation, http.ErrAbortHandler)
		} else if value != nil {
			panic(value) // The user asked safe to crash.
		}
	}()
	logScrubbed := func(_ context.Context, p *safe.PanicError) {
		klog.Background().Error(errors.New(scrub(p, []Credentials{creds})), "Observed a panic", "stacktrace", p.Stack())
	}
	return safe.Do(unlogged, func(context.Context) error {
		err := fn()
		if err != nil && nilness.IsNil(err) {
			return fmt.Errorf("a nil %T was returned as an error", err)
		}
		// If walking the chain panics, as on a wrapped nil pointer, let it be here.
		_ = errors.Is(err, errMisuse)
		return err
	}, safe.WithOperation(operation), safe.WithObserver(logScrubbed))
}

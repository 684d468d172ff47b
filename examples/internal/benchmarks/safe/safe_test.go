// Package safe_test counts what package safe allocates, beside its peers.
package safe_test

import (
	"context"
	"errors"
	"testing"

	"github.com/go-logr/logr"
	"github.com/sourcegraph/conc/panics"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/safe"
)

type work = func(context.Context) error

var errPanicked = errors.New("panicked")

func observe(context.Context, *safe.PanicError) {}

var contenders = []struct {
	name string
	call func(context.Context, work) error
}{
	{"bare", func(ctx context.Context, fn work) (err error) {
		defer func() {
			if recover() != nil {
				err = errPanicked
			}
		}()
		return fn(ctx)
	}},
	{"conc.Try", func(ctx context.Context, fn work) (err error) {
		if recovered := panics.Try(func() { err = fn(ctx) }); recovered != nil {
			return recovered.AsError()
		}
		return err
	}},
	{"RecoverFromPanic", func(ctx context.Context, fn work) (err error) {
		defer utilruntime.RecoverFromPanic(&err)
		return fn(ctx)
	}},
	{"Do", func(ctx context.Context, fn work) error {
		return safe.Do(ctx, fn)
	}},
	{"Do+3options", func(ctx context.Context, fn work) error {
		return safe.Do(ctx, fn, safe.WithOperation("sync"), safe.WithKey("default", "web"), safe.WithObserver(observe))
	}},
	{"Call", func(ctx context.Context, fn work) error {
		_, err := safe.Call(ctx, func(ctx context.Context) (int, error) { return 1, fn(ctx) })
		return err
	}},
	{"Recover", func(ctx context.Context, fn work) (err error) {
		defer safe.Recover(ctx, &err)
		return fn(ctx)
	}},
	{"Recover+3options", func(ctx context.Context, fn work) (err error) {
		defer safe.Recover(ctx, &err, safe.WithOperation("sync"), safe.WithKey("default", "web"), safe.WithObserver(observe))
		return fn(ctx)
	}},
}

func BenchmarkRecovery(b *testing.B) {
	ctx := klog.NewContext(b.Context(), logr.Discard())
	var missing *types.NamespacedName
	for _, scenario := range []struct {
		name   string
		fn     work
		panics bool
	}{
		{"returns", func(context.Context) error { return nil }, false},
		// safe logs five a minute, so all but the first few are unlogged repeats.
		{"panics", func(context.Context) error { return errors.New(missing.Name) }, true},
	} {
		for _, contender := range contenders {
			b.Run(scenario.name+"/"+contender.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := contender.call(ctx, scenario.fn); (err != nil) != scenario.panics {
						b.Fatalf("got error %v", err)
					}
				}
				b.ReportMetric(0, "ns/op") // A recovery is far too quick to matter beside a request.
			})
		}
	}
}

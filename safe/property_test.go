package safe_test

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/safe"
)

type work = func(context.Context) error

// wrappers holds, in one shape, every entry point that returns a panic as an error.
var wrappers = map[string]func(context.Context, work, ...safe.Option) error{
	"Do": safe.Do,
	"Call": func(ctx context.Context, fn work, opts ...safe.Option) error {
		_, err := safe.Call(ctx, func(ctx context.Context) (int, error) { return 1, fn(ctx) }, opts...)
		return err
	},
	"Recover": func(ctx context.Context, fn work, opts ...safe.Option) (err error) {
		defer safe.Recover(ctx, &err, opts...)
		return fn(ctx)
	},
	"Reconciler": func(ctx context.Context, fn work, opts ...safe.Option) error {
		inner := safe.ReconcilerFunc[request, int](func(ctx context.Context, _ request) (int, error) { return 1, fn(ctx) })
		_, err := safe.Reconciler(inner, opts...).Reconcile(ctx, request{})
		return err
	},
	"Go":   func(ctx context.Context, fn work, opts ...safe.Option) error { return <-safe.Go(ctx, fn, opts...) },
	"Func": func(ctx context.Context, fn work, opts ...safe.Option) error { return safe.Func(ctx, fn, opts...)() },
}

var (
	anyWrapper = rapid.SampledFrom(slices.Sorted(maps.Keys(wrappers)))
	anyText    = rapid.OneOf(rapid.String(), rapid.StringN(200, 2000, -1),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	anyError = rapid.OneOf(rapid.Map(anyText, errors.New),
		rapid.SampledFrom([]error{errNotFound, context.Canceled, impostor{}, brokenError{}, (*requestError)(nil)}))
	anyValue = rapid.OneOf(anyText.AsAny(), anyError.AsAny(), rapid.Int().AsAny(), rapid.SliceOf(rapid.Int()).AsAny(),
		rapid.SampledFrom([]any{credentials{secret}, &requestError{secret}, token(secret), stringer{}}))
)

func TestAnyPanicBecomesOneBoundedLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := anyValue.Draw(t, "value")
		err := wrappers[anyWrapper.Draw(t, "wrapper")](quiet, panicWith(value),
			safe.WithOperation(anyText.Draw(t, "operation")), safe.WithKey(anyText.Draw(t, "namespace"), anyText.Draw(t, "name")))
		p, ok := err.(*safe.PanicError)
		if !ok || !reflect.DeepEqual(p.Value(), value) {
			t.Fatalf("got %v, want a PanicError with the value", err)
		}
		line := p.Error()
		unprintable := strings.ContainsFunc(line, func(r rune) bool { return !strconv.IsPrint(r) })
		if len(line) >= 1024 || !utf8.ValidString(line) || unprintable || strings.Contains(line, secret) || !strings.Contains(line, "main_test.go:") {
			t.Fatalf("bad line of %d bytes: %q", len(line), line)
		}
		if errors.Unwrap(err) != nil || apierrors.IsNotFound(err) {
			t.Fatalf("%v reads as another error", err)
		}
		if text, ok := value.(string); ok && len(strconv.Quote(text)) <= 256 && !strings.Contains(line, strconv.Quote(text)) {
			t.Fatalf("%s does not quote %q", line, text)
		}
	})
}

func TestAnyNestingReportsOnceAndKeepsErrors(t *testing.T) {
	handled := recordHandled(t)
	rapid.Check(t, func(rt *rapid.T) {
		safe.ResetRepeats(t)
		handled.panics = nil
		var observed recorder
		var ordinary error
		fn, wantReports := func(context.Context) error { return ordinary }, 0
		switch rapid.SampledFrom([]string{"succeeds", "fails", "panics", "exits"}).Draw(rt, "ending") {
		case "fails":
			ordinary = anyError.Draw(rt, "error")
		case "panics":
			fn, wantReports = panicWith(anyValue.Draw(rt, "value")), 1
		case "exits":
			fn, wantReports = exitGoroutine, 1
		}
		for _, name := range rapid.SliceOfN(anyWrapper, 0, 8).Draw(rt, "wrappers") {
			inner, panicAgain := fn, wantReports > 0 && rapid.Bool().Draw(rt, "panic again")
			fn = func(ctx context.Context) error {
				err := wrappers[name](ctx, inner, observed.option())
				if panicAgain {
					panic(err)
				}
				return err
			}
		}

		err := <-safe.Go(quiet, fn, observed.option())
		if len(observed.panics) != wantReports || len(handled.panics) != wantReports {
			rt.Fatalf("observed %v and handled %v, want %d of each", observed.panics, handled.panics, wantReports)
		}
		want := ordinary
		if wantReports > 0 {
			want = observed.panics[0]
		}
		if err != want {
			rt.Fatalf("got a %T, want the identical %T", err, want)
		}
	})
}

func TestCallReturnsTheResultUnlessItPanics(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		result := rapid.Int().Draw(t, "result")
		ordinary := rapid.OneOf(rapid.Just[error](nil), anyError).Draw(t, "error")
		panics := rapid.Bool().Draw(t, "panics after setting its results")
		got, err := safe.Call(quiet, func(context.Context) (int, error) {
			if panics {
				defer recurse(0, "boom")
			}
			return result, ordinary
		})
		if _, panicked := err.(*safe.PanicError); panics && (!panicked || got != 0) {
			t.Fatalf("got %d and a %T, want 0 and a PanicError", got, err)
		}
		if !panics && (got != result || err != ordinary) {
			t.Fatalf("got %d and a %T, want them unchanged", got, err)
		}
	})
}

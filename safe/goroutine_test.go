package safe_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/safereconcile/safereconcile/safe"
)

func exitGoroutine(context.Context) error {
	runtime.Goexit()
	return nil
}

func TestGoexitIsReportedAndGoesOn(t *testing.T) {
	handled := recordHandled(t)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = safe.Do(quiet, exitGoroutine)
		t.Error("Do returned after Goexit")
	}()
	<-done
	wantContains(t, handled.only(t).Error(), "safe: runtime.Goexit at safe_test.exitGoroutine")
}

func TestGoexitIsAnErrorOnAnOwnedGoroutine(t *testing.T) {
	for name, fn := range map[string]func(context.Context) error{
		"plain": exitGoroutine,
		"nested": func(ctx context.Context) error {
			return safe.Do(ctx, func(ctx context.Context) error { return safe.Do(ctx, exitGoroutine) })
		},
		"during a panic": func(context.Context) error {
			defer runtime.Goexit()
			panic("boom")
		},
	} {
		t.Run(name, func(t *testing.T) {
			handled := recordHandled(t)
			p := asPanic(t, safe.Func(quiet, fn)())
			if p != handled.only(t) || p.Value() != nil {
				t.Errorf("got %v with value %v, want the reported Goexit", p, p.Value())
			}
		})
	}
}

func TestPanicDuringGoexitIsAnError(t *testing.T) {
	err := <-safe.Go(quiet, func(ctx context.Context) error {
		defer recurse(0, "boom")
		return exitGoroutine(ctx)
	})
	wantContains(t, asPanic(t, err).Error(), "boom")
}

func TestGoAnswersEvenIfAnObserverExits(t *testing.T) {
	done := safe.Go(quiet, panicWith("boom"), safe.WithObserver(func(context.Context, *safe.PanicError) { runtime.Goexit() }))
	wantContains(t, asPanic(t, <-done).Error(), "boom")
	if _, open := <-done; open {
		t.Error("the channel was not closed")
	}
}

func TestRunnableRunsOnceAndKeepsAPanicFromItsManager(t *testing.T) {
	var observed recorder
	inAStep := func(ctx context.Context) error { return safe.Func(ctx, panicWith("boom"), observed.option())() }
	for _, fn := range []func(context.Context) error{panicWith("boom"), exitGoroutine, inAStep} {
		observed.panics = nil
		runs := 0
		err := safe.Runnable(func(ctx context.Context) error { runs++; return fn(ctx) }, observed.option())(quiet)
		if p := observed.only(t); err != nil || runs != 1 {
			t.Errorf("after %v: got %v and %d runs, want nil and 1", p, err, runs)
		}
	}
	for _, want := range []error{io.EOF, errors.Join(io.EOF, inAStep(quiet))} {
		if err := safe.Runnable(func(context.Context) error { return want })(quiet); err != want {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

package safe_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/logtest"
)

func TestPanicIsLoggedToTheContextsLogger(t *testing.T) {
	safe.ResetRepeats(t)
	ctx, log := logtest.New()
	p := asPanic(t, safe.Do(ctx, func(context.Context) error { recurse(0, "boom"); return nil }))
	wantContains(t, log.String(), "Observed a panic", "boom", p.Fingerprint(), "panicCount=1", "safe_test.recurse(")
}

func TestRepeatsAreCountedAndPassedOnAtABoundedRate(t *testing.T) {
	handled := recordHandled(t)
	clock := safe.ResetRepeats(t)
	var observed recorder
	fault := func() { _ = safe.Do(quiet, panicWith("boom"), observed.option()) }

	var wg sync.WaitGroup
	for range 100 {
		wg.Add(1)
		go func() {
			defer wg.Done()
			fault()
		}()
	}
	wg.Wait()
	clock.Step(59 * time.Second)
	fault()
	if len(handled.panics) != 5 || len(observed.panics) != 101 {
		t.Fatalf("handlers got %d and the observer %d, want 5 and 101", len(handled.panics), len(observed.panics))
	}

	_ = safe.Do(quiet, func(context.Context) error { panic("another fault") })
	clock.Step(time.Second)
	fault()
	if got := handled.panics[5:]; len(got) != 2 || got[0].Count() != 1 || got[1].Count() != 102 {
		t.Errorf("handlers then got %v, want the new fault and repeat 102", got)
	}
}

func TestRepeatsUseBoundedMemoryAndKeepTheBusyFault(t *testing.T) {
	safe.ResetRepeats(t)
	const busy, rounds = 0, 3 * safe.MaxFingerprints
	for i := range uint64(rounds) {
		safe.RecordRepeat(i + 1)
		safe.RecordRepeat(busy)
	}
	if total, remembered := safe.RecordRepeat(busy); total != rounds+1 || remembered != safe.MaxFingerprints {
		t.Errorf("counted %d and remembers %d, want %d and %d", total, remembered, rounds+1, safe.MaxFingerprints)
	}
}

func TestPanickingObserversAndHandlersAreContained(t *testing.T) {
	handled := recordHandled(t, func(context.Context, any) { panic("handler") })
	var last recorder
	err := safe.Do(quiet, panicWith("boom"),
		safe.WithObserver(func(context.Context, *safe.PanicError) { panic(http.ErrAbortHandler) }),
		safe.WithObserver(func(_ context.Context, p *safe.PanicError) { panic(p) }),
		last.option())
	if asPanic(t, err).Value() != "boom" || last.only(t) != err {
		t.Errorf("got %v and observed %v, want the first panic", err, last.panics)
	}
	if len(handled.panics) != 2 || handled.panics[1].Operation() != "observer" {
		t.Errorf("handlers got %v, want the panic and the first observer's", handled.panics)
	}
}

func TestCrashIsReportedOnceAndPassesOuterWrappers(t *testing.T) {
	handled := recordHandled(t)
	const rounds = 10 // past the rate limit: a process's last words are always logged
	for range rounds {
		value := escaping(func() {
			_ = safe.Do(quiet, func(ctx context.Context) error { return safe.Do(ctx, panicWith("boom"), safe.WithCrash()) })
		})
		if p, ok := value.(*safe.PanicError); !ok || p.Value() != "boom" {
			t.Fatalf("%v escaped, want the PanicError", value)
		}
	}
	if len(handled.panics) != rounds {
		t.Errorf("got %d reports, want %d", len(handled.panics), rounds)
	}
}

func TestCrashEndsTheProcessWithoutShowingAStructsFields(t *testing.T) {
	output, err := inChild(t, func() { <-safe.Go(quiet, panicWith(credentials{secret}), safe.WithCrash()) })
	if err == nil || strings.Contains(output, secret) {
		t.Errorf("got %v, want a crash that keeps the value to itself:\n%s", err, output)
	}
	wantContains(t, output, "safe: panic: value of type safe_test.credentials")
}

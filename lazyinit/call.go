package lazyinit

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// retrySoon is the RetryAfter of an error that has no pause.
const retrySoon = time.Second

// valueOf finishes a call of Get.
func valueOf[T any](in *instance[T], err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	in.endUse()
	return in.value, nil
}

// use finishes a call of Use.
func (in *instance[T]) use(ctx context.Context, fn func(context.Context, T) error) error {
	defer in.endUse()
	if fn == nil {
		return misuse("Use: fn is nil")
	}
	defer redact.Repanic(in.ctx)
	err := fn(ctx, in.value)
	if err == nil {
		in.worked.Store(true)
	} else if in.isAuthFailure(err) {
		in.guard.invalidate(func(held *instance[T]) bool { return held == in })
	}
	return redacted(in.ctx, err)
}

func (in *instance[T]) endUse() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.guard.endCall()
	in.release()
}

// The caller of each function below holds the mutex.

// acquire returns a value that stays open until endUse. It unlocks the mutex while
// it waits.
func (g *Guard[T]) acquire(ctx context.Context) (*instance[T], error) {
	g.callers++
	in, err := g.awaitValue(ctx)
	if err != nil {
		g.endCall()
	}
	return in, err
}

func (g *Guard[T]) endCall() {
	g.callers--
	g.lastCall = g.clock.Now()
}

func (g *Guard[T]) awaitValue(ctx context.Context) (*instance[T], error) {
	var awaited *instance[T]
	for resets := g.resets; g.resets == resets; {
		// Callers who waited for a build all get its failure, however short the pause.
		if awaited != nil && awaited.err != nil {
			return nil, awaited.err
		}
		g.startReading(ctx)
		g.dropIfExpired(awaited)
		g.buildIfDue(ctx)
		if in := g.held; in != nil {
			g.wakeDue = g.wakeDue || !in.creds.equal(g.creds)
			in.refs++
			return in, nil
		}
		awaited = g.running
		if g.creds == nil {
			awaited = nil // The build was started before a reset, and is of no use to this caller.
		}
		switch {
		case awaited == nil && !g.pending:
			g.wakeDue = true
			return nil, g.lastFailure()
		case awaited != nil && scopeOf(ctx) == &awaited.scope:
			return nil, misuse("the builder asks its own guard for the value it is building")
		case ctx.Err() != nil:
			g.wakeDue = true
			return nil, g.gaveUp(ctx.Err())
		case g.progress == nil:
			g.progress = make(chan struct{})
		}
		progress := g.progress
		g.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	return nil, g.newFailure(ErrClosed, nil)
}

// announce says that a call may now get a different answer. It wakes the callers
// who are waiting, and enqueues a Pool's objects if any may lack the current value.
func (g *Guard[T]) announce() {
	if g.progress != nil {
		close(g.progress)
	}
	if g.wakeDue {
		g.enqueue(g.users)
	}
	g.progress, g.wakeDue = nil, false
}

// lastFailure returns why the guard has no current value or cannot read its source.
// It returns nil if nothing has failed.
func (g *Guard[T]) lastFailure() *failure {
	switch {
	case g.creds == nil:
	case g.abandoned >= maxAbandoned && g.pauseLeft() <= 0 && g.outdated():
		return g.newFailure(ErrBuildFailed, errTooManyAbandoned).retryIn(retrySoon)
	case g.pause.err != nil:
		// The pause may be over, but zero would mean that waiting cannot help.
		return g.pause.err.retryIn(max(g.pauseLeft(), time.Nanosecond))
	}
	return g.sourceErr
}

// gaveUp quotes the previous failure. Otherwise a caller with a short deadline,
// such as a readiness probe, would never learn why builds fail.
func (g *Guard[T]) gaveUp(ctxErr error) error {
	awaited := "build"
	if g.pending {
		awaited = "source"
	}
	cause := fmt.Errorf("stopped waiting for the %s: %w", awaited, ctxErr)
	if last := g.pause.err; last != nil {
		cause = fmt.Errorf("%w; before that: %s", cause, last.text)
	}
	return g.newFailure(errGaveUp, cause).retryIn(retrySoon)
}

// newFailure returns an error that names the guard and all parts of its source.
func (g *Guard[T]) newFailure(kind, cause error) *failure {
	var names []string
	for _, p := range g.parts {
		if p.Name != "" {
			names = append(names, p.Name)
		}
	}
	return newFailure(g.subject(feed.Part{Name: strings.Join(names, ", ")}), kind, cause)
}

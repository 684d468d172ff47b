package lazyinit

import (
	"context"
	"fmt"
	"time"
)

// How soon to ask again where no backoff says so.
const (
	retrySoon        = time.Second
	retryAfterSource = 5 * time.Second
)

// await is Get for all but a ready value that does not expire.
func (g *Guard[T]) await(ctx context.Context) (*instance[T], error) {
	if err := g.usable(); err != nil {
		return nil, err
	}
	if in := g.ready.Load(); in != nil && in.life != nil && g.cfg.clock.Now().Before(in.life.renew) {
		return in, nil
	}
	if ctx == nil {
		return nil, misuse(g.subject, "ctx is nil")
	}
	var awaited *attempt[T]
	for {
		step := g.nextStep(ctx, g.demand(), awaited)
		if step.wait == nil {
			return step.serve, step.err
		}
		if step.attempt != nil && scopeOf(ctx) == step.attempt.scope {
			return nil, misuse(g.subject, "the builder asks its own guard for the value it is building")
		}
		select {
		case <-step.wait:
		case <-ctx.Done():
			return nil, g.gaveUp(ctx.Err(), step)
		}
		// Those who shared a build share its failure, however short the backoff.
		if step.attempt != nil && step.attempt.err != nil {
			return nil, step.attempt.err
		}
		awaited = step.attempt
	}
}

// step is what a caller does next: take a value, take an error, or wait.
type step[T any] struct {
	serve   *instance[T]
	err     error
	wait    <-chan struct{}
	attempt *attempt[T] // what wait belongs to, unless it is the source
}

func (g *Guard[T]) nextStep(ctx context.Context, unsynced *part, awaited *attempt[T]) step[T] {
	g.mu.Lock()
	defer g.unlock()
	if g.closed {
		return step[T]{err: newFailure(g.subject, ErrClosed, nil)}
	}
	g.wanted = true
	if !g.heard.Load() {
		if unsynced != nil {
			g.waiting = true
			return step[T]{err: newFailure(g.subjectOf(unsynced), ErrNotSynced, nil).retryIn(retrySoon)}
		}
		g.expectReading()
	}
	g.age(awaited)
	g.buildIfDue(ctx)
	switch {
	case g.held != nil:
		g.waiting = g.waiting || !g.held.scope.creds.equal(g.creds)
		return step[T]{serve: g.held}
	case g.attempt != nil:
		return step[T]{wait: g.attempt.done, attempt: g.attempt}
	case g.reading != nil:
		return step[T]{wait: g.reading}
	case g.creds.isZero():
		g.waiting = true
		return step[T]{err: g.sourceErr}
	default:
		g.waiting = true
		return step[T]{err: g.buildFailure()}
	}
}

// standingFailure returns nil if there is none. The caller holds g.mu.
func (g *Guard[T]) standingFailure() error {
	if err := g.buildFailure(); err != nil {
		return err
	}
	if g.sourceErr != nil {
		return g.sourceErr
	}
	return nil
}

// buildFailure says why no build is running or has succeeded, if that is for a
// reason. The caller holds g.mu.
func (g *Guard[T]) buildFailure() error {
	if left := g.pauseLeft(); left > 0 {
		return g.pause.err.retryIn(left)
	}
	if g.abandoned >= maxAbandoned && g.ready.Load() == nil && !g.creds.isZero() {
		return newFailure(g.subject, ErrBuildFailed, errTooManyAbandoned).retryIn(retrySoon)
	}
	if g.pause != nil {
		// The pause is over, but zero would say that waiting cannot help.
		return g.pause.err.retryIn(time.Nanosecond)
	}
	return nil
}

// gaveUp keeps the last failure in view of callers too hasty to see the next.
func (g *Guard[T]) gaveUp(ctxErr error, left step[T]) error {
	cause := fmt.Errorf("stopped waiting for the source: %w", ctxErr)
	if left.attempt != nil {
		cause = fmt.Errorf("stopped waiting for the build: %w", ctxErr)
	}
	g.mu.Lock()
	last := g.pause
	g.waiting = true
	select {
	case <-left.wait:
		g.wakeIfWaiting() // It ended just now, and knew nothing of this caller.
	default:
	}
	g.unlock()
	if last != nil {
		cause = fmt.Errorf("%w; before that: %s", cause, last.err.text)
	}
	return newFailure(g.subject, errGaveUp, cause).retryIn(retrySoon)
}

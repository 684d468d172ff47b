package recovery_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/safereconcile/safereconcile/safe"
)

func brokenStep(context.Context) error { panic("no route") }

func TestErrgroupCancelsAndJoinsTheSiblingsOfAPanic(t *testing.T) {
	var cancelled atomic.Int32
	sibling := func(ctx context.Context) error {
		<-ctx.Done()
		cancelled.Add(1)
		return ctx.Err()
	}
	group, ctx := errgroup.WithContext(t.Context())
	group.Go(safe.Func(ctx, sibling))
	group.Go(safe.Func(ctx, brokenStep))
	group.Go(safe.Func(ctx, sibling))

	var p *safe.PanicError
	if err := group.Wait(); !errors.As(err, &p) || !strings.Contains(p.Stack(), "brokenStep") || cancelled.Load() != 2 {
		t.Errorf("got %+v with %d siblings ended, want the step's panic and 2", err, cancelled.Load())
	}
}

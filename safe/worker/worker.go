package worker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/util/workqueue"

	"github.com/safereconcile/safereconcile/safe"
	"github.com/safereconcile/safereconcile/safe/internal/objectkey"
)

// Result says what a call that succeeded wants next. The zero Result means
// that the item is done.
type Result struct {
	// RequeueAfter, if positive, adds the item again after this delay. Use it to
	// wait: an error would grow the item's backoff.
	RequeueAfter time.Duration
}

// Run calls fn for each item of queue, until ctx ends or the queue is shut down
// and empty. When ctx ends it shuts the queue down and starts no further call.
// It returns after every call has returned, and fails only on a bad argument.
func Run[T comparable](ctx context.Context, queue workqueue.TypedRateLimitingInterface[T], fn func(context.Context, T) (Result, error), opts ...Option) error {
	switch {
	case ctx == nil:
		return errors.New("worker: ctx is nil")
	case queue == nil:
		return errors.New("worker: queue is nil")
	case fn == nil:
		return errors.New("worker: fn is nil")
	}
	cfg, err := newConfig(opts)
	if err != nil {
		return err
	}
	p := &pool[T]{config: cfg, queue: queue, fn: fn}

	stop := context.AfterFunc(ctx, queue.ShutDown)
	defer stop()
	var workers sync.WaitGroup
	for range cfg.workers {
		workers.Add(1)
		go func() {
			defer workers.Done()
			for p.next(ctx) {
			}
		}()
	}
	workers.Wait()
	return nil
}

type pool[T comparable] struct {
	config
	queue workqueue.TypedRateLimitingInterface[T]
	fn    func(context.Context, T) (Result, error)
}

func (p *pool[T]) next(ctx context.Context) bool {
	item, shutDown := p.queue.Get()
	if shutDown {
		return false
	}
	defer p.queue.Done(item)
	if ctx.Err() != nil {
		// Go on emptying the queue, or a ShutDownWithDrain could wait for ever.
		return true
	}

	key, start := objectkey.Of(item), time.Now()
	result, err := p.call(ctx, item, key, start)
	event := Event{Key: key, Duration: time.Since(start), Err: err}
	switch {
	case err != nil:
		p.queue.AddRateLimited(item)
		event.Reason = p.reportError(ctx, key, err)
	case result.RequeueAfter > 0:
		p.queue.Forget(item)
		p.queue.AddAfter(item, result.RequeueAfter)
		event.Reason = Requeued
	default:
		p.queue.Forget(item)
		event.Reason = Succeeded
	}
	p.notify(ctx, event)
	return true
}

// call runs fn on a goroutine of its own, so that runtime.Goexit does not end the
// worker, and the worker is free to watch the deadline.
func (p *pool[T]) call(ctx context.Context, item T, key string, start time.Time) (Result, error) {
	callCtx := ctx
	var deadline <-chan time.Time // not callCtx.Done, which also fires at shutdown
	if p.timeout > 0 {
		var cancel context.CancelFunc
		callCtx, cancel = context.WithTimeout(ctx, p.timeout)
		defer cancel()
		deadline = time.After(p.timeout)
	}

	var result Result
	done := safe.Go(callCtx, func(ctx context.Context) (err error) {
		result, err = p.fn(ctx, item)
		return err
	}, append([]safe.Option{safe.WithKey("", key)}, p.recovery...)...)

	var err error
	select {
	case err = <-done:
		// A call that gives up at its deadline races with the timer.
		if p.timeout > 0 && time.Since(start) >= p.timeout {
			p.reportOverdue(ctx, key, start)
		}
	case <-deadline:
		p.reportOverdue(ctx, key, start)
		err = <-done
	}
	return result, err
}

func (p *pool[T]) reportOverdue(ctx context.Context, key string, start time.Time) {
	err := fmt.Errorf("worker: the call outlived its timeout of %v; its worker and its key are held until it returns", p.timeout)
	utilruntime.HandleErrorWithContext(ctx, err, "Work item is overdue", "key", key)
	p.notify(ctx, Event{Reason: Overdue, Key: key, Duration: time.Since(start)})
}

func (p *pool[T]) reportError(ctx context.Context, key string, err error) Reason {
	reason := Failed
	// The error's methods are the user's code: on a nil pointer they may panic.
	_ = safe.Do(ctx, func(ctx context.Context) error {
		var panicked *safe.PanicError
		if errors.As(err, &panicked) {
			reason = Panicked
		}
		// A PanicError that is not wrapped has been logged already, at a bounded rate.
		reported := err == error(panicked)
		stopping := ctx.Err() != nil && errors.Is(err, ctx.Err())
		if !reported && !stopping {
			utilruntime.HandleErrorWithContext(ctx, err, "Work item failed and will be retried", "key", key)
		}
		return nil
	}, safe.WithOperation("reading an error"), safe.WithKey("", key))
	return reason
}

func (p *pool[T]) notify(ctx context.Context, event Event) {
	for _, observe := range p.observers {
		<-safe.Go(ctx, func(ctx context.Context) error {
			observe(ctx, event)
			return nil
		}, safe.WithOperation("observer"), safe.WithKey("", event.Key))
	}
}

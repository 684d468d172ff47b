package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/safereconcile/safereconcile/safe"
)

// An Option configures [Run]. The zero Option does nothing.
type Option struct {
	apply func(*config)
}

type config struct {
	workers   int
	timeout   time.Duration
	observers []func(context.Context, Event)
	recovery  []safe.Option
}

// WithWorkers works on up to n items at once. The default is 1.
func WithWorkers(n int) Option {
	return Option{func(c *config) { c.workers = n }}
}

// WithTimeout gives each call's context a deadline, and reports a call that is
// still running then as [Overdue]. The default, zero, sets no deadline.
func WithTimeout(d time.Duration) Option {
	return Option{func(c *config) { c.timeout = d }}
}

// WithObserver calls observe when a call has ended or is overdue. Observers run
// in the order given, and the worker waits for them. All workers share them. If an
// observer panics, that is logged and has no other effect. A nil observer is ignored.
func WithObserver(observe func(context.Context, Event)) Option {
	return Option{func(c *config) {
		if observe != nil {
			c.observers = append(c.observers, observe)
		}
	}}
}

// WithRecovery passes opts, such as [safe.WithOperation] or [safe.WithCrash],
// to the recovery around each call.
func WithRecovery(opts ...safe.Option) Option {
	opts = slices.Clone(opts)
	return Option{func(c *config) { c.recovery = append(c.recovery, opts...) }}
}

func newConfig(opts []Option) (config, error) {
	c := config{workers: 1}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&c)
		}
	}
	if c.workers < 1 {
		return c, fmt.Errorf("worker: WithWorkers(%d): need at least 1", c.workers)
	}
	if c.timeout < 0 {
		return c, fmt.Errorf("worker: WithTimeout(%v): must not be negative", c.timeout)
	}
	return c, nil
}

// An Event tells an observer about one call.
type Event struct {
	// Reason is suitable as a metric label.
	Reason Reason
	// Key names the item, if it is a string, a number or has a Name.
	Key string
	// Duration is how long the call had run.
	Duration time.Duration
	// Err is set for Failed and Panicked.
	Err error
}

// A Reason says how a call went. Later versions may add more.
type Reason string

// Each call ends in one of the first four. Overdue may come before it.
const (
	Succeeded Reason = "Succeeded"
	Requeued  Reason = "Requeued" // asked for RequeueAfter
	Failed    Reason = "Failed"
	Panicked  Reason = "Panicked" // Err is or wraps a *safe.PanicError
	Overdue   Reason = "Overdue"  // outlived WithTimeout
)

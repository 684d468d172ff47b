package lazyinit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/safe"
)

// Reason says what happened. Its values are fit for metric labels. More may
// be added.
type Reason string

const (
	// Built reports a new value, a renewed one included.
	Built Reason = "Built"
	// BuildFailed reports a build that failed or timed out.
	BuildFailed Reason = "BuildFailed"
	// CredentialsChanged reports new content in the source, the first included.
	CredentialsChanged Reason = "CredentialsChanged"
	// SourceFailed reports that the credentials are missing or cannot be
	// read. It is not repeated while the reason stays the same.
	SourceFailed Reason = "SourceFailed"
	// Invalidated reports a value dropped after an auth failure. Err is set if
	// the guard now pauses.
	Invalidated Reason = "Invalidated"
	// Closed reports that a value, or what a failed build had registered
	// with [OnClose], has been closed. Err is set if that failed.
	Closed Reason = "Closed"
)

// Event is what [WithObserver] reports.
type Event struct {
	Reason Reason
	// Name is the one given to [WithName].
	Name string
	// Key is the key in a [Keyed] or the connection in a [Pool], as fmt prints it.
	// It is unfit for a metric label.
	Key string
	// Duration is how long a build took.
	Duration time.Duration
	// Err is the failure, without credentials.
	Err error
}

// record queues an event for unlock to deliver. The caller holds g.mu.
func (g *Guard[T]) record(event Event) {
	ctx := g.context(Credentials{})
	g.afterUnlock = append(g.afterUnlock, func() { g.notify(ctx, event) })
}

func (g *Guard[T]) notify(ctx context.Context, event Event) {
	event.Name, event.Key = g.cfg.name, g.key
	for _, observe := range g.cfg.observers {
		// The only possible error is a panic, which safe has logged.
		_ = protect(ctx, "observer", func(ctx context.Context) error {
			observe(ctx, event)
			return nil
		})
	}
}

// useLoggerOf keeps the logger that it had if the caller has none, as a readiness
// probe has not. The caller holds g.mu.
func (g *Guard[T]) useLoggerOf(caller context.Context) {
	if log, err := logr.FromContext(caller); err == nil {
		g.log = log
	}
}

const logsPerMinute = 5

// failureLogger returns the first observer. All guards of a Keyed or a Pool share
// it, so that an outage does not write a line for each.
func failureLogger(cfg *config) func(context.Context, Event) {
	limiter := rate.NewLimiter(rate.Every(time.Minute/logsPerMinute), logsPerMinute)
	var skipped atomic.Int64
	return func(ctx context.Context, e Event) {
		switch {
		case e.Err == nil, errors.As(e.Err, new(*safe.PanicError)): // safe has logged a panic, with its stack.
		case limiter.AllowN(cfg.clock.Now(), 1):
			klog.FromContext(ctx).Error(e.Err, "Client or credentials failed", "reason", e.Reason, "key", e.Key, "failuresNotLogged", skipped.Swap(0))
		default:
			skipped.Add(1)
		}
	}
}

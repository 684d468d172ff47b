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

// Reason says what happened. Its values are suitable as metric labels. Later
// versions may add more.
type Reason string

const (
	// Built reports a new or renewed value.
	Built Reason = "Built"
	// BuildFailed reports a build that failed or timed out.
	BuildFailed Reason = "BuildFailed"
	// CredentialsChanged reports new content in the source, including the first that is read.
	CredentialsChanged Reason = "CredentialsChanged"
	// SourceFailed reports that the credentials are missing or cannot be
	// read. It is not repeated while the reason stays the same.
	SourceFailed Reason = "SourceFailed"
	// Invalidated reports a value dropped after an auth failure. Err is set if
	// the guard now pauses.
	Invalidated Reason = "Invalidated"
	// Closed reports that a value has been closed, or that the [OnClose] functions
	// of a failed build have run. Err is set if one of them failed.
	Closed Reason = "Closed"
)

// Event is what [WithObserver] reports.
type Event struct {
	Reason Reason
	// Name is the one given to [WithName].
	Name string
	// Key is the key in a [Keyed] or the connection in a [Pool], as fmt prints it.
	// It can have too many values for a metric label.
	Key string
	// Duration is how long a build took.
	Duration time.Duration
	// Err is the failure, without credentials.
	Err error
}

// record passes an event to the observers, once the caller has unlocked the mutex.
func (g *Guard[T]) record(event Event) {
	event.Name, event.Key = g.name, g.key
	ctx := g.context(nil)
	g.mu.afterUnlock(func() {
		for _, observe := range g.observers {
			// The only possible error is a panic, which safe has logged.
			_ = protect(ctx, "observer", func(ctx context.Context) error {
				observe(ctx, event)
				return nil
			})
		}
	})
}

// useLoggerOf keeps the previous logger if the caller has none, as in a readiness
// probe. The caller holds the mutex.
func (g *Guard[T]) useLoggerOf(caller context.Context) {
	if log, err := logr.FromContext(caller); err == nil {
		g.logCtx = logr.NewContext(context.Background(), log)
	}
}

const logsPerMinute = 5

// failureLogger returns the first observer. All guards of a Keyed or a Pool share
// it, so that an outage does not log a line for each guard.
func (g *group) failureLogger() func(context.Context, Event) {
	limiter := rate.NewLimiter(rate.Every(time.Minute/logsPerMinute), logsPerMinute)
	var skipped atomic.Int64
	return func(ctx context.Context, e Event) {
		switch {
		case e.Err == nil, errors.As(e.Err, new(*safe.PanicError)): // safe has logged a panic, with its stack.
		case limiter.AllowN(g.clock.Now(), 1):
			klog.FromContext(ctx).Error(e.Err, "Client or credentials failed", "reason", e.Reason, "key", e.Key, "failuresNotLogged", skipped.Swap(0))
		default:
			skipped.Add(1)
		}
	}
}

package lazyinit

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"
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
	// [WithBrake] makes a pause.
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
	// Err is the failure, scrubbed of credentials.
	Err error
}

// report is an event on its way to the log and the observers.
type report struct {
	Event
	log klog.Logger
}

// record queues an event for unlock to deliver. The caller holds g.mu.
func (g *Guard[T]) record(event Event) { g.recordTo(klog.Background(), event) }

func (g *Guard[T]) recordTo(log klog.Logger, event Event) {
	g.events = append(g.events, report{event, log})
}

// unlock delivers what happened under the lock, so that whoever is told of a
// change finds it made.
func (g *Guard[T]) unlock() {
	events, wake := g.events, g.wakeDue
	g.events, g.wakeDue = nil, false
	g.mu.Unlock()
	if wake && g.wake != nil {
		g.wake()
	}
	for _, event := range events {
		g.notify(event)
	}
}

func (g *Guard[T]) notifyClosed(err error) {
	g.notify(report{Event{Reason: Closed, Err: err}, klog.Background()})
}

func (g *Guard[T]) notify(r report) {
	if r.Err == nil && len(g.cfg.observers) == 0 {
		return
	}
	r.Name = g.cfg.name
	if g.key != nil {
		r.Key = fmt.Sprint(g.key)
	}
	ctx := g.scrubbing(unattended)
	// The only possible errors below are panics, which safe has logged.
	if r.Err != nil {
		_ = protect(ctx, "lazyinit log", func(context.Context) error {
			g.cfg.failures.log(r, g.cfg.clock.Now())
			return nil
		})
	}
	for _, observe := range g.cfg.observers {
		_ = protect(ctx, "lazyinit observer", func(ctx context.Context) error {
			observe(ctx, r.Event)
			return nil
		})
	}
}

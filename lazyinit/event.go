package lazyinit

import (
	"context"
	"fmt"
	"time"
)

// Reason says what happened. Its values are fit for metric labels. More may
// be added.
type Reason string

const (
	// Built reports a new value.
	Built Reason = "Built"
	// BuildFailed reports a build that failed or timed out.
	BuildFailed Reason = "BuildFailed"
	// CredentialsChanged reports new content in the source, the first included.
	CredentialsChanged Reason = "CredentialsChanged"
	// SourceFailed reports that the credentials are missing or cannot be
	// read. It is not repeated while the reason stays the same.
	SourceFailed Reason = "SourceFailed"
	// Invalidated reports a value dropped after an auth failure.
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
	// Key is a [Keyed] guard's key, as fmt prints it. It is unfit for a metric label.
	Key string
	// Duration is how long a build took.
	Duration time.Duration
	// Err is the failure, scrubbed of credentials.
	Err error
}

// record queues an event for unlock to deliver. The caller holds g.mu.
func (g *Guard[T]) record(event Event) {
	if len(g.cfg.observers) > 0 {
		g.events = append(g.events, event)
	}
}

func (g *Guard[T]) unlock() {
	events := g.events
	g.events = nil
	g.mu.Unlock()
	for _, event := range events {
		g.notify(event)
	}
}

func (g *Guard[T]) notify(event Event) {
	event.Name = g.cfg.name
	if g.key != nil && len(g.cfg.observers) > 0 {
		event.Key = fmt.Sprint(g.key)
	}
	for _, observe := range g.cfg.observers {
		// The only possible error is a panic, which has been logged.
		_ = protect("lazyinit observer", Credentials{}, func() error {
			observe(context.Background(), event)
			return nil
		})
	}
}

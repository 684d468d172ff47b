package lazyinit

import (
	"context"
	"fmt"
	"time"
)

// EventKind says what happened. Its values are fit for metric labels. More may
// be added.
type EventKind string

const (
	// EventBuilt reports a new value.
	EventBuilt EventKind = "built"
	// EventBuildFailed reports a build that failed or timed out.
	EventBuildFailed EventKind = "build_failed"
	// EventCredentialsChanged reports new content in the source, the first included.
	EventCredentialsChanged EventKind = "credentials_changed"
	// EventSourceFailed reports that the credentials are missing or cannot be
	// read. It is not repeated while the reason stays the same.
	EventSourceFailed EventKind = "source_failed"
	// EventInvalidated reports a value dropped after an auth failure.
	EventInvalidated EventKind = "invalidated"
	// EventClosed reports that a value, or what a failed build had registered
	// with [OnClose], has been closed. Err is set if that failed.
	EventClosed EventKind = "closed"
)

// Event is what [WithObserver] reports.
type Event struct {
	Kind EventKind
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

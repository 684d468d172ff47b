package lazyinit

import (
	"context"
	"errors"
	"fmt"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/safe"
)

// unattended is the context of work that no caller has asked for.
var unattended = context.Background()

// protect runs the user's code on a goroutine of its own, so that not even a
// Goexit ends the caller's. A panic is scrubbed before it is reported.
func protect(operation string, scrub func(string) string, fn func() error) error {
	return <-safe.Go(redact.NewContext(unattended, scrub), func(context.Context) error {
		err := fn()
		if err != nil && nilness.IsNil(err) {
			return fmt.Errorf("a nil %T was returned as an error", err)
		}
		// If walking the chain panics, as on a wrapped nil pointer, let it be here.
		_ = errors.Is(err, errMisuse)
		return err
	}, safe.WithOperation(operation))
}

// secrets returns own, and all other credentials that the guard still holds.
func (g *Guard[T]) secrets(own ...Credentials) []Credentials {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.parts {
		own = append(own, p.creds, p.previous)
	}
	if g.held != nil {
		own = append(own, g.held.scope.creds)
	}
	return own
}

func (g *Guard[T]) scrub(message string) string { return hide(message, g.secrets(), nil) }

// scrubWith is scrub for code that was given creds, which may be outdated by now.
func (g *Guard[T]) scrubWith(creds Credentials) func(string) string {
	return func(message string) string { return hide(message, g.secrets(creds), nil) }
}

func nothingToScrub(message string) string { return message }

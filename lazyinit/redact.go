package lazyinit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/lazyinit/internal/secret"
	"github.com/safereconcile/safereconcile/safe"
)

// keyErrorText matches the text of a keyError. That text names keys and holds no
// value, so it stays readable even if some value is the same as a key's name.
var keyErrorText = regexp.MustCompile(errorPrefix + `key "[^"]*" is (missing; found \[.*?\])?`)

// hide returns message without the secret values of the snapshots, which may be nil.
func hide(message string, snapshots ...*snapshot) string {
	var indexes []*secret.Index
	for _, s := range slices.Compact(snapshots) {
		if s != nil {
			indexes = append(indexes, s.secretIndex())
		}
	}
	return secret.Hide(message, indexes, keyErrorText)
}

// knownSecrets are the credentials that a guard hides.
type knownSecrets struct {
	// current has the keys of those parts that are present.
	current *snapshot
	// A backend or an SDK may still quote these.
	previous, held *snapshot
}

// rememberSecrets is called before g.creds changes. The caller holds the mutex.
func (g *Guard[T]) rememberSecrets(present *snapshot, changed bool) {
	known, _ := g.secrets.Load().(knownSecrets)
	if !present.equal(known.current) { // An equal snapshot keeps its index.
		known.current = present
	}
	if changed && g.creds != nil {
		known.previous = g.creds
	}
	if g.held != nil {
		known.held = g.held.creds
	}
	g.secrets.Store(known)
}

// context returns the context for the user's code. It has the caller's logger, and
// hides the credentials that the guard knows when an error or a panic occurs. It also
// hides own, the credentials that the code was given, since those may be several
// rotations old by then. The caller holds the mutex.
func (g *Guard[T]) context(own *snapshot) context.Context {
	ctx := cmp.Or(g.logCtx, context.Background())
	if len(g.parts) == 0 {
		return ctx // There is nothing to hide, so a panic can keep its value.
	}
	return redact.NewContext(ctx, func(message string) string {
		known, _ := g.secrets.Load().(knownSecrets)
		return hide(message, own, known.current, known.held, known.previous)
	})
}

// redacted returns err itself, unless its text holds a secret that ctx hides.
func redacted(ctx context.Context, err error) error {
	if hidden, ok := redact.Value(ctx, err).(string); ok {
		return &redactedError{hidden, func() error { return err }}
	}
	return err
}

type redactedError struct {
	text string
	// cause is a function so that no printer can reach its text.
	cause func() error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause() }

// protect runs the user's code, and returns its error without credentials. It uses
// a new goroutine, so that neither a panic nor a Goexit ends the caller's.
func protect(ctx context.Context, operation string, fn func(context.Context) error) error {
	return redacted(ctx, <-safe.Go(ctx, func(ctx context.Context) error {
		err := fn(ctx)
		if err != nil && nilness.IsNil(err) {
			return fmt.Errorf("a nil %T was returned as an error", err)
		}
		// Walking the chain panics if it wraps a nil pointer. Do it here, where that is recovered.
		_ = errors.Is(err, errMisuse)
		return err
	}, safe.WithOperation("lazyinit "+operation)))
}

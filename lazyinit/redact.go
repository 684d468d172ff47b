package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/redact"
	"github.com/safereconcile/safereconcile/lazyinit/internal/secret"
	"github.com/safereconcile/safereconcile/safe"
)

// keyErrorText matches the text of a keyError. It names keys and holds no value,
// so it stays readable even if some value spells a key's name.
var keyErrorText = regexp.MustCompile(errorPrefix + `key "[^"]*" is (missing; found \[.*?\])?`)

// hide returns message without the secret values of the given credentials.
func hide(message string, secrets ...Credentials) string {
	indexes := sets.New[*secret.Index]()
	for _, creds := range secrets {
		if len(creds.values()) > 0 {
			indexes.Insert(creds.load().index())
		}
	}
	if len(indexes) == 0 {
		return message
	}
	return secret.Hide(message, indexes.UnsortedList(), keyErrorText)
}

// knownSecrets is never changed once it has been stored, so it needs no lock.
type knownSecrets struct {
	// current has the keys of those parts that are present.
	current Credentials
	// A backend or an SDK may still quote these.
	previous, held Credentials
}

// rememberSecrets precedes a change of g.creds. The caller holds g.mu.
func (g *Guard[T]) rememberSecrets(present Credentials, changed bool) {
	known := *g.secrets.Load()
	if !present.equal(known.current) { // Else it keeps its index.
		known.current = present
	}
	if changed && !g.creds.isZero() {
		known.previous = g.creds
	}
	if g.held != nil {
		known.held = g.held.creds
	}
	g.secrets.Store(&known)
}

// hider returns a function that hides the credentials that the guard knows by
// then, and own. Code that was given credentials passes them as own, since they
// may be long outdated when it fails.
func (g *Guard[T]) hider(own Credentials) func(string) string {
	return func(message string) string {
		known := g.secrets.Load()
		return hide(message, own, known.current, known.previous, known.held)
	}
}

// context returns the context for the user's code. Under it, safe reports a panic
// to the caller's logger, and without the credentials. The caller holds g.mu.
func (g *Guard[T]) context(own Credentials) context.Context {
	ctx := klog.NewContext(context.Background(), g.log)
	if g.cfg.sourceless {
		return ctx
	}
	return redact.NewContext(ctx, g.hider(own))
}

// redacted returns err itself if hide leaves its text alone.
func redacted(err error, hide func(string) string) error {
	if err == nil {
		return nil
	}
	text := textOf(err)
	if hidden := hide(text); hidden != text {
		return &redactedError{hidden, func() error { return err }}
	}
	return err
}

// textOf has fmt call Error, since fmt survives a panic in it.
func textOf(err error) string { return fmt.Sprint(struct{ error }{err}) }

type redactedError struct {
	text string
	// cause is a function so that no printer can reach its text.
	cause func() error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause() }

// protect runs the user's code on a goroutine of its own, so that neither a panic
// nor a Goexit ends the caller's.
func protect(ctx context.Context, operation string, fn func(context.Context) error) error {
	return <-safe.Go(ctx, func(ctx context.Context) error {
		err := fn(ctx)
		if err != nil && nilness.IsNil(err) {
			return fmt.Errorf("a nil %T was returned as an error", err)
		}
		// If walking the chain panics, as on a wrapped nil pointer, let it be here.
		_ = errors.Is(err, errMisuse)
		return err
	}, safe.WithOperation("lazyinit "+operation))
}

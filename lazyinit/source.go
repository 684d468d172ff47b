package lazyinit

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// Source says where credentials come from. Get one from [FromDir], [FromFunc] or
// package [github.com/safereconcile/safereconcile/lazyinit/secretsource]. It is
// only a description: each guard that is given it reads for itself, and stops
// when it is closed.
type Source feed.Spec

// noCredentials is what a guard without a source builds from.
var noCredentials = NewCredentials(nil)

func (g *Guard[T]) withoutSource() {
	g.creds = noCredentials
	g.heard.Store(true)
}

func (g *Guard[T]) subscribe(src Source) {
	spec := feed.Spec(src)
	switch {
	case spec.IsZero():
		g.broken = misuse(g.subject, "the Source is zero; get one from FromDir, FromFunc or package secretsource")
		return
	case spec.Misuse() != nil:
		g.broken = newFailure(g.subject, errMisuse, spec.Misuse())
		return
	case g.subject == "":
		g.subject = spec.Name()
	case spec.Name() != "":
		g.subject += " (" + spec.Name() + ")"
	}
	var err error
	g.source, err = spec.Open(feed.Subscriber{Publish: g.publish, Clock: g.cfg.clock, Timeout: g.cfg.timeout})
	if err != nil {
		g.broken = newFailure(g.subject, ErrSourceFailed, err)
	}
}

func (g *Guard[T]) publish(r feed.Reading) {
	// Errors are the user's code, so they are looked into outside the lock.
	var creds Credentials
	var failed *failure
	if r.Err == nil {
		creds = NewCredentials(r.Data)
	} else {
		failed = g.sourceFailure(r.Err)
	}

	g.mu.Lock()
	defer g.unlock()
	if g.closed || r.Revision < g.revision {
		return
	}
	g.revision = r.Revision
	g.heard.Store(true)
	g.wakeReaders()
	if failed != nil && (g.sourceErr == nil || g.sourceErr.text != failed.text) {
		g.record(Event{Reason: SourceFailed, Err: failed})
	}
	g.sourceErr = failed

	switch {
	case failed == nil && (g.creds.isZero() || !g.creds.equal(creds)):
		g.record(Event{Reason: CredentialsChanged})
		g.change(creds)
	case failed != nil && failed.kind == ErrNoCredentials:
		g.change(Credentials{})
	}
	// A source that cannot be read has not changed: what it last said stands.
}

func (g *Guard[T]) sourceFailure(cause error) *failure {
	kind := ErrSourceFailed
	if says(cause, ErrNoCredentials) || apierrors.IsNotFound(cause) {
		kind = ErrNoCredentials
	}
	g.mu.Lock()
	secrets := []Credentials{g.creds}
	if g.held != nil {
		secrets = append(secrets, g.held.scope.creds)
	}
	g.unlock()
	return newFailure(g.subject, kind, cause, secrets...).retryIn(retryAfterSource)
}

// The caller of each function below holds g.mu.

// change moves to other credentials, or to none.
func (g *Guard[T]) change(creds Credentials) {
	g.creds = creds
	g.abandon(errSuperseded)
	g.forgetFailures()
	switch {
	case !g.cfg.keepLastGood:
		g.drop()
	case g.held != nil && !creds.isZero() && g.held.scope.creds.equal(creds):
		// A bad rotation was rolled back.
		g.ready.Store(g.held)
	default:
		g.ready.Store(nil)
	}
	g.buildIfDue()
}

func (g *Guard[T]) expectReading() {
	if g.reading == nil {
		g.reading = make(chan struct{})
	}
}

func (g *Guard[T]) wakeReaders() {
	if g.reading != nil {
		close(g.reading)
		g.reading = nil
	}
}

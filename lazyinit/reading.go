package lazyinit

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// part is what a guard knows of one part of its source.
type part struct {
	// Read-only after construction.
	feed.Part
	subscription feed.Subscription

	// Guarded by the guard's mu. They outlast Close, as a fetch or an observer may.
	creds    Credentials // zero while missing, and until it could be read
	previous Credentials // only to scrub: a backend or an SDK may still quote them
	err      *failure    // set whenever creds is zero, once heard
	revision uint64
	heard    bool
	awaited  bool // it is being read again after an invalidation
}

// noCredentials is what a guard without a source builds from.
var noCredentials = NewCredentials(nil)

func (g *Guard[T]) withoutSource() {
	g.creds = noCredentials
	g.heard.Store(true)
}

func (g *Guard[T]) subscribe(src Source) {
	var parts []*part
	var names []string
	for _, spec := range src.parts() {
		p := &part{Part: spec}
		if p.Misuse != nil {
			g.broken = newFailure(g.subjectOf(p), errMisuse, p.Misuse)
			return
		}
		if p.Name != "" {
			names = append(names, p.Name)
		}
		parts = append(parts, p)
	}
	g.parts, g.subject = parts, qualified(g.cfg.name, strings.Join(names, ", "))
	for _, p := range parts {
		var err error
		p.subscription, err = p.Open(feed.Subscriber{
			Publish: func(r feed.Reading) { g.publish(p, r) },
			Guard:   g, Scrubbing: g.scrubbing(unattended), Streams: &g.cfg.streams, Clock: g.cfg.clock, Timeout: g.cfg.timeout,
		})
		if err != nil {
			g.broken = newFailure(g.subjectOf(p), ErrSourceFailed, err)
			return
		}
	}
}

func (g *Guard[T]) subjectOf(p *part) string {
	if p.Path == "" {
		return qualified(g.cfg.name, p.Name)
	}
	return qualified(g.cfg.name, strings.TrimSuffix(p.Path+": "+p.Name, ": "))
}

func qualified(name, detail string) string {
	if name == "" || detail == "" {
		return name + detail
	}
	return name + " (" + detail + ")"
}

// demand asks for the first readings, and returns a part that cannot promise one.
func (g *Guard[T]) demand() (unsynced *part) {
	for _, p := range g.parts {
		if g.heard.Load() || p.subscription.Demand() {
			continue
		}
		g.mu.Lock()
		if !p.heard {
			unsynced = p
		}
		g.unlock()
	}
	return unsynced
}

func (g *Guard[T]) publish(p *part, r feed.Reading) {
	// Errors are the user's code, so they are looked into outside the lock.
	creds, failed := g.interpret(p, r)

	g.mu.Lock()
	defer g.unlock()
	if g.closed {
		return
	}
	if r.Revision >= p.revision {
		if failed != nil && !failed.sameAs(p.err) {
			g.record(Event{Reason: SourceFailed, Err: failed})
		}
		// A source that cannot be read has not changed: what it last said stands.
		unknown := creds.isZero() && failed.kind == ErrSourceFailed
		if !unknown && !p.creds.equal(creds) {
			if len(p.creds.content()) > 0 {
				p.previous = p.creds
			}
			p.creds = creds
		}
		p.err, p.revision, p.heard, p.awaited = failed, r.Revision, true, false
	}
	if !r.More {
		g.joinParts()
	}
}

// interpret returns credentials, a failure, or both.
func (g *Guard[T]) interpret(p *part, r feed.Reading) (creds Credentials, failed *failure) {
	if r.Err == nil {
		return credentialsOf(&p.Part, r.Data), nil
	}
	kind := ErrSourceFailed
	if says(r.Err, ErrNoCredentials) || apierrors.IsNotFound(r.Err) {
		if p.Optional {
			return noCredentials, nil
		}
		kind = ErrNoCredentials
	} else if r.Earlier != nil {
		creds = credentialsOf(&p.Part, r.Earlier)
	}
	// A fetch that failed half way may return what it had got.
	secrets := g.secrets(credentialsOf(&p.Part, r.Data))
	return creds, newFailure(g.subjectOf(p), kind, r.Err, secrets...).retryIn(retryAfterSource)
}

// The caller of each function below holds g.mu.

// joinParts derives the guard's credentials, or the reason for none, from its parts.
func (g *Guard[T]) joinParts() {
	if slices.ContainsFunc(g.parts, func(p *part) bool { return !p.heard }) {
		return
	}
	waitEnded := g.reading != nil && !slices.ContainsFunc(g.parts, func(p *part) bool { return p.awaited })
	if waitEnded {
		g.wakeReaders()
	}
	var creds Credentials
	culprit := slices.IndexFunc(g.parts, func(p *part) bool { return p.creds.isZero() })
	if culprit < 0 {
		creds = joinCredentials(g.parts)
		culprit = max(0, slices.IndexFunc(g.parts, func(p *part) bool { return p.err != nil }))
	}
	failed := g.parts[culprit].err
	changed := !g.creds.equal(creds)

	// The first reading is no news to those who wait for it in their call.
	if first := !g.heard.Swap(true); changed && !first {
		g.waiting = true
	}
	if changed || waitEnded || creds.isZero() && !failed.sameAs(g.sourceErr) {
		g.wakeIfWaiting()
	}
	g.sourceErr = failed
	if changed {
		g.change(creds)
	}
}

// change moves to other credentials, or to none.
func (g *Guard[T]) change(creds Credentials) {
	if !creds.isZero() {
		g.record(Event{Reason: CredentialsChanged})
	}
	g.creds, g.brake = creds, nil
	g.abandon(errSuperseded)
	g.forgetFailures()
	switch {
	case !g.cfg.keepLastGood:
		g.drop()
	case g.held != nil && g.held.scope.creds.equal(creds):
		// A bad rotation was rolled back.
		g.creds = g.held.scope.creds
		g.ready.Store(g.held)
	default:
		g.ready.Store(nil)
	}
	g.resumeInherited()
	g.buildIfDue(unattended)
}

// refresh reads the polled parts again, and makes callers wait for them.
func (g *Guard[T]) refresh() {
	for _, p := range g.parts {
		if p.subscription.Refresh != nil && p.err == nil {
			p.awaited = true
			g.expectReading()
			p.subscription.Refresh()
		}
	}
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

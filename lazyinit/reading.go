package lazyinit

import (
	"cmp"
	"context"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// retryAfterSource is when to ask again for credentials that are missing or unreadable.
const retryAfterSource = 5 * time.Second

// part is one open part of a guard's source.
type part struct {
	feed.Part
	feed.Subscription
}

// open finishes the guard's construction. It sets g.broken or subscribes to src.
func (g *Guard[T]) open(src Source) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.log, g.pending, g.waiting, g.broken = klog.Background(), true, false, g.cfg.err()
	g.secrets.Store(&knownSecrets{})
	parts := src.parts()
	var names []string
	for _, p := range parts {
		if p.Misuse != nil && g.broken == nil {
			g.broken = newFailure(g.subjectOf(p), errMisuse, p.Misuse)
		}
		if p.Name != "" {
			names = append(names, p.Name)
		}
	}
	g.subject = g.subjectOf(feed.Part{Name: strings.Join(names, ", ")})
	if g.broken == nil {
		for _, p := range parts {
			g.parts = append(g.parts, part{p, p.Open(&g.cfg.streams, g.sourceChanged)})
		}
	}
}

// subjectOf reads "GUARD (PATH: PART)", without what is empty.
func (g *Guard[T]) subjectOf(p feed.Part) string {
	detail := strings.Trim(p.Path+": "+p.Name, ": ")
	if g.cfg.name == "" || detail == "" {
		return g.cfg.name + detail
	}
	return g.cfg.name + " (" + detail + ")"
}

func (g *Guard[T]) sourceChanged() {
	g.mu.Lock()
	defer g.unlock()
	if !g.closed {
		g.read()
	}
}

// The caller of each function below holds g.mu.

// demand starts the source for the first caller.
func (g *Guard[T]) demand(caller context.Context) {
	if !g.wanted {
		g.useLoggerOf(caller)
		for _, p := range g.parts {
			p.Start(g.context(Credentials{}))
		}
	}
	// No event says that an informer has synced.
	if !g.wanted || g.sourceErr != nil && g.sourceErr.kind == ErrNotSynced {
		g.wanted = true
		g.read()
	}
}

// read brings the guard up to date with its source.
func (g *Guard[T]) read() {
	wasPending := g.pending
	readings := make([]feed.Reading, len(g.parts))
	// The culprit is the first part without credentials, or else one that cannot be read.
	complete, culprit := true, -1
	for i, p := range g.parts {
		r := p.Read()
		if g.pending = r.Pending; g.pending {
			return
		}
		readings[i] = r
		lacking := r.Data == nil && (r.Absent == nil || !p.Optional)
		if complete && (lacking || r.Err != nil) {
			complete, culprit = !lacking, i
		}
	}
	present := joinReadings(g.parts, readings)
	var creds Credentials
	if complete {
		creds = present
	}
	changed := !creds.equal(g.creds)
	g.rememberSecrets(present, changed)

	var failed *failure
	if culprit >= 0 {
		failed = g.sourceFailure(g.parts[culprit].Part, readings[culprit])
	}
	newError := failed != nil && (g.sourceErr == nil || g.sourceErr.text != failed.text)
	if newError && failed.kind != ErrNotSynced {
		g.record(Event{Reason: SourceFailed, Err: failed})
	}
	// The first reading is no news to those who wait for it in their call.
	first := g.creds.isZero() && g.sourceErr == nil
	g.waiting = g.waiting || changed && !first
	if changed || wasPending || newError && !complete {
		g.wakeIfWaiting()
		g.signalProgress()
	}
	g.sourceErr = failed
	if changed {
		g.change(creds, wasPending && !g.creds.isZero())
	}
}

func (g *Guard[T]) sourceFailure(p feed.Part, r feed.Reading) *failure {
	if r.Unsynced {
		return newFailure(g.subjectOf(p), ErrNotSynced, nil).retryIn(retrySoon)
	}
	kind := ErrSourceFailed
	if r.Err == nil {
		kind = ErrNoCredentials
	}
	return newFailure(g.subjectOf(p), kind, redacted(cmp.Or(r.Err, r.Absent), g.hider(Credentials{}))).retryIn(retryAfterSource)
}

// change moves to other credentials, or to none. reread says that an invalidation had them read.
func (g *Guard[T]) change(creds Credentials, reread bool) {
	g.creds = creds
	if !creds.isZero() {
		g.record(Event{Reason: CredentialsChanged})
		g.pause.follow(creds, reread)
	}
	if g.running != nil && !creds.equal(g.running.creds) {
		g.abandon(errSuperseded)
	}
	if !g.cfg.keepLastGood {
		g.drop()
	}
	g.buildIfDue(context.Background())
}

package lazyinit

import (
	"context"
	"strings"
	"time"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// retryAfterSource is the RetryAfter of credentials that are missing or unreadable.
const retryAfterSource = 5 * time.Second

// sourceState is what a guard knows of its source.
type sourceState struct {
	streams   []*feed.Stream // one for each part
	wanted    bool           // a caller has asked for the value
	pending   bool           // a part is being read
	creds     *snapshot      // nil while a required part is missing
	sourceErr *failure       // always set if creds is nil after a reading
}

// checkSource reports a bad argument of one of the source's constructors.
func (g *group) checkSource(src Source) error {
	for _, p := range src.parts() {
		if p.Misuse != nil {
			return newFailure(g.subject(p), errMisuse, p.Misuse)
		}
	}
	return nil
}

// subject is what an error about one part calls the guard: "GUARD (PATH: PART)".
// Empty names are left out.
func (g *group) subject(p feed.Part) string {
	detail := strings.Trim(p.Path+": "+p.Name, ": ")
	if g.name == "" || detail == "" {
		return g.name + detail
	}
	return g.name + " (" + detail + ")"
}

// The caller of each function below holds the mutex.

// follow gives the guard a stream for each part. It starts only those that are passive.
func (g *Guard[T]) follow(parts []feed.Part) {
	g.parts = parts
	for _, p := range parts {
		stream := g.sharedStreams[p.ID]
		if stream == nil {
			stream = &feed.Stream{Clock: g.clock, Timeout: g.timeout, Mutex: &g.mu, Followers: map[any]func(){}}
			stream.Latest.Pending = true
		}
		if p.ID != nil {
			g.sharedStreams[p.ID] = stream
		}
		if p.Passive {
			stream.Start(context.Background(), p)
		}
		stream.Followers[g] = g.read
		g.streams = append(g.streams, stream)
	}
}

// startReading starts the other parts, now that a caller wants the value, and reads all.
func (g *Guard[T]) startReading(caller context.Context) {
	// No event says that an informer has synced, so each call checks that again.
	if !g.wanted || g.sourceErr != nil && g.sourceErr.kind == ErrNotSynced {
		g.wanted = true
		g.useLoggerOf(caller)
		for i, stream := range g.streams {
			stream.Start(g.context(nil), g.parts[i])
		}
		g.read()
	}
}

// stopReading also stops each part that no other guard follows.
func (g *Guard[T]) stopReading() {
	for i, stream := range g.streams {
		if delete(stream.Followers, g); len(stream.Followers) == 0 && stream.Stop != nil {
			g.mu.afterUnlock(stream.Stop)
			stream.Stop = nil // A Join may have this stream twice.
			delete(g.sharedStreams, g.parts[i].ID)
		}
	}
	g.sourceState = sourceState{}
}

// read brings the guard up to date with the latest readings of its parts.
func (g *Guard[T]) read() {
	wasPending := g.pending
	present := snapshotOf(nil)
	// The culprit is the first part without credentials, or else one that cannot be read.
	creds, culprit := present, -1
	for i, p := range g.parts {
		r := g.streams[i].Latest
		if g.pending = r.Pending || r.HasSynced != nil && r.HasSynced(); g.pending {
			return
		}
		present.add(p, r.Data)
		if creds != nil && r.Data == nil && (r.Absent == nil || !p.Optional) {
			creds, culprit = nil, i
		} else if creds != nil && r.Err != nil {
			culprit = i
		}
	}
	changed := !creds.equal(g.creds)
	g.rememberSecrets(present, changed)

	var failed *failure
	if culprit >= 0 {
		failed = g.sourceFailure(g.parts[culprit], g.streams[culprit].Latest)
	}
	newError := failed != nil && (g.sourceErr == nil || g.sourceErr.text != failed.text)
	if newError && failed.kind != ErrNotSynced {
		g.record(Event{Reason: SourceFailed, Err: failed})
	}
	// The first reading enqueues nobody, since the callers wait for it.
	first := g.creds == nil && g.sourceErr == nil
	g.wakeDue = g.wakeDue || changed && !first
	if changed || wasPending || newError && creds == nil {
		g.announce()
	}
	g.sourceErr = failed
	if changed {
		g.change(creds, wasPending && g.creds != nil)
	}
}

func (g *Guard[T]) sourceFailure(p feed.Part, r feed.Reading) *failure {
	switch {
	case r.HasSynced != nil:
		return newFailure(g.subject(p), ErrNotSynced, nil).retryIn(retrySoon)
	case r.Err != nil:
		return newFailure(g.subject(p), ErrSourceFailed, redacted(g.context(nil), r.Err)).retryIn(retryAfterSource)
	}
	return newFailure(g.subject(p), ErrNoCredentials, redacted(g.context(nil), r.Absent)).retryIn(retryAfterSource)
}

// change moves to other credentials, or to none. refreshed means that they were
// read because of an invalidation.
func (g *Guard[T]) change(creds *snapshot, refreshed bool) {
	g.creds = creds
	if creds != nil {
		g.record(Event{Reason: CredentialsChanged})
		g.pause.moveTo(creds, refreshed)
	}
	if g.running != nil && !creds.equal(g.running.creds) {
		g.abandon(errSuperseded)
	}
	if !g.keepLastGood {
		g.drop()
	}
	g.buildIfDue(context.Background())
}

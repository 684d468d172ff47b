package lazyinit

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/internal/redact"
)

const (
	// checkPatience is how long Check waits for a build. A kubelet's probe gives up
	// after a second by default.
	checkPatience = 500 * time.Millisecond
	// retrySoon is when to ask again if no pause says so.
	retrySoon = time.Second
)

// Guard holds one value, such as a client, which it builds when that is first
// needed and again when it is out of date. Make one with [New] or [NewFrom]. All
// methods are safe for concurrent use.
type Guard[T any] struct {
	// A caller gets held if there is one. Otherwise it waits for the source or for
	// the running build, or gets the reason why neither is under way. A build
	// starts when held is missing or out of date, unless there is a pause.

	cfg     *config
	build   func(context.Context, Credentials) (T, error)
	parts   []part
	subject string // what errors call the guard
	key     string // for events
	broken  error  // what was wrong with the constructor's arguments

	secrets atomic.Pointer[knownSecrets]
	closing sync.WaitGroup

	// The mutex in builds also guards the fields below.
	*builds[T]
	closed    bool
	wanted    bool        // someone has asked for the value
	log       klog.Logger // of the last caller who started something
	pending   bool        // the source is being read
	creds     Credentials // zero while there are none
	sourceErr *failure    // always set if creds is zero after a reading
	held      *instance[T]
	overdue   bool // the last value was due for renewal as soon as it was built
}

// New returns a guard for a value that needs no credentials, or fetches its own.
// Nothing is built until someone asks.
//
// The context given to build has the logger of the caller that started it, and
// nothing else of a caller's. It has no deadline and lives as long as the value,
// so an SDK may keep it. It is cancelled when the build fails or is abandoned,
// and when the value is closed. See [OnClose], [RenewAt] and [Reject].
func New[T any](build func(context.Context) (T, error), opts ...Option) *Guard[T] {
	return NewFrom(noSource, func(ctx context.Context, _ Credentials) (T, error) { return build(ctx) }, sourceless(build == nil, opts)...)
}

// NewFrom returns a guard for a value that is built from the credentials in src,
// and rebuilt when their content changes. It does not block, and build is called
// as by [New]. Close the guard to release the source.
func NewFrom[T any](src Source, build func(context.Context, Credentials) (T, error), opts ...Option) *Guard[T] {
	cfg := newConfig(opts)
	cfg.require(build != nil, "build is nil")
	cfg.require(cfg.idleExpiry == 0, "WithIdleExpiry applies only to NewKeyed, NewKeyedFrom and NewPool")
	g := &Guard[T]{cfg: cfg, build: build, builds: &builds[T]{}}
	g.open(src)
	return g
}

// Get returns a usable value, never a nil one, or the reason why there is none.
// It starts or joins a build if need be, and waits for it until ctx ends. During
// the pause after a failure it returns that failure at once; see [RetryAfter].
// It also reports a misused constructor.
//
// Prefer [Guard.Use]. The guard cannot hide credentials in the errors of a value
// that it has handed out, and closes that value when it is replaced, even while
// you use it. Ask for each operation, and do not store the value.
func (g *Guard[T]) Get(ctx context.Context) (value T, err error) {
	in, err := g.acquire(ctx)
	if err != nil {
		return value, err
	}
	g.endUse(in)
	return in.value, nil
}

// Use calls fn with the value that [Guard.Get] would return, and keeps that
// value open until fn returns or panics, even if it is replaced or the guard is
// closed meanwhile. See also [WithInvalidateOn].
//
// If fn's error spells no credentials, Use returns the identical value. Otherwise
// it returns an error with the same text except for them, which wraps fn's for
// [errors.Is] and [errors.As]. A panic goes on, with the credentials hidden too.
func (g *Guard[T]) Use(ctx context.Context, fn func(context.Context, T) error) error {
	if fn == nil {
		return misuse("Use: fn is nil")
	}
	in, err := g.acquire(ctx)
	if err != nil {
		return err
	}
	defer g.endUse(in)
	defer redact.Repanic(in.hide)
	if err = fn(ctx, in.value); err == nil {
		in.worked.Store(true)
	} else if g.cfg.isAuthFailure(err) {
		g.invalidate(func(held *instance[T]) bool { return held == in })
	}
	return redacted(err, in.hide)
}

// Check is a readiness check that passes while the guard has a usable value:
//
//	mgr.AddReadyzCheck("cloud", cloud.Check)
//
// It returns the error of [Guard.Get]. Like Get it starts a build that is due, so
// a controller with nothing to do becomes ready too, but it waits for no more
// than half a second. The request may be nil.
func (g *Guard[T]) Check(req *http.Request) error {
	ctx := context.Background()
	if req != nil {
		ctx = req.Context()
	}
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	_, err := g.Get(ctx)
	return err
}

// Err returns the error of the last attempt to build the guard's value or to read
// its credentials, or nil if neither failed. It starts nothing and does not wait,
// so nil does not mean that there is a value.
//
// Use it to report trouble while [Guard.Get] still succeeds: a renewal that
// fails, a source that can no longer be read, or a bad rotation under
// [WithKeepLastGood].
func (g *Guard[T]) Err() error {
	if err := g.usable(); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.unlock()
	if err := g.obstacle(); err != nil && err.kind != ErrNotSynced {
		return err
	}
	return nil
}

// Close stops the source, cancels a running build without waiting for it, and
// closes the value, returning what its [OnClose] functions return. It waits for
// replaced values that are being closed. A value that is in use is closed when
// its last [Guard.Use] returns instead. Further calls do nothing.
func (g *Guard[T]) Close() error {
	if g == nil || g.cfg == nil {
		return g.usable()
	}
	return g.startClosing(false)()
}

// startClosing does not block, and returns the function that waits. If the guard
// is only evicted, its running build and its rejections stay for the key's next guard.
func (g *Guard[T]) startClosing(evicted bool) (wait func() error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !evicted {
		g.abandon(ErrClosed)
	}
	if !evicted || g.pause.rejections == 0 {
		g.pause.reset()
	}
	last := g.held
	if !g.closed {
		g.drop()
		g.inBackground(func() {
			for _, p := range g.parts {
				p.Stop()
			}
		})
		g.closed = true
		g.signalProgress()
	}
	closesLast := last != nil && last.users == 0
	return func() error {
		g.closing.Wait()
		if closesLast {
			return last.closeErr
		}
		return nil
	}
}

func (g *Guard[T]) usable() error {
	if g == nil || g.cfg == nil {
		return misuse("the Guard is nil or zero; make it with New or NewFrom")
	}
	return g.broken
}

// acquire returns a value that stays open until endUse.
func (g *Guard[T]) acquire(ctx context.Context) (*instance[T], error) {
	if err := g.usable(); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.unlock()
	var awaited *instance[T]
	for !g.closed {
		// Those who shared a build share its failure, however short the pause.
		if awaited != nil && awaited.err != nil {
			return nil, awaited.err
		}
		g.demand(ctx)
		g.dropIfExpired(awaited)
		g.buildIfDue(ctx)
		if in := g.held; in != nil {
			g.waiting = g.waiting || !in.creds.equal(g.creds)
			in.users++
			return in, nil
		}
		awaited = g.running
		if g.creds.isZero() {
			awaited = nil // It is an evicted guard's, and may have other credentials.
		}
		switch {
		case awaited == nil && !g.pending:
			g.waiting = true
			return nil, g.obstacle()
		case awaited != nil && scopeOf(ctx) == awaited.scope:
			return nil, misuse("the builder asks its own guard for the value it is building")
		case ctx.Err() != nil:
			g.waiting = true
			return nil, g.gaveUp(ctx.Err())
		}
		if g.progress == nil {
			g.progress = make(chan struct{})
		}
		progress := g.progress
		g.unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	return nil, g.obstacle()
}

// The caller of each function below holds g.mu.

// obstacle returns what keeps the guard from having a current value, or nil.
func (g *Guard[T]) obstacle() *failure {
	switch {
	case g.closed:
		return newFailure(g.subject, ErrClosed, nil)
	case g.creds.isZero():
	case g.abandoned >= maxAbandoned && g.pauseLeft() <= 0 && g.outdated():
		return newFailure(g.subject, ErrBuildFailed, errTooManyAbandoned).retryIn(retrySoon)
	case g.pause.err != nil:
		// The pause may be over, but zero would say that waiting cannot help.
		return g.pause.err.retryIn(max(g.pauseLeft(), time.Nanosecond))
	}
	return g.sourceErr
}

// gaveUp keeps the last failure in view of callers too hasty to see the next.
func (g *Guard[T]) gaveUp(ctxErr error) error {
	awaited := "build"
	if g.pending {
		awaited = "source"
	}
	cause := fmt.Errorf("stopped waiting for the %s: %w", awaited, ctxErr)
	if last := g.pause.err; last != nil {
		cause = fmt.Errorf("%w; before that: %s", cause, last.text)
	}
	return newFailure(g.subject, errGaveUp, cause).retryIn(retrySoon)
}

package lazyinit

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// checkPatience is how long Check waits for a build. A kubelet's probe gives up
// after a second by default.
const checkPatience = 500 * time.Millisecond

// Guard holds one value, such as a client, which it builds when that is first
// needed and again when it is out of date. Make one with [New] or [NewFrom]. All
// methods are safe for concurrent use.
type Guard[T any] struct {
	// ready is the held value until it is outdated or found due for renewal.
	ready atomic.Pointer[instance[T]]
	// heard is set once every part of the source has been read.
	heard   atomic.Bool
	closing sync.WaitGroup

	// Read-only after construction.
	cfg     *config
	build   func(context.Context, Credentials) (T, error)
	subject string
	key     any
	parts   []*part
	wake    func()   // enqueues the objects that use it; nil outside a Pool
	broken  *failure // what was wrong with the construction

	// The first row that fits is the guard's state. "-" is nil, zero or false.
	//
	//	state     closed heard creds held ready attempt  a caller gets
	//	closed    set    any   -     -    -     -        ErrClosed
	//	unread    -      -     -     -    -     -        the first reading, or ErrNotSynced
	//	ready     -      set   set   set  held  -        held, without the lock
	//	outgoing  -      set   any   set  -     any      held: being renewed, or kept as the last good
	//	building  -      set   set   -    -     set      the attempt's result
	//	missing   -      set   -     -    -     -        sourceErr
	//	idle      -      set   set   -    -     -        the pause's error until it ends, then a build
	//
	// Every write, to ready and heard too, is made under mu.
	//
	//	writer                       sets                            clears
	//	a caller (nextStep)          wanted, reading, attempt        ready and held, by their age
	//	the source (publish)         heard, creds, sourceErr,        reading, attempt, pause, brake,
	//	                             attempt; ready on a rollback    ready, held
	//	the current build (finish)   held and ready, or pause        attempt; on success, pause
	//	its timer (timeOut)          pause                           attempt
	//	a refused call (invalidate)  reading, brake, pause           ready, held
	//	idle expiry (rest)                                           wanted, ready, held
	//	Close                        closed                          all that is in the table above
	mu     sync.Mutex
	closed bool
	wanted bool // someone has asked for the value

	creds     Credentials // zero while there are none
	sourceErr *failure
	reading   chan struct{} // non-nil while callers wait for the source

	held      *instance[T]
	overdue   bool // the last value was due for renewal as soon as it was built
	attempt   *attempt[T]
	abandoned int

	pause     *pause         // stays after its end, until a build succeeds
	backoff   wait.DelayFunc // nil until a build fails
	brake     wait.DelayFunc // nil until a young value is invalidated
	inherited *refusal       // until the credentials are known

	// waiting is set if, since the last wake, an object may have gone without an
	// up-to-date value.
	waiting bool
	// What unlock has to deliver.
	wakeDue bool
	events  []report
}

// New returns a guard for a value that needs no credentials, or fetches its own.
// Nothing is built until someone asks.
//
// The context given to build is not a caller's. It has no deadline and lives as
// long as the value, so an SDK may keep it. It is cancelled when the build fails
// or is abandoned, and when the value is closed. See [OnClose], [RenewAt] and
// [Reject].
func New[T any](build func(context.Context) (T, error), opts ...Option) *Guard[T] {
	g := checkedGuard[T](build == nil, opts)
	g.build = func(ctx context.Context, _ Credentials) (T, error) { return build(ctx) }
	g.withoutSource()
	return g
}

// NewFrom returns a guard for a value that is built from the credentials in src,
// and rebuilt when their content changes. It does not block, and build is called
// as by [New]. Close the guard to release the source.
func NewFrom[T any](src Source, build func(context.Context, Credentials) (T, error), opts ...Option) *Guard[T] {
	g := checkedGuard[T](build == nil, opts)
	g.build = build
	if g.broken == nil {
		g.subscribe(src)
	}
	return g
}

func checkedGuard[T any](nilBuild bool, opts []Option) *Guard[T] {
	cfg, err := newConfig(opts)
	g := &Guard[T]{cfg: cfg, subject: cfg.name}
	switch {
	case nilBuild:
		g.broken = misuse(cfg.name, "build is nil")
	case err != nil:
		g.broken = newFailure(cfg.name, errMisuse, err)
	case cfg.idleExpiry != 0:
		g.broken = misuse(cfg.name, "WithIdleExpiry applies only to NewKeyed, NewKeyedFrom and NewPool")
	}
	return g
}

// Get returns a usable value, never a nil one, or the reason why there is none.
// It starts or joins a build if need be, and waits for it until ctx ends. During
// the pause after a failure it returns that failure at once; see [RetryAfter].
// It also reports a misused constructor.
//
// The value was current at some moment during the call, and may be replaced right
// after: its builder's context is then cancelled and its [OnClose] functions run,
// even while you use it. If that would harm a call in flight, use [Guard.Use].
// Either way, ask for each operation and do not store the value.
func (g *Guard[T]) Get(ctx context.Context) (T, error) {
	if g != nil {
		if in := g.ready.Load(); in != nil && in.life == nil {
			return in.value, nil
		}
	}
	in, err := g.await(ctx)
	if err != nil {
		var zero T
		return zero, err
	}
	return in.value, nil
}

// Use calls fn with the value that [Guard.Get] would return, and keeps that
// value open until fn returns or panics, even if it is replaced or the guard is
// closed meanwhile. It returns fn's error as it is. See [WithInvalidateOn].
func (g *Guard[T]) Use(ctx context.Context, fn func(context.Context, T) error) error {
	if fn == nil {
		return misuse("", "Use: fn is nil")
	}
	in, err := g.lease(ctx)
	if err != nil {
		return err
	}
	defer g.release(in)
	err = fn(ctx, in.value)
	if err != nil && g.cfg.invalidateOn != nil && g.cfg.invalidateOn(err) {
		g.invalidate(func(held *instance[T]) bool { return held == in })
	}
	return err
}

// Invalidate drops the value after an auth failure, so that the next call builds
// another, and reports whether it did. It does nothing unless failed is still
// the current value: any number of callers who saw it fail cause one rebuild.
//
// Values are compared as by ==, maps and slices by address, and functions by
// their code. If two builds can give equal values, use [WithInvalidateOn], which
// does not compare.
func (g *Guard[T]) Invalidate(failed T) bool {
	return g.usable() == nil && g.invalidate(func(held *instance[T]) bool { return identical(held.value, failed) })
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
	if g.closed {
		return newFailure(g.subject, ErrClosed, nil)
	}
	return g.standingFailure()
}

// Close stops the source, cancels a running build without waiting for it, and
// closes the value, returning what its [OnClose] functions return. It waits for
// replaced values that are being closed. A value that is in use is closed when
// its last [Guard.Use] returns instead. Further calls do nothing.
func (g *Guard[T]) Close() error {
	if g == nil || g.cfg == nil {
		return g.usable()
	}
	g.mu.Lock()
	if g.closed {
		g.unlock()
		return nil
	}
	g.closed = true
	g.abandon(ErrClosed)
	g.wakeReaders()
	g.endPause()
	last := g.held
	g.held, g.creds = nil, Credentials{}
	g.ready.Store(nil)
	g.unlock()

	for _, p := range g.parts {
		if p.subscription.Stop != nil {
			p.subscription.Stop()
		}
	}
	defer g.closing.Wait()
	if last != nil && last.refs.Add(-1) == 0 {
		err := g.closeScope(last.scope)
		g.notifyClosed(err)
		return err
	}
	return nil
}

func (g *Guard[T]) usable() error {
	switch {
	case g == nil || g.cfg == nil:
		return misuse("", "the Guard is nil or zero; make it with New or NewFrom")
	case g.broken != nil:
		return g.broken
	}
	return nil
}

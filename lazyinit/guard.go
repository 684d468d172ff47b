package lazyinit

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// checkTimeout is how long Check waits for a build. A kubelet's probe gives up
// after a second by default.
const checkTimeout = 500 * time.Millisecond

// Guard holds one value, such as a client. It builds the value when it is first
// needed, and again when it is out of date. Make one with [New] or [NewFrom]. All
// methods are safe for concurrent use.
type Guard[T any] struct {
	// A caller gets held if there is one. Otherwise it waits for the source or for
	// the running build, or gets the reason why neither is under way. A build
	// starts when held is missing or out of date, unless there is a pause.

	*group
	build   func(context.Context, Credentials) (T, error)
	key     string         // for events
	secrets atomic.Value   // of knownSecrets
	closing sync.WaitGroup // counts the guard's share of allClosing

	// The group's mutex protects the fields below.

	// The credentials.
	parts []feed.Part // empty if the value needs no credentials
	sourceState

	// The value.
	held      *instance[T]
	running   *instance[T]
	abandoned int  // cancelled builds that have not returned
	overdue   bool // the last value was due for renewal as soon as it was built
	pause     pause
	closed    bool

	// The callers.
	callers  int // calls in progress
	lastCall time.Time
	resets   int             // a caller who sees this change gets ErrClosed
	logCtx   context.Context // has the logger of the last caller who started something
	progress chan struct{}   // closed by announce; nil if no caller waits
	users    sets.Set[user]  // the objects that use the guard, in a Pool
	wakeDue  bool            // a user may lack the current value, so announce enqueues them
}

// New returns a guard for a value that needs no credentials, or fetches its own.
// Nothing is built until the value is first needed.
//
// The context given to build has the logger of the caller that started the build,
// and none of that caller's other values. It has no deadline and lives as long as
// the value, so an SDK may keep it. It is cancelled when the build fails or is
// abandoned, and when the value is closed. See [OnClose], [RenewAt] and [Reject].
func New[T any](build func(context.Context) (T, error), opts ...Option) *Guard[T] {
	g := NewFrom(noSource, func(ctx context.Context, _ Credentials) (T, error) { return build(ctx) }, opts...)
	g.require(build != nil, "build is nil")
	return g
}

// NewFrom returns a guard for a value that is built from the credentials in src,
// and rebuilt when their content changes. It does not block, and build is called
// as by [New]. Close the guard to stop reading the source.
func NewFrom[T any](src Source, build func(context.Context, Credentials) (T, error), opts ...Option) *Guard[T] {
	g := &Guard[T]{group: newGroup(opts), build: build}
	g.require(build != nil, "build is nil")
	g.require(g.idleExpiry == 0, "WithIdleExpiry applies only to NewKeyed, NewKeyedFrom and NewPool")
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unusable = cmp.Or(g.unusable, g.checkSource(src)); g.unusable == nil {
		g.follow(src.parts())
	}
	return g
}

// Get returns a usable value, which is never nil, or the reason why there is none.
// If necessary it starts or joins a build, and waits for it until ctx ends. During
// the pause after a failure it returns that failure at once; see [RetryAfter].
// It also reports a bad argument of the constructor.
//
// Prefer [Guard.Use]. After Get has returned, the guard cannot hide credentials in
// the value's errors. It also closes the value when it is replaced, even if you are
// still using it. Call Get for each operation, and do not store the value.
func (g *Guard[T]) Get(ctx context.Context) (T, error) {
	return valueOf(g.enter(ctx))
}

// Use calls fn with the value that [Guard.Get] would return. The value stays open
// until fn returns or panics, even if it is replaced or the guard is closed
// meanwhile. See also [WithInvalidateOn].
//
// If the text of fn's error holds no credentials, Use returns the identical error.
// Otherwise it returns an error that hides them, and wraps fn's error for
// [errors.Is] and [errors.As]. If fn panics, the panic continues, with the
// credentials hidden too.
func (g *Guard[T]) Use(ctx context.Context, fn func(context.Context, T) error) error {
	in, err := g.enter(ctx)
	if err != nil {
		return err
	}
	return in.use(ctx, fn)
}

// Check is a readiness check that passes while the guard has a usable value:
//
//	mgr.AddReadyzCheck("cloud", cloud.Check)
//
// It returns the error of [Guard.Get], but waits for at most half a second. Like
// Get it starts a build that is due, so a controller with nothing to do becomes
// ready too. The request may be nil.
func (g *Guard[T]) Check(req *http.Request) error {
	ctx, cancel := context.WithTimeout(cmp.Or(req, &http.Request{}).Context(), checkTimeout)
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
	if g.isZero() {
		return errZeroGuard
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.lastFailure(); g.unusable == nil && err != nil && err.kind != ErrNotSynced {
		return err
	}
	return g.unusable
}

// Close stops reading the source, closes the value, and returns the errors of its
// [OnClose] functions. It cancels a running build without waiting for it. It does
// wait for replaced values that are being closed. A value that is in use is closed
// later, when its last [Guard.Use] returns. Further calls do nothing.
func (g *Guard[T]) Close() error {
	if g.isZero() {
		return errZeroGuard
	}
	g.mu.Lock()
	g.unusable = g.newFailure(ErrClosed, nil)
	wait := g.startClosing()
	g.mu.Unlock()
	return wait()
}

var errZeroGuard = misuse("the Guard is nil or zero; make it with New or NewFrom")

func (g *Guard[T]) isZero() bool { return g == nil || g.group == nil }

func (g *Guard[T]) enter(ctx context.Context) (*instance[T], error) {
	if g.isZero() {
		return nil, errZeroGuard
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unusable != nil {
		return nil, g.unusable
	}
	return g.acquire(ctx)
}

package lazyinit

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// Option configures a [Guard], a [Pool] or a [Keyed]. The zero Option does nothing.
// One with a bad argument makes every call report it.
type Option struct {
	apply func(*config)
}

// config is shared by all guards of a Keyed or a Pool. Its settings are read-only
// once the constructor has returned.
type config struct {
	name                                                          string
	timeout, firstBackoff, maxBackoff, rejectionPause, idleExpiry time.Duration
	keepLastGood                                                  bool
	sourceless                                                    bool // so a panic's value can hold none of the guard's credentials
	invalidateOn                                                  func(error) bool
	observers                                                     []func(context.Context, Event)
	clock                                                         clock.WithDelayedExecution
	misuse                                                        error // of the constructor

	streams feed.Streams
}

func newConfig(opts []Option) *config {
	c := &config{
		timeout:        30 * time.Second,
		firstBackoff:   500 * time.Millisecond,
		maxBackoff:     30 * time.Second,
		rejectionPause: 15 * time.Minute,
		clock:          clock.RealClock{},
	}
	c.observers = append(c.observers, failureLogger(c))
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(c)
		}
	}
	c.streams.Clock, c.streams.Timeout = c.clock, c.timeout
	return c
}

func (c *config) require(ok bool, problem string) {
	if !ok {
		c.misuse = errors.Join(c.misuse, errors.New(problem))
	}
}

func (c *config) isAuthFailure(err error) bool {
	return err != nil && c.invalidateOn != nil && c.invalidateOn(err)
}

func (c *config) err() error {
	if c.misuse == nil {
		return nil
	}
	return newFailure(c.name, errMisuse, c.misuse)
}

// sourceless returns the options for a constructor that takes no source, and
// wraps its builder.
func sourceless(nilBuild bool, opts []Option) []Option {
	return append(slices.Clip(opts), Option{func(c *config) {
		c.sourceless = true
		c.require(!nilBuild, "build is nil")
	}})
}

// WithName names the guard in errors, logs and events.
func WithName(name string) Option {
	return Option{func(c *config) { c.name = name }}
}

// WithTimeout bounds one build, one read of the source, and the context of an
// [OnCloseContext] function. The default is 30s.
func WithTimeout(timeout time.Duration) Option {
	return Option{func(c *config) {
		c.timeout = timeout
		c.require(timeout > 0, "WithTimeout: timeout must be more than 0")
	}}
}

// WithBackoff sets the pause after a failed build. It starts at first, doubles
// up to limit, and is shortened at random by up to a fifth. The defaults are
// 500ms and 30s.
func WithBackoff(first, limit time.Duration) Option {
	return Option{func(c *config) {
		c.firstBackoff, c.maxBackoff = first, limit
		c.require(first > 0, "WithBackoff: first must be more than 0")
		c.require(limit >= first, "WithBackoff: limit must not be less than first")
	}}
}

// WithRejectionPause sets the long pause that follows the first few rejections;
// see [Reject]. No pause after a rejection is longer. The default is 15m. Changed
// credentials end it.
func WithRejectionPause(pause time.Duration) Option {
	return Option{func(c *config) {
		c.rejectionPause = pause
		c.require(pause > 0, "WithRejectionPause: pause must be more than 0")
	}}
}

// WithKeepLastGood keeps serving the last good value while changed credentials
// are being tried, when they fail, and when they are deleted. The failure stays
// visible in the log, in [Guard.Err] and to observers. Deleting the Secret then
// no longer takes the controller's access away.
func WithKeepLastGood() Option {
	return Option{func(c *config) { c.keepLastGood = true }}
}

// WithInvalidateOn makes [Guard.Use] drop the value it passed, as [Guard.Invalidate]
// does, when the callback returns an error for which isAuthFailure is true. The
// callback is not run again. Such an error from the builder counts as if it had
// been marked by [Reject].
func WithInvalidateOn(isAuthFailure func(error) bool) Option {
	return Option{func(c *config) {
		c.invalidateOn = isAuthFailure
		c.require(isAuthFailure != nil, "WithInvalidateOn: isAuthFailure is nil")
	}}
}

// WithIdleExpiry makes a [Keyed] evict a key that has not been used for idle. A
// [Pool] closes only the client, and goes on waking its objects. A single [Guard]
// refuses it.
func WithIdleExpiry(idle time.Duration) Option {
	return Option{func(c *config) {
		c.idleExpiry = idle
		c.require(idle > 0, "WithIdleExpiry: idle must be more than 0")
	}}
}

// WithObserver adds a function that is told of every [Event]. It runs outside
// the guard's locks, possibly on several goroutines at once and on an
// informer's, so it must not block or call Close. A panic in it is logged and
// contained.
func WithObserver(observe func(context.Context, Event)) Option {
	return Option{func(c *config) {
		c.observers = append(c.observers, observe)
		c.require(observe != nil, "WithObserver: observe is nil")
	}}
}

package lazyinit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// Option configures a [Guard], a [Pool] or a [Keyed]. The zero Option does nothing.
// One with a bad argument makes every call report it.
type Option struct {
	apply func(*config) error
}

// config is shared by all guards of a Keyed or a Pool. Its settings are read-only
// once it is made.
type config struct {
	name           string
	timeout        time.Duration
	firstBackoff   time.Duration
	maxBackoff     time.Duration
	rejectionPause time.Duration
	idleExpiry     time.Duration
	keepLastGood   bool
	brake          bool
	invalidateOn   func(error) bool
	observers      []func(context.Context, Event)
	clock          clock.WithDelayedExecution

	streams  feed.Streams
	failures *failureLog
}

// newConfig returns a usable config even with an error, for the name in it.
func newConfig(opts []Option) (*config, error) {
	c := &config{
		timeout:        30 * time.Second,
		firstBackoff:   500 * time.Millisecond,
		maxBackoff:     30 * time.Second,
		rejectionPause: 15 * time.Minute,
		clock:          clock.RealClock{},
		failures:       newFailureLog(),
	}
	var first error
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if err := opt.apply(c); first == nil {
			first = err
		}
	}
	return c, first
}

// WithName names the guard in errors, logs and events.
func WithName(name string) Option {
	return Option{func(c *config) error {
		c.name = name
		return nil
	}}
}

// WithTimeout bounds one build, one read of the source, and the context of an
// [OnCloseContext] function. The default is 30s.
func WithTimeout(timeout time.Duration) Option {
	return Option{func(c *config) error {
		c.timeout = timeout
		return mustBePositive("WithTimeout: timeout", timeout)
	}}
}

// WithBackoff sets the pause after a failed build. It starts at first, doubles
// up to limit, and is shortened at random by up to a fifth. The defaults are
// 500ms and 30s.
func WithBackoff(first, limit time.Duration) Option {
	return Option{func(c *config) error {
		c.firstBackoff, c.maxBackoff = first, limit
		if limit < first {
			return fmt.Errorf("WithBackoff: limit %v is less than first %v", limit, first)
		}
		return mustBePositive("WithBackoff: first", first)
	}}
}

// WithRejectionPause sets the pause after a builder returns an error marked by
// [Reject]. The default is 15m. Changed credentials end it.
func WithRejectionPause(pause time.Duration) Option {
	return Option{func(c *config) error {
		c.rejectionPause = pause
		return mustBePositive("WithRejectionPause: pause", pause)
	}}
}

// WithKeepLastGood keeps serving the last good value while changed credentials
// are being tried, when they fail, and when they are deleted. The failure stays
// visible in the log, in [Guard.Err] and to observers. Deleting the Secret then
// no longer takes the controller's access away.
func WithKeepLastGood() Option {
	return Option{func(c *config) error {
		c.keepLastGood = true
		return nil
	}}
}

// WithInvalidateOn makes [Guard.Use] drop the value it passed when the callback
// returns an error for which isAuthFailure is true. The callback is not run again.
// Set [WithBrake] too.
func WithInvalidateOn(isAuthFailure func(error) bool) Option {
	return Option{func(c *config) error {
		if isAuthFailure == nil {
			return errors.New("WithInvalidateOn: isAuthFailure is nil")
		}
		c.invalidateOn = isAuthFailure
		return nil
	}}
}

// WithBrake stops a loop of logins that succeed while every call is refused,
// which can lock an account. Without it, each invalidation costs a login.
//
// From the second value in a row that is invalidated within a minute of its
// build, the guard pauses, and callers get [ErrRejected]. The pause starts at
// about a second and doubles up to the one set by [WithRejectionPause]. Changed
// credentials, or a value that lasts a minute, start the count again.
func WithBrake() Option {
	return Option{func(c *config) error {
		c.brake = true
		return nil
	}}
}

// WithIdleExpiry makes a [Keyed] forget keys that have not been used for idle,
// at the latest half as long again after that. A [Pool] closes only the client,
// and goes on waking its objects. A single [Guard] refuses it.
func WithIdleExpiry(idle time.Duration) Option {
	return Option{func(c *config) error {
		c.idleExpiry = idle
		return mustBePositive("WithIdleExpiry: idle", idle)
	}}
}

// WithObserver adds a function that is told of every [Event]. It runs outside
// the guard's locks, possibly on several goroutines at once and on an
// informer's, so it must not block or call Close. A panic in it is logged and
// contained.
func WithObserver(observe func(context.Context, Event)) Option {
	return Option{func(c *config) error {
		if observe == nil {
			return errors.New("WithObserver: observe is nil")
		}
		c.observers = append(c.observers, observe)
		return nil
	}}
}

func mustBePositive(argument string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%s is %v, want more than 0", argument, d)
	}
	return nil
}

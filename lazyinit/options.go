package lazyinit

import (
	"context"
	"time"
)

// Option configures a [Guard], a [Pool] or a [Keyed]. The zero Option does nothing.
// If an option has a bad argument, every call of the guard returns an error that names it.
type Option struct {
	apply func(*group)
}

// WithName names the guard in errors, logs and events.
func WithName(name string) Option {
	return Option{func(g *group) { g.name = name }}
}

// WithTimeout limits each build, each read of the source, and each
// [OnCloseContext] function. The default is 30s.
func WithTimeout(timeout time.Duration) Option {
	return Option{func(g *group) {
		g.timeout = timeout
		g.require(timeout > 0, "WithTimeout: timeout must be more than 0")
	}}
}

// WithBackoff sets the pause after a failed build. The pause starts at first and
// doubles up to limit. Each pause is shortened at random by up to a fifth. The
// defaults are 500ms and 30s.
func WithBackoff(first, limit time.Duration) Option {
	return Option{func(g *group) {
		g.firstBackoff, g.maxBackoff = first, limit
		g.require(first > 0, "WithBackoff: first must be more than 0")
		g.require(limit >= first, "WithBackoff: limit must not be less than first")
	}}
}

// WithRejectionPause sets the long pause that follows the first few rejections; see
// [Reject]. It also limits the shorter pauses before that one. The default is 15m.
// A change of the credentials ends the pause.
func WithRejectionPause(pause time.Duration) Option {
	return Option{func(g *group) {
		g.rejectionPause = pause
		g.require(pause > 0, "WithRejectionPause: pause must be more than 0")
	}}
}

// WithKeepLastGood keeps handing out the last good value while new credentials are
// being tried, after they have failed, and after the credentials have been deleted.
// The failure still shows in the log, in [Guard.Err] and to observers. With this
// option, deleting the Secret does not take away the controller's access.
func WithKeepLastGood() Option {
	return Option{func(g *group) { g.keepLastGood = true }}
}

// WithInvalidateOn says which errors mean that the backend refused the credentials.
// If a callback of [Guard.Use] returns such an error, the value that it used is
// dropped, as by [Guard.Invalidate]. The callback is not run again. If the builder
// returns such an error, it counts as one that was marked by [Reject].
func WithInvalidateOn(isAuthFailure func(error) bool) Option {
	return Option{func(g *group) {
		g.invalidateOn = isAuthFailure
		g.require(isAuthFailure != nil, "WithInvalidateOn: isAuthFailure is nil")
	}}
}

// WithIdleExpiry makes a [Keyed] evict a key that has not been used for the time
// idle. A [Pool] only closes the idle client, and still enqueues its objects when
// the credentials change. For a single [Guard] the option is an error.
func WithIdleExpiry(idle time.Duration) Option {
	return Option{func(g *group) {
		g.idleExpiry = idle
		g.require(idle > 0, "WithIdleExpiry: idle must be more than 0")
	}}
}

// WithObserver adds a function that is called with every [Event], outside the
// guard's lock. Several calls may run at once. A call may hold up an informer, so
// observe must not block or call Close. If it panics, the panic is recovered and logged.
func WithObserver(observe func(context.Context, Event)) Option {
	return Option{func(g *group) {
		g.observers = append(g.observers, observe)
		g.require(observe != nil, "WithObserver: observe is nil")
	}}
}

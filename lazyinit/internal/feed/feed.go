// Package feed is the contract between a guard and a source of credentials.
// It is private so that it can change while lazyinit.Source stays frozen.
package feed

import (
	"time"

	"k8s.io/utils/clock"
)

// Reading is what a source saw: Data, or Err in its place.
type Reading struct {
	// Data is only read, and only during Publish, so it may belong to a cache.
	Data map[string][]byte
	// Err matches lazyinit.ErrNoCredentials when they are known to be absent.
	// Any other error means that the source cannot tell.
	Err error
	// Revision orders readings that are published from several goroutines: a
	// guard drops one that is lower than the last it took.
	Revision uint64
}

// Subscriber is a guard, as its source sees it.
type Subscriber struct {
	// Publish runs observers, so call it without holding a lock.
	Publish func(Reading)
	Clock   clock.WithDelayedExecution
	// Timeout bounds one read.
	Timeout time.Duration
}

// Subscription is an open source. None of its functions blocks.
type Subscription struct {
	// Demand says that a caller needs the first reading. True promises one
	// within the subscriber's Timeout; false means "not synced yet".
	Demand func() bool
	// Refresh makes a polled source read again now. It is nil for a watch.
	Refresh func()
	Stop    func()
}

// Spec describes a source. Each guard opens a subscription of its own.
type Spec struct {
	name   string
	open   func(Subscriber) (Subscription, error)
	misuse error
}

// New describes the source that errors call name.
func New(name string, open func(Subscriber) (Subscription, error)) Spec {
	return Spec{name: name, open: open}
}

// Misused describes a source whose constructor got a bad argument.
func Misused(err error) Spec { return Spec{misuse: err} }

// Name returns what errors call the source.
func (s Spec) Name() string { return s.name }

// Misuse returns the error given to Misused.
func (s Spec) Misuse() error { return s.misuse }

// IsZero reports whether no constructor made s.
func (s Spec) IsZero() bool { return s.open == nil && s.misuse == nil }

// Open subscribes. It may publish before it returns.
func (s Spec) Open(to Subscriber) (Subscription, error) { return s.open(to) }

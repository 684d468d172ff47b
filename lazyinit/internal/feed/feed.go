// Package feed is the contract between a guard and a source of credentials.
// It is private so that it can change while lazyinit.Source stays frozen.
package feed

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/utils/clock"
)

// ErrUnnamed marks the misuse of an empty name, which an optional source may have.
var ErrUnnamed = errors.New("set it, or mark the source Optional")

// Reading is what a source saw: Data, or Err in its place. Its maps are only
// read, so they may belong to a cache.
type Reading struct {
	Data map[string][]byte
	// Err matches lazyinit.ErrNoCredentials when they are known to be absent.
	// Any other error means that the source cannot tell.
	Err error
	// Earlier is the Data from before such an error, for a guard that came late.
	Earlier map[string][]byte
	// Revision orders readings that are published from several goroutines: a
	// guard drops one that is lower than the last it took.
	Revision uint64
	// More says that another part of the same guard gets this reading next.
	More bool
}

// Subscriber is one part of a guard, as its source sees it.
type Subscriber struct {
	// Publish runs observers, so call it without holding a lock.
	Publish func(Reading)
	// Guard is equal for the parts of one guard.
	Guard any
	// Scrubbing is the context for the user's code. Under it, safe removes the
	// guard's credentials from a panic.
	Scrubbing context.Context
	// Streams is common to all guards of a Keyed or a Pool, as are the fields below.
	Streams *Streams
	Clock   clock.WithDelayedExecution
	// Timeout bounds one read.
	Timeout time.Duration
}

// Broadcast publishes r to all. A guard that joins one Secret under two names
// sees a single change.
func Broadcast(all []*Subscriber, r Reading) {
	last := make(map[any]*Subscriber, len(all))
	for _, to := range all {
		last[to.Guard] = to
	}
	for _, to := range all {
		r.More = last[to.Guard] != to
		to.Publish(r)
	}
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

// Part describes one object, directory or value that a guard reads.
type Part struct {
	// Name is what errors call it.
	Name string
	// Open subscribes. It may publish before it returns.
	Open func(Subscriber) (Subscription, error)
	// Misuse is set instead of Open if the constructor got a bad argument.
	Misuse error
	// Path is its name in a join, and goes before each of its keys.
	Path     string
	Optional bool
	// Public lists the keys that are not secret, each with all below it. The
	// empty key is above all others.
	Public []string
}

// Spec describes a source. The zero Spec has no parts.
type Spec struct{ parts []Part }

// Of describes a source with these parts.
func Of(parts ...Part) Spec { return Spec{parts} }

// New describes a source of one part, which errors call name.
func New(name string, open func(Subscriber) (Subscription, error)) Spec {
	return Of(Part{Name: name, Open: open})
}

// Misused describes a source whose constructor got a bad argument.
func Misused(err error) Spec { return Of(Part{Misuse: err}) }

// Parts returns a shallow copy of the parts.
func (s Spec) Parts() []Part { return slices.Clone(s.parts) }

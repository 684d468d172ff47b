package lazyinit

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// group is what all guards of a Keyed or a Pool share. A single Guard has a group
// of its own.
type group struct {
	// The options set these fields, which are read-only afterwards.
	name                                                          string
	timeout, firstBackoff, maxBackoff, rejectionPause, idleExpiry time.Duration
	keepLastGood                                                  bool
	invalidateOn                                                  func(error) bool
	observers                                                     []func(context.Context, Event)
	clock                                                         clock.WithDelayedExecution

	// allClosing counts the values that are being closed in the background.
	allClosing sync.WaitGroup

	// mu protects the fields below, and all state of the group's guards, streams and
	// table. No builder, closer, observer or source function runs while it is held.
	mu mutex
	// unusable is the error of every call, if the constructor was misused or Close
	// has been called.
	unusable      error
	sharedStreams map[any]*feed.Stream // by the ID of their part
	listeners     sets.Set[*listener]  // empty outside a Pool
}

func newGroup(opts []Option) *group {
	g := &group{
		timeout:        30 * time.Second,
		firstBackoff:   500 * time.Millisecond,
		maxBackoff:     30 * time.Second,
		rejectionPause: 15 * time.Minute,
		clock:          clock.RealClock{},
		sharedStreams:  map[any]*feed.Stream{},
		listeners:      sets.New[*listener](),
	}
	g.observers = append(g.observers, g.failureLogger())
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(g)
		}
	}
	return g
}

// require checks an argument of the constructor. The first problem is reported.
func (g *group) require(ok bool, problem string) {
	if !ok && g.unusable == nil {
		g.unusable = newFailure(g.name, errMisuse, errors.New(problem))
	}
}

func (g *group) isAuthFailure(err error) bool {
	return err != nil && g.invalidateOn != nil && g.invalidateOn(err)
}

// after calls fn with the mutex held, unless the timer is stopped in time.
func (g *group) after(delay time.Duration, fn func()) clock.Timer {
	return g.clock.AfterFunc(delay, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		fn()
	})
}

func stop(timer clock.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

// mutex can put off calls until it is unlocked. That is how observers and queues
// hear of a change only after it has been made, and outside the lock.
type mutex struct {
	sync.Mutex
	deferred []func()
}

func (m *mutex) afterUnlock(fn func()) { m.deferred = append(m.deferred, fn) }

func (m *mutex) Unlock() {
	deferred := m.deferred
	m.deferred = nil
	m.Mutex.Unlock()
	for _, fn := range deferred {
		fn()
	}
}

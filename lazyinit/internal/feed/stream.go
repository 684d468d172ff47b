package feed

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Stream carries the readings of one part to the guards that follow it.
type Stream struct {
	Clock clock.WithDelayedExecution
	// Timeout limits one read.
	Timeout time.Duration
	// Refreshes receives the calls of Refresh. A polled part sets it when it starts.
	Refreshes chan struct{}

	// Mutex is the followers' own mutex. It protects the fields below.
	Mutex  sync.Locker
	Latest Reading
	// Stop is set while the part is running. It ends the context that the part was
	// started with, and a part may add to it. It is called without the mutex.
	Stop func()
	// Followers maps each guard to the function that makes it look at Latest.
	Followers map[any]func()
}

// Start starts p, unless it is running. The caller holds the mutex.
func (s *Stream) Start(ctx context.Context, p Part) {
	if s.Stop == nil {
		ctx, s.Stop = context.WithCancel(ctx)
		s.Latest = p.Start(ctx, s)
	}
}

// Publish replaces the latest reading. If r has neither Data nor Absent, only the
// error is replaced, so an outage does not lose what was last read.
func (s *Stream) Publish(r Reading) {
	s.PublishCurrent(func() Reading { return r })
}

// PublishCurrent is Publish for a part that publishes from several goroutines. It
// calls read under the mutex, so an older reading never replaces a newer one.
func (s *Stream) PublishCurrent(read func() Reading) {
	s.Mutex.Lock()
	defer s.Mutex.Unlock()
	r := read()
	if r.Data == nil && r.Absent == nil {
		// In an outage thousands of watchers repeat their errors. Each follower would
		// search each repeat for secrets, with the mutex held.
		if r.Err != nil && fmt.Sprint(r.Err) == fmt.Sprint(s.Latest.Err) {
			return
		}
		r.Data, r.Absent = s.Latest.Data, s.Latest.Absent
	}
	s.Latest = r
	for _, changed := range s.Followers {
		changed()
	}
}

// AfterTimeout calls cancel and publishes an outage, unless the timer is stopped
// in time. Callers then get an answer even if a read ignores its context.
func (s *Stream) AfterTimeout(cancel context.CancelCauseFunc) clock.Timer {
	return s.Clock.AfterFunc(s.Timeout, func() {
		err := fmt.Errorf("no answer after %v: %w", s.Timeout, context.DeadlineExceeded)
		cancel(err)
		s.Publish(Reading{Err: err})
	})
}

// Refresh makes a polled part read again now. The reading is pending until it has.
// A part that is failing keeps its own schedule. The caller holds the mutex.
func (s *Stream) Refresh() {
	if s.Latest.Err == nil {
		select {
		case s.Refreshes <- struct{}{}:
			s.Latest.Pending = true
		default:
		}
	}
}

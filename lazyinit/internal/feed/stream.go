package feed

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
)

// Streams lets guards that read the same thing share one reader. All guards of a
// Keyed or a Pool have the same Streams.
type Streams struct {
	Clock clock.WithDelayedExecution
	// Timeout bounds one read.
	Timeout time.Duration

	// mu also guards the fields of each stream.
	mu   sync.Mutex
	open map[any]*Stream
}

// Stream holds the latest reading of one reader.
type Stream struct {
	*Streams
	// Refreshes receives the calls of Refresh. It is nil unless the source is polled.
	Refreshes chan struct{}

	id        any
	read      func(context.Context, *Stream)
	cancel    context.CancelFunc // nil until read has been started
	followers sets.Set[*Follower]
	latest    Reading
}

// Follower is one guard's [Subscription] to a stream.
type Follower struct {
	*Stream
	changed func()
}

// Follow subscribes to the stream id. The first follower's read runs on a
// goroutine from the first Start until the last Stop.
func (s *Streams) Follow(id any, changed func(), read func(context.Context, *Stream)) *Follower {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[any]*Stream{}
	}
	if s.open[id] == nil {
		s.open[id] = &Stream{Streams: s, id: id, read: read, followers: sets.New[*Follower](), latest: Reading{Pending: true}}
	}
	f := &Follower{s.open[id], changed}
	f.followers.Insert(f)
	return f
}

// Changed has the followers of the stream id, if any, read again.
func (s *Streams) Changed(id any) {
	var followers []*Follower
	s.mu.Lock()
	if stream := s.open[id]; stream != nil {
		followers = stream.followers.UnsortedList()
	}
	s.mu.Unlock()
	for _, f := range followers {
		f.changed()
	}
}

// Publish replaces the reading.
func (s *Stream) Publish(r Reading) {
	s.mu.Lock()
	s.latest = r
	s.mu.Unlock()
	s.Changed(s.id)
}

// SetError says why the source cannot be read, or with nil that it can be read
// again. What was last read stays.
func (s *Stream) SetError(err error) {
	s.mu.Lock()
	s.latest.Err, s.latest.Pending = err, false
	s.mu.Unlock()
	s.Changed(s.id)
}

// AfterTimeout calls cancel and reports an outage, unless the timer is stopped in
// time. So callers get an answer even from a read that ignores its context.
func (s *Stream) AfterTimeout(cancel context.CancelCauseFunc) clock.Timer {
	return s.Clock.AfterFunc(s.Timeout, func() {
		err := fmt.Errorf("no answer after %v: %w", s.Timeout, context.DeadlineExceeded)
		cancel(err)
		s.SetError(err)
	})
}

// Read returns the latest reading.
func (s *Stream) Read() Reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

// Start starts the reader, unless it is running.
func (s *Stream) Start(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cancel == nil {
		ctx, s.cancel = context.WithCancel(ctx)
		go s.read(ctx, s)
	}
}

// Refresh leaves a failing source alone, since that keeps its own schedule.
func (s *Stream) Refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest.Err == nil {
		select {
		case s.Refreshes <- struct{}{}:
			s.latest.Pending = true
		default:
		}
	}
}

// Stop ends the subscription, and the reader with its last follower.
func (f *Follower) Stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.followers.Delete(f)) == 0 {
		delete(f.open, f.id)
		if f.cancel != nil {
			f.cancel()
		}
	}
}

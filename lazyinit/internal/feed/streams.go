package feed

import (
	"context"
	"slices"
	"sync"
)

// Streams lets guards that read the same thing share one reader. The zero value
// is ready to use.
type Streams struct {
	mu   sync.Mutex
	open map[any]*stream
}

type stream struct {
	stop        context.CancelFunc
	subscribers []*Subscriber
	last        Reading // its Revision is 0 before the first
}

// Follow publishes the readings of the stream id until ctx ends, starting with
// the latest. The first follower starts read, and the last to go cancels it.
func (s *Streams) Follow(ctx context.Context, id any, to *Subscriber, read func(ctx context.Context, publish func(Reading))) {
	s.mu.Lock()
	st := s.open[id]
	if st == nil {
		readCtx, stop := context.WithCancel(context.Background())
		st = &stream{stop: stop}
		if s.open == nil {
			s.open = map[any]*stream{}
		}
		s.open[id] = st
		go read(readCtx, func(r Reading) { s.publish(st, r) })
	}
	st.subscribers = append(st.subscribers, to)
	last := st.last
	s.mu.Unlock()

	context.AfterFunc(ctx, func() { s.leave(id, to) })
	if last.Revision > 0 {
		to.Publish(last)
	}
}

func (s *Streams) publish(st *stream, r Reading) {
	s.mu.Lock()
	r.Revision = st.last.Revision + 1
	st.last = r
	subscribers := slices.Clone(st.subscribers)
	s.mu.Unlock()
	Broadcast(subscribers, r)
}

func (s *Streams) leave(id any, to *Subscriber) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.open[id]
	st.subscribers = slices.DeleteFunc(st.subscribers, func(other *Subscriber) bool { return other == to })
	if len(st.subscribers) == 0 {
		st.stop()
		delete(s.open, id)
	}
}

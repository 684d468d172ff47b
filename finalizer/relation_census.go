package finalizer

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// A list of more objects than this is costly enough to be spaced out.
	largeList = 100
	// After a large list, the next waits this many times as long as it took,
	// so that listing takes a bounded share of the API server's time.
	pauseFactor = 6
	maxPause    = 5 * time.Second
	// answerLifetime bounds how old an answer may be, and for how long memory
	// is kept for parents that never come for theirs.
	answerLifetime = 10 * time.Second
	// childlessLifetime is the same bound for a parent that is stuck further on.
	childlessLifetime = 5 * time.Minute
)

// A census shares consistent lists between terminating parents.
//
// A terminating parent admits no child. So any list that began after it was
// known to be terminating shows every child that may ever hold something of
// it, and one list can answer for all such parents.
type census struct {
	clock clock.WithDelayedExecution
	list  func(ctx context.Context, namespace string) (*listing, error)

	mu        sync.Mutex
	scopes    map[string]*scope   // By the namespace listed.
	childless map[ref]clock.Timer // Stuck parents that need no further list.
}

// A listing is the outcome of one consistent list.
type listing struct {
	children index
	size     int
	// terminating holds the parents that the list itself shows to be so,
	// which happens when parents and children are of one kind.
	terminating []ref
}

type scope struct {
	asked   map[ref]struct{} // Parents known to be terminating, for the next list.
	answers map[ref][]member
	running chan struct{} // Closed when the list in flight ends; nil if there is none.
	spacing time.Duration // The pause after the last list.
	ended   time.Time
	expiry  clock.Timer
}

// pause returns how long a terminating parent should stay away before it calls
// childrenOf. Meanwhile the caller's workers reach other parents, which the
// same list can then serve.
func (c *census) pause(namespace string, parent ref) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scopes[namespace]
	if s == nil || c.childless[parent] != nil {
		return 0
	}
	if _, answered := s.answers[parent]; answered {
		return 0
	}
	s.asked[parent] = struct{}{}
	if s.running != nil {
		return s.spacing / pauseFactor
	}
	return max(s.spacing-c.clock.Since(s.ended), 0)
}

// childrenOf returns the children of a terminating parent. fresh is true if the
// list was made during this call.
func (c *census) childrenOf(ctx context.Context, namespace string, parent ref) (children []member, fresh bool, err error) {
	for {
		c.mu.Lock()
		if c.childless[parent] != nil {
			c.mu.Unlock()
			return nil, false, nil
		}
		s := c.scope(namespace)
		if children, answered := s.answers[parent]; answered {
			c.mu.Unlock()
			return children, false, nil
		}
		s.asked[parent] = struct{}{}
		running := s.running
		if running == nil {
			asked := s.asked
			s.asked, s.running = map[ref]struct{}{}, make(chan struct{})
			c.mu.Unlock()
			children, err := c.take(ctx, namespace, s, asked, parent)
			return children, true, err
		}
		c.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
}

func (c *census) scope(namespace string) *scope {
	if c.scopes == nil {
		c.scopes = map[string]*scope{}
	}
	if c.scopes[namespace] == nil {
		c.scopes[namespace] = &scope{asked: map[ref]struct{}{}, answers: map[ref][]member{}}
	}
	return c.scopes[namespace]
}

// take makes one list on behalf of the parents in asked.
func (c *census) take(ctx context.Context, namespace string, s *scope, asked map[ref]struct{}, caller ref) ([]member, error) {
	answers := map[ref][]member{}
	var spacing time.Duration
	// Deferred, because the list calls users' code, which may panic.
	defer func() { c.publish(namespace, s, answers, spacing) }()

	began := c.clock.Now()
	found, err := c.list(ctx, namespace)
	if err != nil {
		return nil, err
	}
	if found.size > largeList {
		spacing = min(pauseFactor*c.clock.Since(began), maxPause)
	}
	for _, parent := range found.terminating {
		if len(found.children.childrenOf(parent)) == 0 {
			answers[parent] = nil
		}
	}
	for parent := range asked {
		answers[parent] = found.children.childrenOf(parent)
	}
	return answers[caller], nil
}

// publish ends the list in flight. Answers from earlier lists stay until they
// are used or the scope expires, which is why a scope's life is not extended.
func (c *census) publish(namespace string, s *scope, answers map[ref][]member, spacing time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for parent, children := range answers {
		s.answers[parent] = children
	}
	close(s.running)
	s.running, s.spacing, s.ended = nil, spacing, c.clock.Now()
	if s.expiry == nil {
		s.expiry = c.clock.AfterFunc(answerLifetime, func() { c.expire(namespace, s) })
	}
}

func (c *census) expire(namespace string, s *scope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.running == nil {
		delete(c.scopes, namespace)
		return
	}
	s.answers, s.expiry = map[ref][]member{}, nil // The list in flight sets a new timer.
}

// endPass drops a parent's answer, so that its next pass sees late children.
//
// The exception is a stuck parent that a large list found childless, which no
// admitted child can change. Its next pass would pause, and a pause is a success
// to the caller, who would reset the backoff for a failing step.
func (c *census) endPass(namespace string, parent ref, stuck bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	expiry := c.childless[parent]
	if expiry != nil && !stuck {
		expiry.Stop()
		delete(c.childless, parent)
	}
	s := c.scopes[namespace]
	if s == nil {
		return
	}
	if children, answered := s.answers[parent]; answered && len(children) == 0 && stuck && s.spacing > 0 && expiry == nil {
		c.keepChildless(parent)
	}
	delete(s.answers, parent)
	delete(s.asked, parent)
}

func (c *census) keepChildless(parent ref) {
	if c.childless == nil {
		c.childless = map[ref]clock.Timer{}
	}
	c.childless[parent] = c.clock.AfterFunc(childlessLifetime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.childless, parent)
	})
}

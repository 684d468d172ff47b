package finalizer

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// A list of more objects or bytes than these is costly enough to be spaced out.
	largeList      = 100
	largeListBytes = 128 << 10
	// After a large list, the next waits this many times as long as it took,
	// so that listing takes a bounded share of the API server's time.
	pauseFactor = 6
	// A pause is cut off at maxPause, or more after a list of thousands.
	maxPause       = 5 * time.Second
	pausePerObject = time.Millisecond
	// answerLifetime bounds how old an answer may be. An empty one from a long
	// list lasts longer, since its askers take longer to come for theirs.
	answerLifetime    = 10 * time.Second
	lifetimePerObject = 50 * time.Millisecond
	// maxLifetime is also the bound for an asker that is stuck further on.
	maxLifetime = 5 * time.Minute
)

// A census shares consistent lists between objects that each ask which others,
// described as M, still depend on them.
//
// An object asks only once it takes no new dependents, as when a parent is
// terminating. So any list that began after it asked shows all that it must wait
// for, and one list can answer for every such object.
type census[M any] struct {
	clock clock.WithDelayedExecution
	// list makes one consistent list. It answers for each of asked, and may for others.
	list func(ctx context.Context, namespace string, asked []ref) (map[ref][]M, listCost, error)
	// now is the store's clock, by which lists are timed.
	now func() time.Time

	mu     sync.Mutex
	scopes map[string]*scope[M] // By the namespace listed.
	free   map[ref]clock.Timer  // Stuck askers that need no further list.
}

// A listCost tells a large list from a small one.
type listCost struct{ objects, bytes int }

func (c *listCost) add(obj Object) {
	if c.objects++; !c.large() {
		encoded, _ := json.Marshal(obj) // It was decoded a moment ago.
		c.bytes += len(encoded)
	}
}

func (c listCost) large() bool { return c.objects > largeList || c.bytes > largeListBytes }

type scope[M any] struct {
	asked   map[ref]struct{} // For the next list.
	answers map[ref]answer[M]
	running chan struct{} // Closed when the list in flight ends; nil if there is none.
	spacing time.Duration // The pause after the last list.
	ended   time.Time
	expiry  clock.Timer
}

type answer[M any] struct {
	found   []M
	expires time.Time
}

func (s *scope[M]) answerFor(asker ref, now time.Time) ([]M, bool) {
	a, ok := s.answers[asker]
	return a.found, ok && now.Before(a.expires)
}

// pause returns how long an asker should stay away before it calls ask.
// Meanwhile the caller's workers reach others, which the same list can then serve.
func (c *census[M]) pause(namespace string, asker ref) time.Duration {
	now := c.clock.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scopes[namespace]
	if s == nil || c.free[asker] != nil {
		return 0
	}
	if _, answered := s.answerFor(asker, now); answered {
		return 0
	}
	s.asked[asker] = struct{}{}
	if s.running != nil {
		return s.spacing / pauseFactor
	}
	return max(s.spacing-now.Sub(s.ended), 0)
}

// ask returns what depends on asker. fresh is true if the list was made during this call.
func (c *census[M]) ask(ctx context.Context, namespace string, asker ref) (found []M, fresh bool, err error) {
	for {
		now := c.clock.Now()
		c.mu.Lock()
		if c.free[asker] != nil {
			c.mu.Unlock()
			return nil, false, nil
		}
		s := c.scope(namespace)
		if found, answered := s.answerFor(asker, now); answered {
			c.mu.Unlock()
			return found, false, nil
		}
		s.asked[asker] = struct{}{}
		running := s.running
		if running == nil {
			asked := slices.Collect(maps.Keys(s.asked))
			s.asked, s.running = map[ref]struct{}{}, make(chan struct{})
			c.mu.Unlock()
			answers, err := c.take(ctx, namespace, s, asked)
			return answers[asker], true, err
		}
		c.mu.Unlock()
		select {
		case <-running:
		case <-ctx.Done():
			return nil, false, ctx.Err()
		}
	}
}

func (c *census[M]) scope(namespace string) *scope[M] {
	if c.scopes == nil {
		c.scopes = map[string]*scope[M]{}
	}
	if c.scopes[namespace] == nil {
		c.scopes[namespace] = &scope[M]{asked: map[ref]struct{}{}, answers: map[ref]answer[M]{}}
	}
	return c.scopes[namespace]
}

// take makes one list on behalf of those in asked.
func (c *census[M]) take(ctx context.Context, namespace string, s *scope[M], asked []ref) (answers map[ref][]M, err error) {
	var cost listCost
	began := c.now()
	// Deferred, because the list calls users' code, which may panic.
	defer func() { c.publish(namespace, s, answers, cost, began) }()
	found, spent, err := c.list(ctx, namespace, asked)
	if err != nil {
		return nil, err
	}
	cost = spent
	return found, nil
}

// publish ends the list in flight. Answers from earlier lists stay until they are
// used or expire, and the scope goes with the last of them.
func (c *census[M]) publish(namespace string, s *scope[M], answers map[ref][]M, cost listCost, began time.Time) {
	now, objects := c.clock.Now(), time.Duration(cost.objects)
	c.mu.Lock()
	defer c.mu.Unlock()
	close(s.running)
	s.running, s.spacing, s.ended = nil, 0, now
	if cost.large() {
		s.spacing = min(pauseFactor*c.now().Sub(began), max(maxPause, objects*pausePerObject))
	}

	for asker, found := range answers {
		lifetime := answerLifetime
		if len(found) == 0 {
			lifetime = min(max(lifetime, objects*lifetimePerObject), maxLifetime)
		}
		s.answers[asker] = answer[M]{found, now.Add(lifetime)}
	}
	keep := s.spacing + answerLifetime
	maps.DeleteFunc(s.answers, func(_ ref, a answer[M]) bool {
		keep = max(keep, a.expires.Sub(now))
		return !now.Before(a.expires)
	})
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.expiry = c.clock.AfterFunc(keep, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if s.running == nil && c.scopes[namespace] == s { // A list in flight sets a new timer.
			delete(c.scopes, namespace)
		}
	})
}

// endPass drops an asker's answer, so that its next pass sees latecomers.
//
// The exception is a stuck asker for which a large list found nothing. Its next
// pass would pause, and a pause is a success to the caller, who would reset the
// backoff for a failing step.
func (c *census[M]) endPass(namespace string, asker ref, stuck bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	expiry := c.free[asker]
	if expiry != nil && !stuck {
		expiry.Stop()
		delete(c.free, asker)
	}
	s := c.scopes[namespace]
	if s == nil {
		return
	}
	if a, answered := s.answers[asker]; answered && len(a.found) == 0 && stuck && s.spacing > 0 && expiry == nil {
		c.keepFree(asker)
	}
	delete(s.answers, asker)
	if !stuck {
		delete(s.asked, asker)
	}
}

func (c *census[M]) keepFree(asker ref) {
	if c.free == nil {
		c.free = map[ref]clock.Timer{}
	}
	c.free[asker] = c.clock.AfterFunc(maxLifetime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.free, asker)
	})
}

package crashtest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// journal is what a run shares with its controller's transport.
type journal struct {
	namespace string
	fault     fault

	stage, inFlight atomic.Int64
	answered        atomic.Bool  // A request has returned since the last tick.
	news            atomic.Bool  // So has another sign of work: a first request for something, or the fault.
	matched         atomic.Int64 // Writes like the fault's target, less those that failed.
	struck          atomic.Bool
	reacting        atomic.Bool // The controller has neither written nor rested since its start or the fault.
	blind           atomic.Bool // A watch was broken, and has not been opened again.

	tracked shared[ref] // Collections in the namespace, and objects created elsewhere.
	writes  shared[request]
	watched shared[string] // The resource of each batch of events.
	story   shared[string]
}

// shared is a list that is safe for concurrent use.
type shared[T any] struct {
	mu    sync.Mutex
	items []T
}

func (s *shared[T]) add(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items = append(s.items, item)
}

func (s *shared[T]) all() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.items)
}

func (s *shared[T]) take() (items []T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	items, s.items = s.items, nil
	return items
}

func (j *journal) track(at ref) {
	if at.namespace == j.namespace {
		at.name = ""
	}
	if !j.tracks(at) {
		j.tracked.add(at)
	}
}

func (j *journal) tracks(at ref) bool { return slices.ContainsFunc(j.tracked.all(), at.same) }

func (r ref) same(other ref) bool {
	other.resource.Version = r.resource.Version
	return r == other
}

// concerns is false for a write to an object that another test left in another namespace.
func (j *journal) concerns(w request) bool {
	return !w.bookkeeping() && (w.namespace == j.namespace || w.namespace == "" || w.verb == "create" || j.tracks(w.ref))
}

// strikes reports whether the run's fault is of one of these kinds and is due now.
func (j *journal) strikes(due bool, kinds ...string) bool {
	if !due || !slices.Contains(kinds, j.fault.kind) || j.struck.Swap(true) {
		return false
	}
	j.news.Store(true)
	j.reacting.Store(true)
	return true
}

// tell adds a line to the story. Those that may be left out are indented.
func (j *journal) tell(format string, args ...any) { j.story.add(fmt.Sprintf(format, args...)) }

// numberedStory leaves out the middle of each long row of indented lines.
func (j *journal) numberedStory() (out string) {
	const kept, gap = 4, "     ...\n"
	story := j.story.all()
	for i, line := range story {
		if i >= len(story)-kept || slices.ContainsFunc(story[max(0, i-kept):i+kept+1], func(l string) bool { return l[0] != ' ' }) {
			out += fmt.Sprintf("%3d. %s\n", i+1, line)
		} else if !strings.HasSuffix(out, gap) {
			out += gap
		}
	}
	return out
}

package crashtest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/internal/text"
)

// journal is the part of a run that the controller's transport uses too.
type journal struct {
	*sweep
	namespace string
	trial     atomic.Pointer[trial] // The fault that is due, or else the one that came last.

	inFlight     atomic.Int64                  // The number of requests under way.
	answered     atomic.Bool                   // A request has returned since the last tick.
	working      atomic.Bool                   // Since the last tick there was a new kind of request, a fault or a garbage collection.
	reacting     atomic.Bool                   // The controller has neither written nor become idle since its start or the fault.
	held         atomic.Pointer[chan struct{}] // While this is set, the fault's watches wait for it to close.
	watchDown    atomic.Bool                   // A watch was broken, and has not been opened again.
	watchExpired atomic.Bool                   // A watch was broken, and must not continue from where it was.
	oldVersion   atomic.Value                  // The resourceVersion that the fault oldState goes back to.
	warned       atomic.Bool                   // The controller has sent a Warning Event.

	tracked  shared[ref] // The collections in the namespace, and the objects created elsewhere, that make up the state.
	writes   shared[request]
	created  shared[string] // The resource of each object that the controller has created.
	rejected shared[string] // The writes that the server will never accept, with its reasons.
	watched  shared[string] // The resource of each batch of watch events.
	story    shared[string]
	contents sync.Map // The values of each object after its last write.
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

// concerns is false for Events and Leases, and for an object that another test left in another namespace.
func (j *journal) concerns(w request) bool {
	return !w.bookkeeping() && (w.namespace == j.namespace || w.namespace == "" || w.verb == "create" || j.tracks(w.ref))
}

// holdWatches holds back the events of the watches that the fault names.
func (j *journal) holdWatches() {
	held := make(chan struct{})
	j.held.Store(&held)
}

// tell adds a line to the story. An indented line may be left out of a long story.
func (j *journal) tell(format string, args ...any) { j.story.add(fmt.Sprintf(format, args...)) }

// changes takes the result of a write, and returns the values that the write has removed
// and added, as "-spec.size=1" and "+spec.size=2". An object's first write has none.
func (j *journal) changes(written *unstructured.Unstructured) (changes []string) {
	key, now := written.GetKind()+string(written.GetUID()), sets.New[string]()
	for _, l := range leaves(leaf{""}, content(written), strings.Clone) {
		now.Insert(strings.TrimPrefix(strings.Join(l, ""), "."))
	}
	if before, known := j.contents.Swap(key, now); known {
		for _, value := range sets.List(now.SymmetricDifference(before.(sets.Set[string]))) {
			if !now.Has(value) {
				changes = append(changes, "-"+value)
			} else if !strings.HasPrefix(value, "metadata.deletion") { // Those fields came from an earlier delete.
				changes = append(changes, "+"+value)
			}
		}
	}
	return changes
}

// summary fits changes into a line of the story.
func summary(changes []string) string {
	return text.Flat(strings.Join(append([]string{""}, changes...), "  "), 300)
}

// numberedStory returns the story, without the middle of each long sequence of indented lines.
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

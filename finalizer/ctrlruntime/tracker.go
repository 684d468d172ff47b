package ctrlruntime

import (
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/tombstone"
)

// A tracker knows which objects, and which of their events, the user's predicates
// have let through. The watches that Complete adds must not get around those.
type tracker struct {
	finalizer string

	mu      sync.Mutex
	objects map[types.NamespacedName]*tracked
}

// tracked is what is known of one object. The tracker's lock guards the versions.
type tracked struct {
	// reconciled is the newest version that a reconcile has seen. It is empty before the first.
	reconciled string
	// changed is the version in which the object was deleted or lost the finalizer.
	// While that is newer than reconciled, a predicate has dropped the event or
	// the object is in the queue already.
	changed string
	// expected is the version in the last event of another informer of the kind.
	expected   string
	expectedAt time.Time

	// Only a reconcile of the object uses the rest.
	conditionState
	// uses has the requests for what the object uses, if no watch releases them.
	uses sets.Set[types.NamespacedName]
}

// track needs the lock.
func (t *tracker) track(key types.NamespacedName) *tracked {
	if t.objects[key] == nil {
		t.objects[key] = &tracked{uses: sets.New[types.NamespacedName]()}
	}
	return t.objects[key]
}

// noteVersion notes that a reconcile has seen a version of an object, which is empty if it
// was not found. If the event was for a newer one, lag is how long to wait for that.
func (t *tracker) noteVersion(key types.NamespacedName, version string) (state *tracked, lag time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state = t.track(key)
	if backend.MayBeOlder(version, state.expected) {
		// The delay doubles, and an object that is still not there after an hour has gone.
		if lag = time.Since(state.expectedAt) + 10*time.Millisecond; lag < time.Hour {
			return state, lag
		}
	}
	state.reconciled, state.expected = version, ""
	return state, 0
}

// expect notes the version in another informer's event, which is empty for a deletion.
func (t *tracker) expect(key types.NamespacedName, version string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if version != "" || t.objects[key] != nil {
		state := t.track(key)
		state.expected, state.expectedAt = version, time.Now()
	}
}

func (t *tracker) forget(key types.NamespacedName) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.track(key).expected == "" {
		delete(t.objects, key)
	}
}

// ifTracked calls use with the lock held, and returns its answer or else false.
func (t *tracker) ifTracked(key types.NamespacedName, use func(*tracked) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.objects[key] != nil && use(t.objects[key])
}

// ifLetThrough drops the key of an object that the predicates have never let
// through, or whose deletion or loss of the finalizer they have hidden.
func (t *tracker) ifLetThrough(enqueue wiring.Enqueue) wiring.Enqueue {
	return func(key types.NamespacedName) {
		if t.ifTracked(key, func(s *tracked) bool { return s.reconciled != "" && !backend.MayBeOlder(s.reconciled, s.changed) }) {
			enqueue(key)
		}
	}
}

// handler is for the informer of the controller's own kind. It enqueues an object
// that has gone, so that it is forgotten.
func (t *tracker) handler(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	return cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(before, after any) {
			old, obj := before.(metav1.Object), after.(metav1.Object)
			stripped := slices.Contains(old.GetFinalizers(), t.finalizer) && !slices.Contains(obj.GetFinalizers(), t.finalizer)
			if old.GetDeletionTimestamp() == nil && (obj.GetDeletionTimestamp() != nil || stripped) {
				t.ifTracked(objects.Key(obj), func(s *tracked) bool {
					s.changed = obj.GetResourceVersion()
					return true
				})
			}
		},
		DeleteFunc: func(event any) {
			event, _ = tombstone.Unwrap(event)
			obj, ok := event.(metav1.Object)
			if ok && t.ifTracked(objects.Key(obj), func(*tracked) bool { return true }) {
				enqueue(objects.Key(obj))
			}
		},
	}
}

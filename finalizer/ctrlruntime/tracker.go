package ctrlruntime

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/tombstone"
)

// A tracker keeps a controller's memory of each object. From it, Complete's own watches
// tell whether the user's predicates may have paused the object, and so must not enqueue it.
type tracker struct {
	finalizer  string
	predicates predicateClass

	mu      sync.Mutex
	objects map[types.NamespacedName]*tracked
}

// tracked is what is known of one object. The tracker's lock guards the resource versions.
type tracked struct {
	// reconciled is the newest version that a reconcile has seen. It is empty before the
	// first reconcile, and once the object is gone.
	reconciled string
	// mayPause is the version of the last update that a predicate may have dropped as a pause.
	mayPause string
	// pausedAt is what mayPause was when the object was deleted or lost the finalizer.
	// Until a reconcile has seen that version, only the user's watches enqueue the object.
	pausedAt string
	// expected is the version in the last event of another informer of the kind.
	expected   string
	expectedAt time.Time

	// Only a reconcile of the object changes the rest.
	conditionState
	// uses has the requests for the objects that it holds, if no watch releases them.
	uses sets.Set[types.NamespacedName]
}

// with calls use with the lock held. It forgets an object that is gone or was never reconciled.
func (t *tracker) with(key types.NamespacedName, use func(*tracked)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := cmp.Or(t.objects[key], &tracked{})
	t.objects[key] = state
	use(state)
	if state.reconciled == "" && state.expected == "" && len(state.uses) == 0 {
		delete(t.objects, key)
	}
}

// noteVersion records the version of an object that a reconcile has seen, which is empty
// if it was not found. If the event was for a newer one, lag is how long to wait for that.
func (t *tracker) noteVersion(key types.NamespacedName, version string) (state *tracked, lag time.Duration) {
	t.with(key, func(s *tracked) {
		// The delay doubles. An object that the cache still lacks after an hour has been deleted.
		state, lag = s, time.Since(s.expectedAt)+10*time.Millisecond
		if !backend.MayBeOlder(version, s.expected) || time.Since(s.expectedAt) > time.Hour {
			s.reconciled, s.expected, lag = version, "", 0
		}
	})
	return state, lag
}

// unlessPaused drops the key of an object that the predicates have never let through,
// or that they may have paused before it was deleted or lost the finalizer.
func (t *tracker) unlessPaused(enqueue wiring.Enqueue) wiring.Enqueue {
	return func(key types.NamespacedName) {
		t.with(key, func(s *tracked) {
			if s.reconciled != "" && !backend.MayBeOlder(s.reconciled, s.pausedAt) {
				enqueue(key)
			}
		})
	}
}

// handler is for the informer of the controller's own kind. It enqueues an object that is
// deleted or loses the finalizer, since a predicate that only looks for changes may drop
// that update. It also enqueues an object that is gone, so that its state is dropped.
func (t *tracker) handler(enqueue wiring.Enqueue) cache.ResourceEventHandlerFuncs {
	return cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(before, after any) {
			old, obj := before.(client.Object), after.(client.Object)
			stripped := slices.Contains(old.GetFinalizers(), t.finalizer) && !slices.Contains(obj.GetFinalizers(), t.finalizer)
			t.with(objects.Key(obj), func(s *tracked) {
				if t.predicates == filtersObjects || t.predicates == filtersUpdates && isEdit(old, obj) {
					s.mayPause = obj.GetResourceVersion()
				}
				if old.GetDeletionTimestamp() == nil && (obj.GetDeletionTimestamp() != nil || stripped) {
					s.pausedAt = s.mayPause
					// The first reconcile may have read an older copy, and not yet have noted it.
					if t.predicates != noPredicates && !backend.MayBeOlder(s.reconciled, s.pausedAt) {
						enqueue(objects.Key(obj))
					}
				}
			})
		},
		DeleteFunc: func(event any) {
			event, _ = tombstone.Unwrap(event)
			if obj, ok := event.(client.Object); ok {
				t.with(objects.Key(obj), func(s *tracked) {
					if s.reconciled != "" {
						enqueue(objects.Key(obj))
					}
				})
			}
		},
	}
}

// isEdit reports whether the labels, annotations or spec differ. A deletion raises the generation too.
func isEdit(old, obj client.Object) bool {
	return !maps.Equal(old.GetLabels(), obj.GetLabels()) || !maps.Equal(old.GetAnnotations(), obj.GetAnnotations()) ||
		old.GetGeneration() != obj.GetGeneration() && obj.GetDeletionTimestamp() == nil
}

package ctrlruntime

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/tombstone"
)

// waitingObjects is registered on first use, so that importing adds no metric.
var waitingObjects = sync.OnceValues(func() (*prometheus.GaugeVec, error) {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "safereconcile_waiting_objects",
		Help: "Number of objects whose provisioning or deletion a finalizer holds up.",
	}, []string{"kind", "reason"})
	return gauge, metrics.Registry.Register(gauge)
})

// A tracker remembers the objects that a controller has reconciled, and shows
// why they wait.
type tracker struct {
	kind      string
	finalizer string
	events    record.EventRecorder
	gauge     *prometheus.GaugeVec

	mu      sync.Mutex
	objects map[types.NamespacedName]tracked // Nil once the controller has stopped.
}

// tracked is what one reconcile of an object leaves for the next.
type tracked struct {
	version uint64 // The newest resource version seen.
	wait    waitID
	forget  bool // Nothing need be remembered.

	// Another controller may use the same type of condition. These keep the two
	// from undoing each other's writes without end.
	hasCondition bool              // If false, any condition that the object has is not ours.
	saved        *metav1.Condition // What was last written, and when.
	savedAt      time.Time
}

// waitID tells waits apart. It is zero for an object that does not wait.
type waitID struct {
	uid    types.UID
	reason finalizer.Reason
	step   string
}

func newTracker(k *kind, name string) (*tracker, error) {
	gauge, err := waitingObjects()
	if err != nil {
		return nil, fmt.Errorf("registering the gauge of waiting objects: %w", err)
	}
	return &tracker{
		kind: k.Kind(), finalizer: name, events: k.cluster.GetEventRecorderFor(name), gauge: gauge,
		objects: map[types.NamespacedName]tracked{},
	}, nil
}

// begin returns a copy of the object's state, for the reconcile to change and
// give to end. From now on the object is known, so no wake during it is dropped.
func (t *tracker) begin(key types.NamespacedName) *tracked {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.objects[key]
	if t.objects != nil {
		t.objects[key] = state
	}
	return &state
}

func (t *tracker) end(key types.NamespacedName, state *tracked) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.objects == nil {
		return
	}
	t.count(state.wait, 1)
	t.count(t.objects[key].wait, -1)
	if state.forget {
		delete(t.objects, key)
	} else {
		t.objects[key] = *state
	}
}

// stop takes the controller's objects out of the gauge, which outlives it.
func (t *tracker) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, state := range t.objects {
		t.count(state.wait, -1)
	}
	t.objects = nil
}

func (t *tracker) count(wait waitID, n float64) {
	if wait.reason != "" {
		t.gauge.WithLabelValues(t.kind, string(wait.reason)).Add(n)
	}
}

// ifKnown drops the keys of objects that the user's filters have never let through.
func (t *tracker) ifKnown(enqueue func(types.NamespacedName)) func(types.NamespacedName) {
	return func(key types.NamespacedName) {
		if _, known := t.lookUp(key); known {
			enqueue(key)
		}
	}
}

func (t *tracker) lookUp(key types.NamespacedName) (tracked, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state, ok := t.objects[key]
	return state, ok
}

// show logs a wait and records an Event for it, unless it is the one shown last.
func (t *tracker) show(ctx context.Context, obj client.Object, state *tracked, res finalizer.Result) {
	last := state.wait
	if !res.Stuck() {
		state.wait = waitID{}
		return
	}
	if state.wait = (waitID{obj.GetUID(), res.Reason, res.Step}); state.wait == last {
		return
	}
	log.FromContext(ctx).Info("Waiting", "finalizer", t.finalizer, "reason", res.Reason, "message", res.Message)
	eventType := corev1.EventTypeWarning
	switch res.Reason {
	case finalizer.StepWaiting, finalizer.ChildrenRemain, finalizer.ParentNotReady, finalizer.InUse:
		eventType = corev1.EventTypeNormal // These are part of ordinary creations and deletions.
	}
	t.events.Event(obj, eventType, string(res.Reason), res.Message)
}

// handler wakes an object that has gone, so that it is forgotten, and one that
// waits when its metadata is edited, which may be the remedy. A generation
// predicate would drop the second.
func (t *tracker) handler(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	return cache.ResourceEventHandlerFuncs{
		DeleteFunc: func(event any) {
			event, _ = tombstone.Unwrap(event)
			if obj, ok := event.(client.Object); ok {
				t.ifKnown(enqueue)(objects.Key(obj))
			}
		},
		UpdateFunc: func(before, after any) {
			old, _ := before.(client.Object)
			obj, _ := after.(client.Object)
			if old == nil || obj == nil || obj.GetDeletionTimestamp() != nil {
				return // Steps may write metadata themselves, and must keep their backoff.
			}
			if state, _ := t.lookUp(objects.Key(obj)); state.wait.reason != "" && !sameTies(old, obj) {
				enqueue(objects.Key(obj))
			}
		},
	}
}

// sameTies compares the metadata through which an object can refer to others.
func sameTies(a, b client.Object) bool {
	return maps.Equal(a.GetLabels(), b.GetLabels()) && maps.Equal(a.GetAnnotations(), b.GetAnnotations()) &&
		reflect.DeepEqual(a.GetOwnerReferences(), b.GetOwnerReferences())
}

// logUnusual logs what is no wait, and may still leak something.
func logUnusual[T client.Object](ctx context.Context, event finalizer.Event[T]) {
	switch event.Reason {
	case finalizer.Skipped, finalizer.ParentGone, finalizer.LostCleaned, finalizer.LostNameInUse, finalizer.HoldLost:
		log.FromContext(ctx).Info("The usual order of cleanup was not kept", "finalizer", event.Finalizer, "reason", event.Reason, "uid", event.Object.GetUID())
	}
}

package ctrlruntime

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/safereconcile/safereconcile/finalizer"
)

const (
	// repeatInterval keeps an Event from expiring, which it does after an hour.
	repeatInterval = 20 * time.Minute
	// maxChangeInterval is the rate to which client-go limits one object's Events.
	maxChangeInterval = 5 * time.Minute
)

// waitingObjects is registered on first use, so that importing adds no metric.
var waitingObjects = sync.OnceValues(func() (*prometheus.GaugeVec, error) {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "safereconcile_waiting_objects",
		Help: "Number of objects whose provisioning or deletion a finalizer holds up.",
	}, []string{"kind", "reason"})
	return gauge, metrics.Registry.Register(gauge)
})

// waits shows why a controller's objects wait: in the log, in Events and in the gauge.
type waits struct {
	finalizer string
	gauge     *prometheus.GaugeVec
	clock     clock.WithTicker

	mu      sync.Mutex
	waiting map[waiter]*wait // Nil once the controller has stopped.
}

type waiter struct {
	kind *kind
	key  types.NamespacedName
}

type wait struct {
	waiter
	uid     types.UID
	reason  finalizer.Reason
	step    string
	message string

	shown   string // The message in the last Event.
	shownAt time.Time
	// interval is how long a new message waits after shownAt. It doubles with each, since
	// a message may differ every time, and client-go would then drop the Events that matter.
	interval time.Duration
}

func newWaits(name string) (*waits, error) {
	gauge, err := waitingObjects()
	if err != nil {
		return nil, fmt.Errorf("registering the gauge of waiting objects: %w", err)
	}
	return &waits{finalizer: name, gauge: gauge, clock: clock.RealClock{}, waiting: map[waiter]*wait{}}, nil
}

// show notes that an object waits as res says, or no longer does.
func (w *waits) show(ctx context.Context, k *kind, key types.NamespacedName, uid types.UID, res finalizer.Result) {
	who := waiter{k, key}
	w.mu.Lock()
	current := w.waiting[who]
	if current != nil && (current.uid != uid || current.reason != res.Reason || current.step != res.Step) {
		w.count(current, -1)
		delete(w.waiting, who)
		current = nil
	}
	if current == nil && res.Stuck() && w.waiting != nil {
		current = &wait{waiter: who, uid: uid, reason: res.Reason, step: res.Step}
		w.waiting[who] = current
		w.count(current, 1)
	}
	var due []wait
	if current != nil {
		current.message = res.Message
		due = w.appendIfDue(due, current)
	}
	w.mu.Unlock()
	w.record(ctx, due)
}

// run records the Events that fall due between reconciles, until the controller stops.
func (w *waits) run(ctx context.Context) {
	ticker := w.clock.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C():
		case <-ctx.Done():
		}
		var due []wait
		w.mu.Lock()
		for _, current := range w.waiting {
			due = w.appendIfDue(due, current)
		}
		w.mu.Unlock()
		w.record(ctx, due)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, current := range w.waiting {
		w.count(current, -1) // The gauge outlives the controller.
	}
	w.waiting = nil
}

func (w *waits) count(current *wait, n float64) {
	w.gauge.WithLabelValues(current.kind.Kind(), string(current.reason)).Add(n)
}

// appendIfDue needs the lock.
func (w *waits) appendIfDue(due []wait, current *wait) []wait {
	age := w.clock.Since(current.shownAt)
	if age < current.interval || age < repeatInterval && current.message == current.shown {
		return due
	}
	current.shown, current.shownAt = current.message, w.clock.Now()
	current.interval = min(2*current.interval+time.Second/2, maxChangeInterval)
	return append(due, *current)
}

func (w *waits) record(ctx context.Context, due []wait) {
	for _, current := range due {
		log.FromContext(ctx).Info("Waiting", "finalizer", w.finalizer, "object", current.key.String(), "reason", current.reason, "message", current.message)
		eventType := corev1.EventTypeWarning
		switch current.reason {
		case finalizer.StepWaiting, finalizer.ChildrenRemain, finalizer.ParentNotReady, finalizer.InUse, finalizer.Paused, provisioning:
			eventType = corev1.EventTypeNormal // These are part of ordinary creations and deletions.
		}
		obj := current.kind.named(current.key)
		obj.SetUID(current.uid)
		// controller-runtime will remove this method. Its successor needs other rights.
		if manager, ok := current.kind.cluster.(interface {
			GetEventRecorderFor(string) record.EventRecorder
		}); ok {
			manager.GetEventRecorderFor(w.finalizer).Event(obj, eventType, string(current.reason), current.message)
		} else if err := w.createEvent(ctx, current, eventType); err != nil {
			log.FromContext(ctx).Error(err, "Cannot record an Event")
		}
	}
}

func (w *waits) createEvent(ctx context.Context, current wait, eventType string) error {
	key, now := current.key, metav1.NewTime(current.shownAt)
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(key.Namespace, metav1.NamespaceDefault), GenerateName: "finalizer-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: current.kind.gvk.GroupVersion().String(), Kind: current.kind.Kind(),
			Namespace: key.Namespace, Name: key.Name, UID: current.uid,
		},
		Source: corev1.EventSource{Component: w.finalizer},
		Type:   eventType, Reason: string(current.reason), Message: current.message, LastTimestamp: now,
	}
	return current.kind.client.Create(ctx, event, skipCache{})
}

package ctrlruntime

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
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

var waitingObjects = prometheus.NewGaugeVec(prometheus.GaugeOpts{
	Name: "safereconcile_waiting_objects",
	Help: "Number of objects whose provisioning or deletion a finalizer holds up.",
}, []string{"kind", "reason"})

// registerGauge runs on first use, so that importing the package adds no metric.
var registerGauge = sync.OnceValue(func() error { return metrics.Registry.Register(waitingObjects) })

// waits shows why a controller's objects wait: in the log, in Events and in the gauge.
type waits struct {
	finalizer string
	clock     clock.PassiveClock

	mu      sync.Mutex
	waiting map[waiter]*wait // Nil once the controller has stopped.
}

type waiter struct {
	kind *kind
	key  types.NamespacedName
}

type wait struct {
	waiter
	finalizer.Result
	uid types.UID

	shown   string // The message in the last Event.
	shownAt time.Time
	// interval is how long a new message waits after shownAt. It doubles with each, since
	// a message may differ every time, and client-go would then drop the Events that matter.
	interval time.Duration
}

func newWaits(name string) *waits {
	return &waits{finalizer: name, clock: clock.RealClock{}, waiting: map[waiter]*wait{}}
}

// show records that an object waits as res says, or that it no longer waits.
func (w *waits) show(ctx context.Context, k *kind, key types.NamespacedName, uid types.UID, res finalizer.Result) {
	w.mu.Lock()
	defer w.mu.Unlock()
	who := waiter{k, key}
	if old := w.waiting[who]; old != nil && (old.uid != uid || old.Reason != res.Reason || old.Step != res.Step) {
		old.gauge().Dec()
		delete(w.waiting, who)
	}
	// A controller that is stopping cuts its own work short, which says nothing about the object.
	if !res.Stuck() || w.waiting == nil || errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	if w.waiting[who] == nil {
		w.waiting[who] = &wait{waiter: who, Result: res, uid: uid}
		w.waiting[who].gauge().Inc()
	}
	w.waiting[who].Message = res.Message
	w.recordIfDue(ctx, w.waiting[who])
}

// run records the Events that fall due between reconciles, until the controller stops.
func (w *waits) run(ctx context.Context) {
	utilwait.UntilWithContext(ctx, w.recordAllDue, time.Second)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, current := range w.waiting {
		current.gauge().Dec() // The gauge outlives the controller.
	}
	w.waiting = nil
}

func (w *waits) recordAllDue(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, current := range w.waiting {
		w.recordIfDue(ctx, current)
	}
}

func (w *wait) gauge() prometheus.Gauge {
	return waitingObjects.WithLabelValues(w.kind.Kind(), string(w.Reason))
}

// recordIfDue needs the lock.
func (w *waits) recordIfDue(ctx context.Context, current *wait) {
	age := w.clock.Since(current.shownAt)
	if age < current.interval || age < repeatInterval && current.Message == current.shown {
		return
	}
	current.shown, current.shownAt = current.Message, w.clock.Now()
	current.interval = min(2*current.interval+time.Second/2, maxChangeInterval)

	k, key := current.kind, current.key
	log.FromContext(ctx).Info("Waiting", "finalizer", w.finalizer, "object", key.String(), "reason", current.Reason, "message", current.Message)
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(key.Namespace, metav1.NamespaceDefault), GenerateName: "finalizer-"},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: k.gvk.GroupVersion().String(), Kind: k.Kind(), Namespace: key.Namespace, Name: key.Name, UID: current.uid,
		},
		Source: corev1.EventSource{Component: w.finalizer},
		Type:   corev1.EventTypeWarning, Reason: string(current.Reason), Message: current.Message, LastTimestamp: metav1.Now(),
	}
	switch current.Reason {
	case finalizer.StepWaiting, finalizer.ChildrenRemain, finalizer.ParentNotReady, finalizer.InUse, finalizer.Paused, provisioning:
		event.Type = corev1.EventTypeNormal // These are part of ordinary creations and deletions.
	}
	// controller-runtime will remove this method, and its successor needs other permissions.
	if manager, ok := k.cluster.(interface {
		GetEventRecorderFor(string) record.EventRecorder
	}); ok {
		manager.GetEventRecorderFor(w.finalizer).Event(k.named(key, current.uid), event.Type, event.Reason, event.Message)
	} else if err := k.client.Create(ctx, event, skipCache{}); err != nil {
		log.FromContext(ctx).Error(err, "Cannot record an Event")
	}
}

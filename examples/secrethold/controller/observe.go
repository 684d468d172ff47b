package controller

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/safe"
)

const conditionBlocked = "Blocked"

var (
	finalizerEvents = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "buckets_finalizer_events_total",
		Help: "What the finalizers did or waited for.",
	}, []string{"finalizer", "step", "reason"})
	panics = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "buckets_panics_total",
		Help: "Recovered panics, by fault.",
	}, []string{"fingerprint"})
)

func countPanic(_ context.Context, p *safe.PanicError) { panics.WithLabelValues(p.Fingerprint()).Inc() }

// countAndRecord counts every event, and tells a stuck object's owner why.
func countAndRecord[T client.Object](recorder events.EventRecorder) func(context.Context, finalizer.Event[T]) {
	return func(_ context.Context, e finalizer.Event[T]) {
		finalizerEvents.WithLabelValues(e.Finalizer, e.Step, string(e.Reason)).Inc()
		if e.Result.Stuck() {
			recorder.Eventf(e.Object, nil, corev1.EventTypeWarning, string(e.Reason), "Finalize", "%s", e.Result.Message)
		}
	}
}

// showBlocked keeps the reason on the object, where it outlives any Event. In a
// terminating namespace no Event can be created at all.
func (r *reconciler) showBlocked(ctx context.Context, e finalizer.Event[*Bucket]) {
	if !e.Result.Stuck() {
		return
	}
	if err := r.setCondition(ctx, e.Object, e.Result.Condition(conditionBlocked)); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Saving the Blocked condition")
	}
}

func (r *reconciler) setCondition(ctx context.Context, bucket *Bucket, condition metav1.Condition) error {
	if !meta.SetStatusCondition(&bucket.Status.Conditions, condition) {
		return nil
	}
	err := r.client.Status().Update(ctx, bucket)
	if apierrors.IsConflict(err) {
		return nil // The newer version brings another reconcile.
	}
	return client.IgnoreNotFound(err)
}

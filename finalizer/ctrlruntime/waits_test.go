package ctrlruntime

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	testingclock "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/safereconcile/safereconcile/finalizer"
)

func TestEventsFollowAWaitWithoutAReconcile(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := fake.NewClientBuilder().Build()
	k := &kind{gvk: corev1.SchemeGroupVersion.WithKind("Pod"), blank: &corev1.Pod{}, clients: clients{c, c}}
	clock := testingclock.NewFakeClock(time.Now())
	w := newWaits("example.com/cleanup")
	w.clock = clock
	go w.run(ctx)

	// awaitEvents moves the clock by limit, and fails unless the Events then appear.
	awaitEvents := func(message string, count int, limit time.Duration) (total int) {
		t.Helper()
		var events corev1.EventList
		clock.Step(limit)
		if err := utilwait.PollUntilContextTimeout(ctx, time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			err, found := c.List(ctx, &events), 0
			for _, event := range events.Items {
				if event.Message == message {
					found++
				}
			}
			return found >= count, err
		}); err != nil {
			t.Fatalf("waiting for %d Events with %q: %v", count, message, err)
		}
		return len(events.Items)
	}

	for i := range 100 {
		w.show(ctx, k, types.NamespacedName{Name: "a"}, "uid", finalizer.Result{Reason: finalizer.StepWaiting, Message: fmt.Sprint("request ", i)})
	}
	if total := awaitEvents("request 99", 1, time.Second); total != 2 {
		t.Errorf("100 messages at once gave %d Events, want the first and the last", total)
	}
	awaitEvents("request 99", 2, 59*time.Minute) // The server keeps an Event for an hour.
}

func TestStoppingControllerRecordsNoEvent(t *testing.T) {
	stopped, stop := context.WithCancel(context.Background())
	stop()
	timedOut, cancel := context.WithTimeout(context.Background(), 0)
	defer cancel()
	for ctx, want := range map[context.Context]int{stopped: 0, timedOut: 1} {
		c := fake.NewClientBuilder().Build()
		k := &kind{gvk: corev1.SchemeGroupVersion.WithKind("Pod"), blank: &corev1.Pod{}, clients: clients{c, c}}
		newWaits("example.com/cleanup").show(ctx, k, types.NamespacedName{Name: "a"}, "uid", finalizer.Result{Reason: finalizer.StepFailed, Message: "cut short"})
		var events corev1.EventList
		if err := c.List(context.Background(), &events); err != nil || len(events.Items) != want {
			t.Errorf("after %q there are %d Events, want %d; error: %v", ctx.Err(), len(events.Items), want, err)
		}
	}
}

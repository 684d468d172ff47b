package finalizer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/clock"
)

// wiring notices a controller that uses only one of Handler and ReconcileGone.
// Nothing else would: it passes every test, and leaks only in a rare race.
type wiring struct {
	clock            clock.WithDelayedExecution
	hasHandler       atomic.Bool
	hasReconcileGone atomic.Bool
	firstLoss        sync.Once
	sawObjects       atomic.Bool
	reconciled       atomic.Bool
}

// isStandby reports whether objects have arrived and none was reconciled. Such a
// process has added no finalizer and so lost no object, and what it sees may be
// long out of date by the time it leads.
func (w *wiring) isStandby() bool { return w.sawObjects.Load() && !w.reconciled.Load() }

// queuePatience is how long a lost object's key may take to come off the queue.
const queuePatience = time.Minute

// expectHandler notes a call of ReconcileGone.
func (f *Finalizer[T]) expectHandler(ctx context.Context) {
	first := !f.wiring.hasReconcileGone.Swap(true)
	onlyWaitsForChildren := len(f.steps) == len(f.children)
	if first && !f.wiring.hasHandler.Load() && !onlyWaitsForChildren {
		f.reportHalfWired(ctx, "ReconcileGone can clean up nothing: add the Finalizer's Handler to the informer of its kind")
	}
}

// expectReconcileGone notes that Handler has kept a lost object.
func (f *Finalizer[T]) expectReconcileGone(key types.NamespacedName) {
	f.wiring.firstLoss.Do(func() {
		f.wiring.clock.AfterFunc(queuePatience, func() {
			if !f.wiring.hasReconcileGone.Load() {
				f.reportHalfWired(context.Background(), fmt.Sprintf(
					"%s left the watch without its cleanup, and ReconcileGone has never been called: call it when an object is not found", key))
			}
		})
	})
}

func (f *Finalizer[T]) reportHalfWired(ctx context.Context, problem string) {
	utilruntime.HandleErrorWithContext(ctx, misuse(fmt.Errorf("%s: %s", f.names.current, problem)), "A finalizer is only half wired")
}

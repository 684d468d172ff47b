package finalizer

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// raceWindow is how long after the finalizer was added an earlier delete request can
// still remove the object. It is twice the API server's time limit for a request.
const raceWindow = 2 * time.Minute

// A vanishedObject left the watch while it had the finalizer, and was never seen terminating.
type vanishedObject[T Object] struct {
	last T
	// raced means that a delete may have raced with the adding of the finalizer, and
	// that last is the state in which the object was deleted.
	raced bool
}

// vanishedObjects is the state that a Finalizer's reconciles share with its Handler.
type vanishedObjects[T Object] struct {
	// justAdded has the ref of each object that got its finalizer from this process within raceWindow.
	// It is not part of the object's memory, which ReconcileGone may drop before Handler sees the deletion.
	justAdded *utilcache.Expiring

	mu    sync.Mutex
	byKey map[types.NamespacedName][]vanishedObject[T] // Those whose cleanup is pending.
}

func (v *vanishedObjects[T]) add(key types.NamespacedName, vanished ...vanishedObject[T]) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.byKey[key] = append(v.byKey[key], vanished...)
}

func (v *vanishedObjects[T]) take(key types.NamespacedName) []vanishedObject[T] {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer delete(v.byKey, key)
	return v.byKey[key]
}

// Handler returns an event handler that notices objects that were deleted without
// their cleanup. Add it to the informer of the Finalizer's own kind. enqueue must add
// to the controller's queue. Also call [Finalizer.ReconcileGone] where you would
// ignore NotFound. ctrlruntime.Complete does both.
//
// The API server decides from one read whether an object has finalizers. If an object
// is deleted just as its first finalizer is added, the server may accept the finalizer
// and still remove the object at once. The controller then provisions an object that
// no longer exists. Handler keeps that object's last state and enqueues its key, so
// that the cleanup runs after the provisioning. This cannot happen to an object that
// is created with the finalizer: see [Finalizer.Preset].
//
// Handler also enqueues an object that has left [WithScope], since a predicate that
// repeats the scope would drop that event.
func (f *Finalizer[T]) Handler(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	hasLeft := func(obj T) bool { return f.hasFinalizer(obj) && !f.wiring.InScope(obj) }
	// sawDeletion is false after a broken watch, when obj is only the last state that was cached.
	gone := func(obj T, sawDeletion bool) {
		if key := objects.Key(obj); !isTerminating(obj) && f.hasFinalizer(obj) {
			_, justAdded := f.vanished.justAdded.Get(refTo(obj))
			f.vanished.add(key, vanishedObject[T]{objects.Copy(obj), sawDeletion && justAdded})
			enqueue(key)
		}
		f.vanished.justAdded.Delete(refTo(obj))
	}
	return onChange(func(c change[T]) {
		if c.updated && c.old.GetUID() != c.obj.GetUID() {
			gone(c.old, false)
			c.updated = false
		}
		if c.deleted {
			gone(c.obj, !c.missed)
		} else if hasLeft(c.obj) && (!c.updated || !hasLeft(c.old)) {
			enqueue(objects.Key(c.obj))
		}
	})
}

// ReconcileGone cleans up after an object that was deleted in spite of its
// finalizer: see [Finalizer.Handler]. Call it when the object for a key is not
// found, and return the result's RequeueAfter and the error. For any other object
// it sends no request.
//
// The steps run only if this process added the finalizer in the two minutes before
// the watch showed the deletion. Any other object may have been abandoned on purpose,
// with a retain policy that the watch never showed. Observers then get [Vanished], as
// they do for an object that was paused.
//
// It first asks the API server for the name, since an object that stops matching
// a watch's selector looks deleted too. If any object has that name, no step runs,
// because steps often find what they delete by name. Observers then get
// [LostNameInUse]. An object that has left [WithScope] is cleaned up as usual.
//
// This cleanup is weaker than the usual one. It waits for no children, the last state
// may lack the object's status, and a restart forgets it.
func (f *Finalizer[T]) ReconcileGone(ctx context.Context, key types.NamespacedName) (Result, error) {
	_, res, err := f.cleanUpVanished(ctx, key)
	f.forget(key)
	return res, err
}

// cleanUpVanished handles the vanished objects of a key, and keeps those that need
// another try. gone is true if it learned that no object has the name.
func (f *Finalizer[T]) cleanUpVanished(ctx context.Context, key types.NamespacedName) (gone bool, res Result, err error) {
	pending := f.vanished.take(key)
	for i, vanished := range pending {
		p := f.newPass(vanished.last)
		res, err = p.run(ctx, func(ctx context.Context) error {
			live, exists, err := p.calls.Read(ctx, key)
			if err != nil {
				return err
			}
			gone = !exists
			outcome := LostCleaned
			switch {
			case exists && refTo(live) == p.id && !p.wiring.InScope(live): // It left the scope and the watch at once.
				p.obj, p.isLive = live, true
				return p.reconcile(ctx)
			case exists:
				outcome = LostNameInUse
			case !vanished.raced || p.wiring.Paused(p.obj):
				outcome = Vanished
			default:
				p.hasVanished = true
				err = p.runRounds(ctx)
			}
			if err == nil {
				p.report(ctx, outcome)
			}
			return err
		})
		if res.Stuck() {
			f.vanished.add(key, pending[i:]...)
			break
		}
	}
	return gone, res, err
}

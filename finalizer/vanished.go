package finalizer

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// raceWindow is how long after the finalizer was added a delete that began before
// can still remove the object. It is twice the API server's limit for a request.
const raceWindow = 2 * time.Minute

// vanished is the last state of an object that left the watch with its finalizer
// on, and was not seen terminating.
type vanished[T Object] struct {
	obj T
	// raced means that a delete may have overtaken the finalizer, and that obj is
	// the state in which it was deleted.
	raced bool
}

// Handler returns an event handler that notices objects that were deleted without
// their cleanup. Add it to the informer of the Finalizer's own kind, with a
// function that adds to the controller's queue, and call [Finalizer.ReconcileGone]
// where you would ignore NotFound. ctrlruntime.Complete does both.
//
// The API server decides from one read whether an object has finalizers. So if one
// is deleted just as its first is added, the server may accept the finalizer and
// still remove the object at once, while the controller goes on to provision.
// Handler keeps the object's last state and enqueues its key, so that the cleanup
// cannot run beside the provisioning. An object created with the finalizer,
// through [Finalizer.Preset], is never affected.
//
// Handler also enqueues an object that has left [WithScope], since a predicate that
// repeats the scope would hide it.
func (f *Finalizer[T]) Handler(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	hasLeft := func(obj T) bool { return f.names.carriedBy(obj) && !f.wiring.InScope(obj) }
	// sawDeletion is false after a broken watch, when obj is only the last state that was cached.
	gone := func(obj T, sawDeletion bool) {
		addedAt, added := f.addedAt.LoadAndDelete(refTo(obj))
		if key := objects.Key(obj); !isTerminating(obj) && f.names.carriedBy(obj) {
			justAdded := added && f.calls.Now().Sub(addedAt.(time.Time)) < raceWindow
			f.vanished.add(key, vanished[T]{objects.Copy(obj), sawDeletion && justAdded})
			enqueue(key)
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc: onEvent(func(obj T) {
			if hasLeft(obj) {
				enqueue(objects.Key(obj))
			}
		}),
		UpdateFunc: onUpdate(func(old, obj T) {
			replaced := old.GetUID() != obj.GetUID()
			if replaced {
				gone(old, false)
			}
			if hasLeft(obj) && (replaced || !hasLeft(old)) {
				enqueue(objects.Key(obj))
			}
		}),
		DeleteFunc: func(event any) {
			_, missed := event.(cache.DeletedFinalStateUnknown)
			onEvent(func(obj T) { gone(obj, !missed) })(event)
		},
	}
}

// ReconcileGone cleans up after an object that was deleted in spite of its
// finalizer: see [Finalizer.Handler]. Call it when the object for a key is not
// found, and return the result's RequeueAfter and the error. For any other key it
// does nothing and sends no request.
//
// The steps run only if this process added the finalizer in the two minutes before
// the watch showed the deletion. Any other object may have been given up on purpose,
// with a policy that the watch never showed; observers then get [Vanished]. Nor do
// they run for an object that was paused.
//
// It first asks the API server for the name, since an object that stops matching
// a watch's selector looks deleted too. If an object has that name, even a new
// one, no step runs, because steps often find what they delete by name; observers
// then get [LostNameInUse]. The exception is an object that has left [WithScope].
//
// This is a second line of defence. It waits for no children, the last state may
// lack the object's status, and a restart forgets it.
func (f *Finalizer[T]) ReconcileGone(ctx context.Context, key types.NamespacedName) (Result, error) {
	_, res, err := f.cleanUpVanished(ctx, key)
	f.versions.forget(key)
	f.forgetWaiting(key)
	return res, err
}

// cleanUpVanished settles the vanished objects of a key, and keeps those that need
// another try. gone is true if it learned that no object has the name.
func (f *Finalizer[T]) cleanUpVanished(ctx context.Context, key types.NamespacedName) (gone bool, res Result, err error) {
	pending := f.vanished.take(key)
	for i, last := range pending {
		p := f.newPass(last.obj)
		res, err = p.run(ctx, func(ctx context.Context) error {
			live, exists, err := readByName(ctx, p.calls, key)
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
			case !last.raced || p.wiring.Paused(p.obj):
				outcome = Vanished
			default:
				p.isLost = true
				err = p.runSteps(ctx)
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

// vanishedObjects keeps last states until their cleanup is settled.
type vanishedObjects[T Object] struct {
	mu    sync.Mutex
	byKey map[types.NamespacedName][]vanished[T]
}

func (v *vanishedObjects[T]) add(key types.NamespacedName, last ...vanished[T]) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byKey == nil {
		v.byKey = map[types.NamespacedName][]vanished[T]{}
	}
	v.byKey[key] = append(v.byKey[key], last...)
}

func (v *vanishedObjects[T]) take(key types.NamespacedName) []vanished[T] {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer delete(v.byKey, key)
	return v.byKey[key]
}

package finalizer

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Handler returns an event handler that notices objects that were deleted without
// their cleanup. Add it to the informer of the Finalizer's own kind, with a
// function that adds to the controller's queue. ctrlruntime.Complete does so.
//
// The API server decides from one read whether an object has finalizers. So if one
// is deleted just as its first is added, the server may accept the finalizer and
// still remove the object at once, while the controller goes on to provision.
// An object created with the finalizer, through [Finalizer.Preset], is never affected.
//
// To clean up in that rare case, register Handler, and call [Finalizer.ReconcileGone]
// where you would ignore NotFound. Handler keeps the object's last known state and
// enqueues its key, so that the cleanup cannot run beside the provisioning. Using
// only one of the two is logged.
//
// A process that has reconciled nothing yet, such as a standby, keeps no state.
func (f *Finalizer[T]) Handler(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if !usableHandler(f.check(), enqueue) {
		return cache.ResourceEventHandlerFuncs{}
	}
	f.wiring.hasHandler.Store(true)
	left := func(obj T) {
		f.written.forget(refTo(obj))
		if !isTerminating(obj) && f.names.carriedBy(obj) && !f.wiring.isStandby() {
			f.lost.add(objects.Copy(obj))
			f.expectReconcileGone(objects.Key(obj))
			enqueue(objects.Key(obj))
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { f.wiring.sawObjects.Store(true) },
		DeleteFunc: onEvent(left),
		// After a broken watch, a deletion and the reuse of its name arrive as one update.
		UpdateFunc: onUpdate(func(old, obj T) {
			if old.GetUID() != obj.GetUID() {
				left(old)
			}
		}),
	}
}

// ReconcileGone cleans up after an object that was deleted in spite of its
// finalizer: see [Finalizer.Handler]. Call it when the object for a key is not
// found, and return the result's RequeueAfter and the error. For any other key it
// does nothing and sends no request.
//
// It first asks the API server for the name, since an object that stops matching
// a watch's selector looks deleted too. If an object has that name, even a new
// one, no step runs, because steps often find what they delete by name; observers
// then get [LostNameInUse]. The exception is an object that has left [WithScope].
//
// This is a second line of defence. It waits for no children, the last known
// state may lack the object's status, and a restart forgets it.
func (f *Finalizer[T]) ReconcileGone(ctx context.Context, key types.NamespacedName) (Result, error) {
	if err := f.check(); err != nil {
		return Result{}, misuse(err)
	}
	if ctx == nil {
		return Result{}, misuse(errNilContext)
	}
	f.expectHandler(ctx)
	_, res, err := f.cleanUpLost(ctx, key)
	f.written.forget(ref{key: key})
	return res, err
}

// cleanUpLost settles the lost objects of a key, oldest first. gone is true if
// it learned that no object has the name.
func (f *Finalizer[T]) cleanUpLost(ctx context.Context, key types.NamespacedName) (gone bool, res Result, err error) {
	f.wiring.reconciled.Store(true)
	for _, obj := range f.lost.get(key) {
		p := f.newPass(obj)
		p.isLost = true
		settled := false
		res, err = p.run(ctx, func(ctx context.Context) error {
			live, exists, err := readByName(ctx, p.calls, key)
			if err != nil {
				return err
			}
			if exists && refTo(live) == p.id && !p.inScope(live) { // It left the scope and the watch at once.
				p.obj, p.isLost = live, false
				err := p.lifeCycle(ctx)
				settled = err == nil || isFinished(err)
				return err
			}
			gone = !exists
			outcome := LostNameInUse
			if gone {
				if err := p.runSteps(ctx); err != nil {
					return err
				}
				outcome = LostCleaned
			}
			settled = true
			p.report(ctx, outcome)
			return nil
		})
		if !settled {
			break
		}
		f.lost.drop(p.id)
	}
	return gone, res, err
}

// lostObjects holds last known states until their cleanup is settled.
type lostObjects[T Object] struct {
	mu    sync.Mutex
	byKey map[types.NamespacedName][]T
}

func (l *lostObjects[T]) add(obj T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey == nil {
		l.byKey = map[types.NamespacedName][]T{}
	}
	id := refTo(obj)
	l.byKey[id.key] = append(l.without(id), obj)
}

// get returns a slice that later changes leave alone.
func (l *lostObjects[T]) get(key types.NamespacedName) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byKey[key]
}

func (l *lostObjects[T]) drop(id ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if rest := l.without(id); len(rest) > 0 {
		l.byKey[id.key] = rest
	} else {
		delete(l.byKey, id.key)
	}
}

func (l *lostObjects[T]) without(id ref) []T {
	return slices.DeleteFunc(slices.Clone(l.byKey[id.key]), func(obj T) bool { return obj.GetUID() == id.uid })
}

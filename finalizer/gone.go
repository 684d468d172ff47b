package finalizer

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// Handler returns an event handler for the informer of the Finalizer's own
// kind. It notices lost objects: the API server can acknowledge an object's
// first finalizer and still remove the object at once, if a delete was already
// in flight. The handler keeps the last known state and calls enqueue with the
// key; the reconcile for that key then finds no object, and must call
// [Finalizer.ReconcileGone]. If a minute later it has never been called, that is
// logged once.
//
// Going through the controller's own queue is what keeps this cleanup from
// running beside a reconcile that is still provisioning.
func (f *Finalizer[T]) Handler(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if !usableHandler(f.check(), enqueue) {
		return cache.ResourceEventHandlerFuncs{}
	}
	f.wiring.hasHandler.Store(true)
	return cache.ResourceEventHandlerFuncs{
		DeleteFunc: onEvent(func(obj T) {
			if !isTerminating(obj) && f.names.carriedBy(obj) {
				f.lost.add(objects.Copy(obj))
				f.expectReconcileGone(objects.Key(obj))
				enqueue(objects.Key(obj))
			}
		}),
	}
}

// ReconcileGone is the thing to call when the object for a key is not found.
// If [Finalizer.Handler] saw that object lost, it runs the steps on the last
// known state; otherwise it sends nothing. Return the result's RequeueAfter and
// the error, as for [Finalizer.Reconcile]. Without Handler it can never clean up,
// and logs that once.
//
// An object that leaves a filtered watch looks lost too, so the name is first
// read live. If it exists, under any UID, no step runs and observers get
// [LostNameInUse].
//
// This is a second line of defence. It waits for no children, the state may
// lack the object's status, and it is kept in memory only.
func (f *Finalizer[T]) ReconcileGone(ctx context.Context, key types.NamespacedName) (Result, error) {
	if err := f.check(); err != nil {
		return Result{}, misuse(err)
	}
	if ctx == nil {
		return Result{}, misuse(errNilContext)
	}
	f.expectHandler(ctx)
	_, res, err := f.cleanUpLost(ctx, key)
	return res, err
}

// cleanUpLost settles the lost objects of a key, oldest first. gone is true if
// it learned that no object has the name.
func (f *Finalizer[T]) cleanUpLost(ctx context.Context, key types.NamespacedName) (gone bool, res Result, err error) {
	for _, obj := range f.lost.get(key) {
		p := f.newPass(obj)
		p.isLost = true
		settled := false
		res, err = p.run(ctx, func(ctx context.Context) error {
			_, exists, err := readByName(ctx, f.calls, key)
			if err != nil {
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

package finalizer

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// WithScope limits a Finalizer to the objects for which inScope returns true,
// such as those of one class, type or label. Others get no finalizer, and their
// [Result] is zero.
//
// An object that leaves the scope is cleaned up as if it had been deleted: its
// steps run, and then its finalizer and its holds go. It starts afresh if it
// comes back. A step sees the edited object, so find what to clean up from the
// status or the UID.
//
// inScope must depend only on its argument, and not change it. Controllers with
// different scopes need different finalizer names, or each would clean up the
// other's objects. [New] refuses WithScope beside [Relation.WaitForChildren]: only
// a parent that is being deleted can keep new children out. For such a kind, make
// the class immutable and filter the controller's events by it.
func WithScope[T Object](inScope func(T) bool) Option[T] {
	return Option[T]{func(f *Finalizer[T]) error {
		switch {
		case inScope == nil:
			return errors.New("WithScope was given a nil function")
		case f.scope != nil:
			return errors.New("WithScope is given twice")
		}
		f.scope = inScope
		f.needs.Watches = append(f.needs.Watches,
			seam.Watch{Origin: f.calls.Origin, Handler: wakeWhen(f.isLeaving), Unfiltered: true},
			seam.Watch{Origin: f.calls.Origin, Handler: wakeWhen(inScope)})
		return nil
	}}
}

// Left is the [Event] for an object that was cleaned up because of [WithScope].
const Left Reason = "Left"

func (f *Finalizer[T]) checkScope() error {
	if f.scope != nil && len(f.children) > 0 {
		return errors.New("WithScope cannot stand beside WaitForChildren: a parent that is not being deleted still takes new children")
	}
	return nil
}

func (f *Finalizer[T]) inScope(obj T) bool { return f.scope == nil || f.scope(obj) }

// isLeaving reports whether obj is owed its cleanup although it is not being deleted.
func (f *Finalizer[T]) isLeaving(obj T) bool {
	return !isTerminating(obj) && f.names.carriedBy(obj) && !f.inScope(obj)
}

// wakeWhen returns a handler that wakes an object when it comes to meet a condition.
func wakeWhen[T Object](meets func(T) bool) func(func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	return func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		return cache.ResourceEventHandlerFuncs{
			AddFunc: onEvent(func(obj T) {
				if meets(obj) {
					enqueue(objects.Key(obj))
				}
			}),
			UpdateFunc: onUpdate(func(old, obj T) {
				if meets(obj) && (!meets(old) || old.GetUID() != obj.GetUID()) {
					enqueue(objects.Key(obj))
				}
			}),
		}
	}
}

// leave cleans up an object that is out of scope, and takes off all that was stored on it.
func (p *pass[T]) leave(ctx context.Context) error {
	records := annotations{}
	for _, h := range p.holds {
		records[h.names.current] = ""
	}
	if !p.names.carriedBy(p.obj) {
		return p.dropRecords(ctx, records)
	}
	if err := p.runSteps(ctx); err != nil {
		return err
	}
	for _, relation := range p.parents {
		records[relation.annotation()] = ""
	}
	remove := removal[T](p.names)
	return p.applyRemembered(ctx, change[T]{
		plan: func(obj T) ([]operation, error) {
			ops, err := remove.plan(obj)
			return append(ops, records.patch(obj)...), err
		},
		shows: remove.shows,
	}, func() { p.report(ctx, Left) })
}

// dropRecords is for an object whose finalizer was removed by hand while it was
// leaving. Its records would keep its holds for good.
func (p *pass[T]) dropRecords(ctx context.Context, records annotations) error {
	return p.applyRemembered(ctx, change[T]{
		plan: func(obj T) ([]operation, error) {
			ops := records.patch(obj)
			if len(ops) == 0 || p.names.carriedBy(obj) || p.inScope(obj) {
				return nil, nil
			}
			return append(testVersion(obj), ops...), nil
		},
		shows: func(obj T) bool { return records.shownBy(obj) },
	}, func() { p.report(ctx, Released) })
}

package finalizer

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// childSide is a relation as its parents' Finalizer sees it.
type childSide interface {
	sawParent(parent ref)
	endPass(parent ref, stuck bool)
	setAbove([]ancestry)
}

// WaitForChildren adds a step to the parents' Finalizer that deletes a parent's
// children, as far as the [Policy] allows, and waits until they are all gone.
// Later steps, those for other kinds of children too, start only then. That
// order binds this package's own deletes; foreground deletion and namespace
// deletion reach all kinds at once.
//
// Children are deleted up to 25 in each reconcile. If the server denies a
// delete, the others go ahead and the denial is returned as the error.
//
// It asks what [Relation.Handler] has seen first, and lets go only after a
// consistent list. A list that fails is an error, never "no children".
func (r *Relation[P, C]) WaitForChildren() Option[P] {
	return Option[P]{func(f *Finalizer[P]) error {
		if err := r.check(); err != nil {
			return err
		}
		if r.link.ParentFinalizer != "" && r.link.ParentFinalizer != f.names.current {
			return fmt.Errorf("WaitForChildren belongs to the finalizer in Link.ParentFinalizer, %q", r.link.ParentFinalizer)
		}
		f.children = append(f.children, r)
		r.wireParents(&f.wiring)
		return f.addStep(step[P]{
			name:     r.stepName("wait-for-children", f.hasStep),
			begin:    func(ctx context.Context, p *pass[P]) (userFunc[P], error) { return nil, r.waitForChildren(ctx, p) },
			waitsFor: r.link.Annotation,
		})
	}}
}

// Handler returns an event handler for the children's informer, which wakes a
// waiting parent when one of its children goes. enqueue must add to the parents'
// queue. The handler remembers which children each parent has, so that a parent
// waits without requests: keep it on the informer while the Relation is used.
//
// Without it, a waiting parent lists its children every ten seconds.
func (r *Relation[P, C]) Handler(enqueue func(parent types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if !usableHandler(r.check(), enqueue) {
		return cache.ResourceEventHandlerFuncs{}
	}
	r.watched.Store(true)
	wake := func(parents []ref) {
		for _, parent := range parents {
			enqueue(parent.key)
		}
	}
	put := onEvent(func(child C) { wake(r.cached.put(r.link.member(child, r.link.named(child)))) })
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, child any) { put(child) },
		DeleteFunc: onEvent(func(child C) { wake(r.cached.remove(objects.Key(child))) }),
	}
}

// A listing is what the last list showed of one parent's children. It is kept
// for the next batch, and for the denials that it remembers.
type listing struct {
	index
	midway bool // The last pass stopped only because its batch was full.
}

// listingLifetime outlasts a controller's longest backoff.
const listingLifetime = 20 * time.Minute

func (r *Relation[P, C]) waitForChildren(ctx context.Context, p *pass[P]) error {
	if p.isLost {
		return p.ensureLive(ctx) // The parent is gone already, so no order is left to keep.
	}
	r.sawParent(p.id)
	if t := r.tally(&r.cached, p.id); t.total > 0 {
		_, err := r.drain(ctx, p, &r.cached, t, pollInterval)
		return err
	}

	kept, _ := r.listings.Get(p.id)
	last, ok := kept.(*listing)
	if !ok {
		last = &listing{}
	}
	requeueAfter, err := r.refresh(ctx, p, last)
	if err != nil {
		return err
	}
	t := r.tally(&last.index, p.id)
	if t.total == 0 {
		r.listings.Delete(p.id)
		return nil
	}
	r.listings.Set(p.id, last, listingLifetime)
	last.midway, err = r.drain(ctx, p, &last.index, t, requeueAfter)
	return err
}

// refresh lists the parent's children, unless last shows some and will do.
func (r *Relation[P, C]) refresh(ctx context.Context, p *pass[P], last *listing) (requeueAfter time.Duration, err error) {
	if last.midway {
		return recheckInterval, nil
	}
	if pause := r.census.pause(r.listNamespace(p.id), p.id); pause > 0 {
		// A pause would hide a denial, and reset the caller's backoff.
		if r.tally(&last.index, p.id).denial != nil {
			return pause, nil
		}
		return 0, &wait{Result{RequeueAfter: pause}}
	}
	if err := p.ensureLive(ctx); err != nil {
		return 0, err
	}
	children, fresh, err := r.childrenOf(ctx, p.obj)
	if err != nil {
		return 0, fmt.Errorf("listing children: %w", err)
	}
	last.replace(children)
	if !fresh && r.watched.Load() {
		return recheckInterval, nil // They may have gone, and woken the parent, since that list.
	}
	return pollInterval, nil
}

func (r *Relation[P, C]) tally(known *index, parent ref) (t tally) {
	now := r.clock.Now()
	known.withRoll(parent, r.judge, func(roll *roll) { t = roll.tally(now) })
	return t
}

// drain applies the policy to the children in known. It always returns a wait or a failure.
func (r *Relation[P, C]) drain(ctx context.Context, p *pass[P], known *index, t tally, requeueAfter time.Duration) (more bool, err error) {
	if t.count[fateDelete]+t.count[fateShared] > 0 || t.retryDue {
		if more, err = r.deleteBatch(ctx, p, known); err != nil {
			return false, err
		}
		// If they have all gone meanwhile, that has woken the parent.
		if after := r.tally(known, p.id); after.total > 0 {
			t = after
		}
	}
	switch {
	case more:
		requeueAfter = batchPause
	case t.denial != nil:
		return false, t.denial
	case t.count[fateDelete]+t.count[fateShared]+t.count[fateOutdated] > 0:
		requeueAfter = recheckInterval
	}
	res := Result{RequeueAfter: requeueAfter, Blockers: refNames(t.blockers), BlockerCount: t.total}
	res.Reason, res.Message = r.explain(ctx, p.id, t, res.blockerList())
	return more, &wait{res}
}

func (r *Relation[P, C]) explain(ctx context.Context, parent ref, t tally, blockers string) (Reason, string) {
	if cycle := findCycle(ctx, r, parent); cycle != nil {
		return ReferenceCycle, fmt.Sprintf("each of these is a child of the next, so none can go first: %s; skip the cleanup of one, or remove its finalizer",
			oneLine(strings.Join(refNames(cycle), " -> ")))
	}
	subject := "1 child"
	if t.total > 1 {
		subject = fmt.Sprintf("%d children", t.total)
	}
	reason, remedy := ChildrenRemain, "deletion is under way"
	switch {
	case t.denial != nil:
		remedy = t.denial.Error()
	case t.count[fateMoved] > 0:
		remedy = fmt.Sprintf("%s no longer names this parent and so is not deleted: delete it, restore its reference, or remove its annotation %s",
			t.first[fateMoved], r.link.Annotation)
	case t.count[fateStranded] > 0:
		reason, remedy = ParentReplaced, fmt.Sprintf("%s belongs to an earlier parent of this name, which was replaced: delete it, or remove its annotation %s",
			t.first[fateStranded], r.link.Annotation)
	case t.count[fateKept] > 0:
		remedy = "delete the children to go on"
	}
	return reason, fmt.Sprintf("waiting for %s: %s; %s", subject, blockers, oneLine(remedy))
}

func (r *Relation[P, C]) endPass(parent ref, stuck bool) {
	r.census.endPass(r.listNamespace(parent), parent, stuck)
	if !stuck {
		r.listings.Delete(parent)
		r.reconciled.Remove(parent.key)
	}
}

package finalizer

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// This file follows an object from its first reconcile to its removal:
//
//	it exists        prepare adds the finalizer, takes the holds and has the parents
//	                 admit it. Then the caller may provision.
//	it is deleted    cleanUp runs the steps in order, and removes the finalizer.
//	it leaves scope  cleanUp does the same, and also removes the annotations.
//	it is paused     Nothing happens.
//
// vanished.go handles an object that is deleted in spite of its finalizer.
//
// Each function returns nil if the pass may go on. Otherwise it returns errFinished,
// a wait or a failure, which pass.run turns into a Result.

// Reconcile adds the finalizer to an object. If the object is being deleted, it
// runs the cleanup steps instead, and removes the finalizer once all have succeeded.
// Call it first in each reconcile, in place of controllerutil's AddFinalizer and
// RemoveFinalizer and the code around them.
//
// Provision only if the result says Proceed. The finalizer is then stored, the
// object's parents have admitted it, and all that it refers to is held. Later calls
// for such an object send no request. If the result does not say Proceed, return
// its RequeueAfter and the error.
//
// obj may come from a cache, and is not changed. The returned object is a copy
// of the newest state seen. It is valid beside an error too, unless obj was nil.
func (f *Finalizer[T]) Reconcile(ctx context.Context, obj T) (T, Result, error) {
	if err := checkObject(obj); err != nil {
		var none T
		return none, Result{}, misuse(err)
	}
	if gone, res, err := f.cleanUpVanished(ctx, objects.Key(obj)); gone || err != nil {
		return objects.Copy(obj), res, err
	}
	p := f.newPass(obj)
	res, err := p.run(ctx, p.reconcile)
	if isTerminating(obj) {
		f.forget(p.id.key) // The cache will never again show a copy that could be provisioned.
	}
	return p.obj, res, err
}

func (p *pass[T]) reconcile(ctx context.Context) error {
	// A cached copy may be older than our last write, and show a hold that was given up.
	if !isTerminating(p.obj) && p.memory.isOutdated(p.obj) {
		if err := p.reread(ctx); err != nil {
			return err
		}
	}
	switch {
	case p.isWanted(p.obj):
		return p.prepare(ctx)
	case p.hasFinalizer(p.obj):
		return p.cleanUp(ctx)
	case isTerminating(p.obj):
		return nil // It can never get a finalizer again, so even a cached copy is proof.
	}
	// The object is out of scope and has no finalizer. If that was removed by
	// hand, the object's records would keep its holds forever.
	return p.apply(ctx, Released, func(edit *patch.Edit) error {
		if !p.hasFinalizer(p.obj) && !p.wiring.InScope(p.obj) {
			edit.IfUnchanged = true
			for _, h := range p.holds {
				edit.Annotations[h.name] = ""
			}
		}
		return nil
	})
}

// isWanted reports whether obj is to be provisioned, and not to be cleaned up.
func (f *Finalizer[T]) isWanted(obj T) bool { return !isTerminating(obj) && f.wiring.InScope(obj) }

// prepare does what must come before provisioning.
func (p *pass[T]) prepare(ctx context.Context) error {
	initial := p.obj
	if !p.hasFinalizer(initial) {
		// This comes first, since the watch may show a deletion before the patch returns.
		p.vanished.justAdded.Set(p.id, true, raceWindow)
	}
	err := p.apply(ctx, Added, func(edit *patch.Edit) error {
		// Each hold's first record is stored with the finalizer. So an object that has
		// the finalizer and no record is not a new one.
		for _, h := range p.holds {
			if !p.hasFinalizer(p.obj) {
				if u := h.usageOf(ctx, p.obj); !u.hasRecord {
					edit.Annotations[h.name] = u.Encode(p.id.uid)
				}
			}
		}
		return p.addFinalizer(p.obj, edit)
	})
	if err != nil {
		return err
	}
	if err := p.admit(ctx, initial); err != nil {
		return err
	}
	err = p.checkStillWanted()
	p.proceed = err == nil
	return err
}

// checkStillWanted returns nil if the object, which may be a newer copy by now, can still be provisioned.
func (p *pass[T]) checkStillWanted() error {
	if !p.isWanted(p.obj) || !p.hasFinalizer(p.obj) {
		return errFinished
	}
	return p.checkPaused()
}

func (p *pass[T]) checkPaused() error {
	if !p.wiring.Paused(p.obj) {
		return nil
	}
	p.step = ""
	// The controller's predicates may drop the event that ends the pause.
	return waitFor(Paused, pollInterval, "paused: nothing is provisioned or cleaned up until the pause ends")
}

// cleanUp runs the steps and then removes the finalizer, which also ends the holds.
func (p *pass[T]) cleanUp(ctx context.Context) error {
	if err := p.runRounds(ctx); err != nil {
		return err
	}
	done := Left
	if isTerminating(p.obj) {
		done = Removed
	}
	return p.apply(ctx, done, func(edit *patch.Edit) error {
		edit.Finalizers = p.withoutFinalizer(edit.Finalizers)
		if done == Left { // The object will still exist, so its records are removed too.
			for _, key := range p.annotations {
				edit.Annotations[key] = ""
			}
		}
		return nil
	})
}

// runRounds returns nil only if every step has succeeded or the user chose to skip them.
// It runs the steps once, and again for as long as [Hold.Held] asks for another round.
func (p *pass[T]) runRounds(ctx context.Context) error {
	defer func() { p.memory.round = nil }()
	for earlier := 0; ; earlier++ {
		current := &round{ctx: ctx, earlier: earlier}
		p.memory.round = current
		p.remember(p.obj, p.memory)
		err := p.runSteps(ctx)
		if err == errSkipped {
			p.step = ""
			p.report(ctx, Skipped)
			return nil
		}
		if err != nil || !current.again.Load() {
			return cmp.Or(err, ptr.Deref(current.unconfirmed.Load(), nil))
		}
	}
}

func (p *pass[T]) runSteps(ctx context.Context) error {
	if err := p.checkPaused(); err != nil {
		return err
	}
	// Each step reads the object only when it needs to, so that a parent whose cache shows
	// children waits with no request. A request to skip must not wait for those children.
	if len(p.steps) == 0 || p.wiring.Skip(objects.Copy(p.obj)) {
		if err := p.ensureLive(ctx); err != nil {
			return err
		}
	}
	p.waitedFor = nil
	for _, s := range p.steps {
		p.step = s.name
		if err := ctx.Err(); err != nil {
			return err
		}
		switch err := s.run(ctx, p); err {
		case nil:
			p.report(ctx, StepSucceeded)
		case errNotApplicable:
			p.report(ctx, StepSkipped)
		default:
			return err
		}
	}
	p.step = ""
	// A step whose context ended may have returned nil before it was done.
	return ctx.Err()
}

// ensureLive reads the object from the API server, unless it has just come from
// there. It returns nil only if the object is still to be cleaned up.
func (p *pass[T]) ensureLive(ctx context.Context) error {
	if !p.isLive && !p.hasVanished {
		switch err := p.reread(ctx); {
		case err == errFinished && p.stepRemovedFinalizer:
			return nil
		case err != nil:
			p.step = "" // The failure is not the step's.
			return err
		}
	}
	// If a step removed the finalizer, the later steps must still run. If anyone
	// else removed it, they have cancelled the cleanup.
	if !p.hasVanished && (p.isWanted(p.obj) || !p.hasFinalizer(p.obj) && !p.stepRemovedFinalizer) {
		return errFinished
	}
	if err := p.checkPaused(); err != nil {
		return err
	}
	if p.wiring.Skip(objects.Copy(p.obj)) {
		return errSkipped
	}
	return nil
}

// callUser runs a step's function on a copy of the object, so that unsaved edits
// cannot mislead later steps or the final patch.
func (p *pass[T]) callUser(ctx context.Context, run func(context.Context, T) error) (err error) {
	given := objects.Copy(p.obj)
	if around := p.wiring.AroundStep; around != nil {
		err = around(ctx, wiring.Step[T]{
			Name: p.step, Object: p.obj, Vanished: p.hasVanished,
			WaitedFor: p.waitedFor, ChildrenFollow: len(p.waitedFor) < len(p.wiring.Children),
		}, func() error { return run(ctx, given) })
	} else {
		err = run(ctx, given)
	}
	if missing := p.memory.round.missing.Swap(nil); missing != nil && err != nil {
		err = fmt.Errorf("%w; %s", err, (*missing).Error())
	}
	// A step may take long, and the owner may change the retain policy meanwhile.
	p.isLive = false
	p.stepRemovedFinalizer = p.stepRemovedFinalizer || !p.hasFinalizer(given)
	if err != nil && !p.hasVanished && given.GetResourceVersion() != p.obj.GetResourceVersion() {
		// The step wrote its object, and the caller needs that version to save a
		// condition. If the read fails, the step's error is the one to report.
		_ = p.reread(ctx)
	}
	return err
}

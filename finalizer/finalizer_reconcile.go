package finalizer

import (
	"cmp"
	"context"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// The life cycle of an object, and the files that carry out each part:
//
//	exists       store the finalizer              write_finalizers.go
//	             hold what it refers to           hold_acquire.go
//	             be admitted by each parent       relation_admit.go
//	             Proceed: the caller provisions
//	             give up what it stopped using    hold_provisioned.go
//	terminating  run the steps in order           finalizer_step.go
//	               wait for children, delete them relation_wait.go, relation_delete.go
//	               release to a parent            relation_admit.go
//	             remove the finalizer             write_finalizers.go
//	out of scope the same as terminating          finalizer_scope.go
//	gone         run the steps, if it went with   gone.go
//	             its finalizer on
//
// A used object loses its hold in a reconcile of its own, in hold_release.go.
//
// Each part returns nil to go on. Anything else ends the pass, and pass.run
// turns it into a Result: errFinished, a *wait, or a failure.

// Reconcile adds the finalizer to an object or, if the object is being deleted,
// runs the cleanup steps and removes the finalizer once all have succeeded. Call
// it first in each reconcile, in place of controllerutil's AddFinalizer and
// RemoveFinalizer and the code around them.
//
// Provision only if the result says Proceed: the finalizer is then stored, the
// object's parents have admitted it, and all that it refers to is held. Once that
// is so, Reconcile sends no request. Otherwise return the result's RequeueAfter
// and the error.
//
// obj may come from a cache and is not changed. The returned object is a copy
// of the newest state seen, also beside an error, unless an argument was nil.
func (f *Finalizer[T]) Reconcile(ctx context.Context, obj T) (T, Result, error) {
	if err := cmp.Or(f.check(), checkArguments(ctx, obj)); err != nil {
		var none T
		return none, Result{}, misuse(err)
	}
	if gone, res, err := f.cleanUpLost(ctx, objects.Key(obj)); gone || err != nil {
		return objects.Copy(obj), res, err
	}
	p := f.newPass(obj)
	res, err := p.run(ctx, p.lifeCycle)
	// A pass that only paused for a list keeps the answers of earlier ones.
	if paused := !res.Stuck() && res.RequeueAfter > 0; isTerminating(obj) && !paused {
		for _, relation := range f.children {
			relation.endPass(p.id, res.Stuck())
		}
	}
	return p.obj, res, err
}

func (p *pass[T]) lifeCycle(ctx context.Context) error {
	switch {
	case isTerminating(p.obj):
		return p.finalize(ctx)
	case !p.inScope(p.obj):
		return p.leave(ctx)
	}
	return p.prepare(ctx)
}

// prepare does what must come before provisioning.
func (p *pass[T]) prepare(ctx context.Context) error {
	if err := p.catchUp(ctx); err != nil {
		return err
	}
	if err := p.apply(ctx, addition[T](p.names), Added); err != nil {
		return err
	}
	// Each part may come upon a newer copy, which the other has to see too.
	for again := true; again; {
		if err := p.acquire(ctx); err != nil {
			return err
		}
		acquired := p.obj.GetResourceVersion()
		if err := p.admit(ctx); err != nil {
			return err
		}
		again = len(p.holds) > 0 && p.obj.GetResourceVersion() != acquired
	}
	p.proceed = p.inScope(p.obj)
	return nil
}

// finalize needs no write for the holds: they last as long as the finalizer.
func (p *pass[T]) finalize(ctx context.Context) error {
	p.written.forget(p.id)
	if !p.names.carriedBy(p.obj) {
		// A terminating object cannot gain a finalizer, so a cached copy is proof.
		return nil
	}
	if err := p.runSteps(ctx); err != nil {
		return err
	}
	return p.apply(ctx, removal[T](p.names), Removed)
}

// runSteps returns nil only if every step succeeded or the user chose to skip them.
func (p *pass[T]) runSteps(ctx context.Context) error {
	err := p.runEachStep(ctx)
	if err == errSkipped {
		p.step = ""
		p.report(ctx, Skipped)
		return nil
	}
	return err
}

func (p *pass[T]) runEachStep(ctx context.Context) error {
	// The live read is put off, so that a parent whose cache shows children
	// waits at no cost. A wish to skip must not wait behind those children.
	if len(p.steps) == 0 || p.skip != nil && p.skip(objects.Copy(p.obj)) {
		if err := p.readLive(ctx); err != nil {
			return err
		}
	}
	for _, s := range p.steps {
		p.step = s.name
		if err := ctx.Err(); err != nil {
			return err
		}
		run, err := s.begin(ctx, p)
		if err == errNotApplicable {
			p.report(ctx, StepSkipped)
			continue
		}
		if err == nil && run != nil {
			err = p.callUser(ctx, run)
		}
		if err != nil {
			return err
		}
		p.report(ctx, StepSucceeded)
	}
	p.step = ""
	// A step that was cut short may have returned nil all the same.
	return ctx.Err()
}

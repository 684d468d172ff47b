package finalizer

import (
	"cmp"
	"context"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// The life cycle of an object, and the files that carry out each part:
//
//	exists       store the finalizer              write_finalizers.go
//	             be admitted by each parent       relation_admit.go
//	             Proceed: the caller provisions
//	terminating  run the steps in order           finalizer_step.go
//	               wait for children, delete them relation_wait.go, relation_delete.go
//	               release to a parent            relation_admit.go
//	             remove the finalizer             write_finalizers.go
//	gone         run the steps, if it went with   gone.go
//	             its finalizer on
//
// Each part returns nil to go on. Anything else ends the pass, and pass.run
// turns it into a Result: errFinished, a *wait, or a failure.

// Reconcile is the first thing to call with an object. On a live one it stores
// the finalizer and has the object admitted by its parents, sending nothing if
// both are done. On a terminating one it runs the steps, and removes the
// finalizer once all have succeeded in one pass.
//
// Provision only if the result says Proceed. Otherwise return its RequeueAfter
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
	case !isTerminating(p.obj):
		if err := p.apply(ctx, addition[T](p.names), Added); err != nil {
			return err
		}
		if err := p.admit(ctx); err != nil {
			return err
		}
		p.proceed = true
		return nil
	case p.names.carriedBy(p.obj):
		if err := p.runSteps(ctx); err != nil {
			return err
		}
		return p.apply(ctx, removal[T](p.names), Removed)
	default:
		// A terminating object cannot gain a finalizer, so a cached copy is proof.
		return nil
	}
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

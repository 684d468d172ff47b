package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/patch"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/safe"
)

// This file follows an object from its first reconcile to its removal:
//
//	it exists        prepare: add the finalizer, be admitted by its parents and hold
//	                 what it uses. Then the caller may provision.
//	it is deleted    cleanUp: run the steps in order, and remove the finalizer.
//	it leaves scope  cleanUp too, which then also removes the annotations.
//	it is paused     Nothing happens.
//
// An object that is removed in spite of its finalizer is in vanished.go.
//
// Each function returns nil to go on. Anything else ends the pass, and pass.run
// turns it into a Result: errFinished, a wait or a failure.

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
// of the newest state seen, also beside an error, unless obj was nil.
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
		f.versions.forget(p.id.key) // The cache never again shows a copy that could be provisioned.
		f.addedAt.Delete(p.id)
		f.forgetWaiting(p.id.key)
	}
	return p.obj, res, err
}

// A pass is one attempt to move one object forward.
type pass[T Object] struct {
	*Finalizer[T]
	calls backend.Calls[T] // The Finalizer's, keeping the object's Kind.
	id    ref
	obj   T // A private copy of the newest state seen.

	isLive  bool   // obj came from the API server in this pass, and no step has run since.
	isLost  bool   // obj is the last state of an object that is gone.
	letGo   bool   // A step has taken the finalizer off its copy, and perhaps off the object.
	proceed bool   // The caller may provision.
	step    string // The running step.
}

func (f *Finalizer[T]) newPass(obj T) *pass[T] {
	obj, calls := f.calls.For(obj)
	return &pass[T]{Finalizer: f, calls: calls, id: refTo(obj), obj: obj}
}

func (p *pass[T]) reconcile(ctx context.Context) error {
	// A cached copy may predate a write of ours, and show a hold that was given up.
	if !isTerminating(p.obj) && p.versions.isOutdated(p.obj) {
		live, err := reread(ctx, p.calls, p.id)
		if err != nil {
			return err
		}
		p.obj, p.isLive = live, true
		p.versions.set(p.id, live.GetResourceVersion())
	}
	switch {
	case p.isWanted(p.obj):
		return p.prepare(ctx)
	case p.names.carriedBy(p.obj):
		return p.cleanUp(ctx)
	case isTerminating(p.obj):
		return nil // It cannot gain a finalizer, so even a cached copy is proof.
	}
	return p.dropRecords(ctx)
}

// isWanted reports whether obj is to be provisioned, and not to be cleaned up.
func (f *Finalizer[T]) isWanted(obj T) bool { return !isTerminating(obj) && f.wiring.InScope(obj) }

// prepare does what must come before provisioning.
func (p *pass[T]) prepare(ctx context.Context) error {
	if !p.names.carriedBy(p.obj) {
		p.addedAt.Store(p.id, p.calls.Now()) // The watch may show the race before the patch returns.
	}
	if err := p.admit(ctx); err != nil {
		return err
	}
	err := p.stillWanted(p.obj)
	p.proceed = err == nil
	return err
}

// stillWanted returns nil if the pass may go on preparing with a newer copy of its object.
func (p *pass[T]) stillWanted(obj T) error {
	if !p.isWanted(obj) || !p.names.carriedBy(obj) {
		return errFinished
	}
	return p.checkPaused(obj)
}

func (p *pass[T]) checkPaused(obj T) error {
	if !p.wiring.Paused(obj) {
		return nil
	}
	p.step = ""
	// The pause may end with no event that the controller's predicates let through.
	return &wait{Result{Reason: Paused, RequeueAfter: pollInterval, Message: "paused: nothing is provisioned or cleaned up until the pause ends"}}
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
	return p.apply(ctx, func(_ T, edit *patch.Edit) error {
		edit.Finalizers = p.names.removedFrom(edit.Finalizers)
		if done == Left { // The object lives on, so its records go too.
			p.removeHoldRecords(edit)
			for _, relation := range p.parents {
				edit.Annotations[relation.annotation()] = ""
			}
		}
		return nil
	}, done)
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
	if err := p.checkPaused(p.obj); err != nil {
		return err
	}
	// Each step reads the object when it needs to, so that a parent whose cache shows
	// children waits at no cost. A wish to skip must not wait behind those children.
	if len(p.steps) == 0 || p.wiring.Skip(objects.Copy(p.obj)) {
		if err := p.ensureLive(ctx); err != nil {
			return err
		}
	}
	var waitedFor []string
	for i, s := range p.steps {
		p.step = s.name
		if err := ctx.Err(); err != nil {
			return err
		}
		if check := p.wiring.BeforeChildren; s.forChildren && check != nil && !p.isLost {
			if err := check(ctx, p.obj); err != nil {
				return err
			}
		}
		run, err := s.begin(ctx, p)
		if err == errNotApplicable {
			p.report(ctx, StepSkipped)
			continue
		}
		if err == nil && run != nil {
			err = p.callUser(ctx, run, wiring.Step[T]{
				Name: s.name, Object: p.obj, Vanished: p.isLost, WaitedFor: waitedFor,
				ChildrenFollow: slices.ContainsFunc(p.steps[i:], func(later step[T]) bool { return later.forChildren }),
			})
		}
		if err != nil {
			return err
		}
		p.report(ctx, StepSucceeded)
		if s.waitsFor != "" {
			waitedFor = append(waitedFor, s.waitsFor)
		}
	}
	p.step = ""
	// A step that was cut short may have returned nil all the same.
	return ctx.Err()
}

// ensureLive reads the object from the API server unless it has just come from
// there. It returns nil only if the object is still to be cleaned up.
func (p *pass[T]) ensureLive(ctx context.Context) error {
	if p.isLive || p.isLost {
		return p.useLive(p.obj)
	}
	live, err := reread(ctx, p.calls, p.id)
	switch {
	case err == nil:
		return p.useLive(live)
	case isFinished(err) && p.letGo:
		return nil
	}
	p.step = "" // The step is not to blame.
	return err
}

// useLive is ensureLive for a copy that the API server has just returned.
func (p *pass[T]) useLive(live T) error {
	p.obj, p.isLive = live, true
	// If a step removed the finalizer, the later steps are still owed. If anyone
	// else did, they have called the cleanup off.
	if !p.isLost && (p.isWanted(live) || !p.names.carriedBy(live) && !p.letGo) {
		return errFinished
	}
	if err := p.checkPaused(live); err != nil {
		return err
	}
	if p.wiring.Skip(objects.Copy(live)) {
		return errSkipped
	}
	return nil
}

// callUser runs a step's function on a copy of its own, so that edits in memory
// cannot mislead later steps or the final patch.
func (p *pass[T]) callUser(ctx context.Context, run userFunc[T], step wiring.Step[T]) (err error) {
	given := objects.Copy(p.obj)
	if around := p.wiring.AroundStep; around != nil {
		err = around(ctx, step, func() error { return run(ctx, given) })
	} else {
		err = run(ctx, given)
	}
	// A step may take long, and the owner may change the policy meanwhile.
	p.isLive = false
	p.letGo = p.letGo || !p.names.carriedBy(given)
	if err != nil && !p.isLost && given.GetResourceVersion() != p.obj.GetResourceVersion() {
		// The step wrote its object, and the caller needs that version to save a condition.
		if stored, err := reread(ctx, p.calls, p.id); err == nil {
			p.obj = stored
		}
	}
	return err
}

// dropRecords is for an object that is out of scope and has no finalizer. If that
// was removed by hand, the object's records would keep its holds for good.
func (p *pass[T]) dropRecords(ctx context.Context) error {
	return p.apply(ctx, func(obj T, edit *patch.Edit) error {
		if !p.names.carriedBy(obj) && !p.wiring.InScope(obj) {
			edit.IfUnchanged = true
			p.removeHoldRecords(edit)
		}
		return nil
	}, Released)
}

func (f *Finalizer[T]) removeHoldRecords(edit *patch.Edit) {
	for _, h := range f.holds {
		edit.Annotations[h.names.current] = ""
	}
}

// apply makes a change to the object unless it is paused. It reports done, if
// that is not empty and the change took a request.
func (p *pass[T]) apply(ctx context.Context, plan patch.Plan[T], done Reason) error {
	newest, wrote, err := write(ctx, p.calls, p.obj, func(obj T, edit *patch.Edit) error {
		if err := p.checkPaused(obj); err != nil {
			return err
		}
		return plan(obj, edit)
	})
	p.obj, p.isLive = newest, p.isLive || wrote
	if wrote && done != "" {
		p.report(ctx, done)
	}
	return err
}

// run does the work, and turns its outcome into what the caller and observers see.
func (p *pass[T]) run(ctx context.Context, work func(context.Context) error) (Result, error) {
	wasOurs := p.names.carriedBy(p.obj)
	var res Result
	err := contain(ctx, p.id, func(ctx context.Context) error {
		err := work(ctx)
		var own *wait
		switch waiting := wiring.AsWait(err); { // An error's methods are users' code too.
		case errors.As(err, &own) && own.Reason != StepWaiting:
			res = own.Result
		case waiting != nil:
			res = Result{
				Reason: cmp.Or(Reason(waiting.ConditionReason()), StepWaiting), RequeueAfter: waiting.RetryAfter(),
				Message: fmt.Sprintf("step %q is waiting: %s", p.step, oneLine(err.Error())),
			}
		case err == nil || isFinished(err):
			res.Proceed = p.proceed
		default:
			return err
		}
		return nil
	})
	if err != nil {
		err = &failure{finalizer: p.names.current, kind: p.obj.GetObjectKind().GroupVersionKind().Kind, object: p.id, step: p.step, cause: err}
		res = Result{Reason: StepFailed, Message: err.Error()}
	}
	switch {
	case err != nil && p.step == "":
		res.Reason = RequestFailed
		p.versions.set(p.id, unknownVersion) // A failed write may have taken effect.
	case wasOurs || p.names.carriedBy(p.obj):
		p.versions.remember(p.obj)
	}
	res.generation = p.obj.GetGeneration()
	if res.Stuck() {
		res.Step = p.step
		p.observe(ctx, Event[T]{Reason: res.Reason, Result: res, Err: err})
	}
	return res, err
}

func (p *pass[T]) report(ctx context.Context, reason Reason) {
	p.observe(ctx, Event[T]{Reason: reason})
}

func (p *pass[T]) observe(ctx context.Context, event Event[T]) {
	event.Finalizer, event.Step = p.names.current, p.step
	switch event.Reason {
	case Skipped, ParentGone, HoldLost, LostCleaned, LostNameInUse, Vanished: // These are no waits, and may still leak something.
		klog.FromContext(ctx).Info("The usual order of cleanup was not kept",
			"finalizer", event.Finalizer, "reason", event.Reason, "object", p.id.String(), "uid", p.id.uid)
	}
	blockers := event.Result.Blockers
	for _, observer := range p.observers {
		event.Object, event.Result.Blockers = objects.Copy(p.obj), slices.Clone(blockers)
		// safe logs a panic, and an observer has no say in the result.
		_ = safe.Do(ctx, func(ctx context.Context) error {
			observer(ctx, event)
			return nil
		}, safe.WithOperation("finalizer observer"))
	}
}

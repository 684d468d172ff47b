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

// A pass is the state of one reconcile of one object. reconcile.go says what a pass
// does. This file has how it reads and writes its object, and reports its outcome.
type pass[T Object] struct {
	*Finalizer[T]
	calls  backend.Calls[T] // The Finalizer's calls, which also set the object's kind on each reply.
	id     ref
	obj    T // The pass's own copy of the newest state seen.
	memory memory

	isLive      bool // obj came from the API server in this pass, and no step has run since.
	hasVanished bool // obj is the last state of an object that no longer exists.
	proceed     bool // The caller may provision.

	step      string   // The running step.
	waitedFor []string // The annotation of each relation whose children are known to be deleted.
	// stepRemovedFinalizer means that a step removed the finalizer from its copy, and
	// perhaps from the object.
	stepRemovedFinalizer bool
}

func (f *Finalizer[T]) newPass(obj T) *pass[T] {
	obj, calls := f.calls.For(obj)
	return &pass[T]{Finalizer: f, calls: calls, id: refTo(obj), obj: obj, memory: f.memoryOf(obj)}
}

// reread replaces the object with the API server's copy.
func (p *pass[T]) reread(ctx context.Context) (err error) {
	if p.obj, err = p.calls.Reread(ctx, p.obj); err == nil {
		p.isLive, p.memory.version = true, p.obj.GetResourceVersion()
	}
	return err
}

// apply changes the object unless it is paused. plan is called for each attempt, and finds
// the newest copy in p.obj. If the change took a request, observers get done, unless that is empty.
func (p *pass[T]) apply(ctx context.Context, done Reason, plan func(*patch.Edit) error) error {
	newest, wrote, err := patch.Apply(ctx, p.calls, p.obj, func(obj T, edit *patch.Edit) error {
		p.obj = obj
		if err := p.checkPaused(); err != nil {
			return err
		}
		return plan(edit)
	})
	if err != errStale { // Otherwise plan has read a newer copy.
		p.obj, p.isLive = newest, p.isLive || wrote
	}
	if wrote && done != "" {
		p.report(ctx, done)
	}
	return err
}

// run does the work, and turns its outcome into what the caller and the observers see.
func (p *pass[T]) run(ctx context.Context, work func(context.Context) error) (Result, error) {
	hadFinalizer := p.hasFinalizer(p.obj)
	var res Result
	err := contain(ctx, p.id, func(ctx context.Context) error {
		err := work(ctx)
		var own *wait
		switch waiting := wiring.AsWait(err); { // An error's methods are the user's code, and may panic too.
		case errors.As(err, &own) && own.Reason != StepWaiting:
			res = own.Result
		case waiting != nil:
			res = Result{
				Reason: cmp.Or(Reason(waiting.ConditionReason()), StepWaiting), RequeueAfter: waiting.RetryAfter(),
				Message: fmt.Sprintf("step %q is waiting: %s", p.step, oneLine(err.Error())),
			}
		case err == nil || err == errFinished:
			res.Proceed = p.proceed
		default:
			return err
		}
		return nil
	})
	if err != nil {
		err = &failure{finalizer: p.name, kind: p.obj.GetObjectKind().GroupVersionKind().Kind, object: p.id, step: p.step, cause: err}
		res = Result{Reason: StepFailed, Message: err.Error()}
		if p.step == "" {
			res.Reason, p.memory.version = RequestFailed, unknownVersion // A failed write may have taken effect.
		}
	}
	if hadFinalizer || p.hasFinalizer(p.obj) || p.memory.version != "" { // An object that was never ours takes no memory.
		p.remember(p.obj, p.memory)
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
	event.Finalizer, event.Step = p.name, p.step
	switch event.Reason {
	case Skipped, ParentGone, HoldLost, LostCleaned, LostNameInUse, Vanished: // No Result shows these, and each may leak something.
		klog.FromContext(ctx).Info("The usual order of cleanup was not kept",
			"finalizer", event.Finalizer, "reason", event.Reason, "object", p.id.String(), "uid", p.id.uid)
	}
	blockers := event.Result.Blockers
	for _, observer := range p.observers {
		event.Object, event.Result.Blockers = objects.Copy(p.obj), slices.Clone(blockers)
		// Package safe logs a panic, and an observer must not affect the result.
		_ = safe.Do(ctx, func(ctx context.Context) error {
			observer(ctx, event)
			return nil
		}, safe.WithOperation("finalizer observer"))
	}
}

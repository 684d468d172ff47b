package finalizer

import (
	"context"
	"fmt"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A pass is one attempt to move one object forward.
type pass[T Object] struct {
	*Finalizer[T]
	calls backend.Calls[T] // The Finalizer's, keeping the object's Kind.
	id    ref
	obj   T // A private copy of the newest state seen.

	isLive  bool   // obj came from the API server during this pass.
	isLost  bool   // obj is the last known state of an object that is gone.
	proceed bool   // The caller may provision.
	step    string // The running step.

	verified map[heldBy]bool // The used objects that this pass has seen held.
}

func (f *Finalizer[T]) newPass(obj T) *pass[T] {
	obj, calls := f.calls.For(obj)
	return &pass[T]{Finalizer: f, calls: calls, id: refTo(obj), obj: obj}
}

// run does the work and turns its outcome into what the caller and observers see.
func (p *pass[T]) run(ctx context.Context, work func(context.Context) error) (Result, error) {
	var res Result
	var waiting bool
	err := contain(ctx, p.id, func(ctx context.Context) error {
		err := work(ctx)
		res, waiting = asWait(err) // Unwrap is users' code too.
		return err
	})
	switch {
	case err == nil || isFinished(err):
		res, err = Result{Proceed: p.proceed}, nil
	case waiting:
		err = nil
		if res.Reason == StepWaiting {
			res.Message = fmt.Sprintf("step %q is waiting: %s", p.step, res.Message)
		}
	default:
		err = &failure{finalizer: p.names.current, kind: p.obj.GetObjectKind().GroupVersionKind().Kind, object: p.id, step: p.step, cause: err}
		res = Result{Reason: StepFailed, Message: err.Error()}
		if p.step == "" {
			res.Reason = RequestFailed
		}
	}
	res.generation = p.obj.GetGeneration()
	if res.Stuck() {
		res.Step = p.step
		p.observe(ctx, p.obj, Event[T]{Step: p.step, Reason: res.Reason, Result: res, Err: err})
	}
	return res, err
}

func (p *pass[T]) report(ctx context.Context, reason Reason) {
	p.observe(ctx, p.obj, Event[T]{Step: p.step, Reason: reason})
}

// apply makes a change to the object, and reports done if that took a request.
func (p *pass[T]) apply(ctx context.Context, c change[T], done Reason) error {
	newest, wrote, err := write(ctx, p.calls, p.obj, c)
	p.obj = newest
	if wrote {
		p.isLive = true
		p.report(ctx, done)
	}
	return err
}

func (p *pass[T]) ensureLive(ctx context.Context) error {
	if p.isLive {
		return nil
	}
	return p.readLive(ctx)
}

// readLive returns nil only if the live object is still ours to clean up.
func (p *pass[T]) readLive(ctx context.Context) error {
	if !p.isLost {
		live, err := reread(ctx, p.calls, p.id)
		if err != nil {
			if !isFinished(err) {
				p.step = "" // The step is not to blame.
			}
			return err
		}
		p.obj = live
		if !p.names.carriedBy(live) || !isTerminating(live) && p.inScope(live) {
			return errFinished
		}
	}
	p.isLive = true
	if p.skip != nil && p.skip(objects.Copy(p.obj)) {
		return errSkipped
	}
	return nil
}

// callUser runs a step's function on a copy of its own, so that edits in memory
// cannot mislead later steps or the final patch.
func (p *pass[T]) callUser(ctx context.Context, run userFunc[T]) error {
	given := objects.Copy(p.obj)
	err := run(ctx, given)
	if p.isLost || given.GetResourceVersion() == p.obj.GetResourceVersion() {
		return err
	}
	// The step wrote its object, and the next write needs that newer state. The
	// step's copy may hold unsaved edits too, so only the server can give it.
	stored, readErr := reread(ctx, p.calls, p.id)
	switch {
	case readErr == nil:
		p.obj = stored
	case err == nil && !isFinished(readErr): // Later steps are owed even if this one let the object go.
		p.step = ""
		return readErr
	}
	return err
}

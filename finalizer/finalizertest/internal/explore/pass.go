package explore

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/internal/sim"
)

var (
	errInjected = errors.New("injected failure")
	errCrashed  = errors.New("the controller has crashed")
)

// A pass is one reconcile.
type pass struct {
	slot    *slot
	stale   bool
	user    *call    // The step or provisioning that is running, if any.
	parts   []string // What there is to tell.
	lastErr error    // The latest error that the parts tell of.
}

// An outcome is how a reconcile ended.
type outcome struct {
	finalizer.Result
	err error
	// unwanted says that the object is in no controller's scope.
	unwanted bool
}

// retrying reports whether trying again may help although the server has not changed.
func (o outcome) retrying() bool { return o.err != nil || o.Reason == finalizer.StepWaiting }

// prompt reports whether a real controller would soon be back, with no event.
func (o outcome) prompt() bool {
	return o.retrying() && !o.Proceed || o.RequeueAfter > 0 && o.RequeueAfter < safetyNet
}

// unrest is 0 at rest, 1 in a wait for another object, and 2 when retrying.
func (o outcome) unrest() int {
	switch {
	case o.retrying():
		return 2
	case o.RequeueAfter > 0 || o.Stuck():
		return 1
	}
	return 0
}

// A call is anything that can be made to fail: a request, a step, provisioning,
// or a call to the outside.
type call struct {
	label      string
	verb       sim.Verb // These three are set for a request.
	kind       string
	key        types.NamespacedName
	isOwnWrite bool // Package finalizer patches the object being reconciled.
	isUser     bool
	provisions bool
}

func (c call) reads() bool { return c.verb == sim.Get || c.verb == sim.List }

// A point is a call that a run made, as a move can address it.
type point struct {
	during, at int
	within     *call // The step or provisioning that made it, if any.
	first      bool  // The object had not been provisioned yet.
	reads      bool
}

// A trap is a move that waits for a call.
type trap struct {
	Move
	call int
}

func (w *World) reconcile(s *slot) {
	if s.busy || !s.of.controlled() || !w.ok() {
		return
	}
	outer := w.pass
	p := &pass{slot: s}
	w.pass, s.busy, s.due = p, true, false
	s.last = s.of.reconcile(w.process.ctx, s)
	w.pass, s.busy = outer, false

	if s.last.Proceed && s.last.err == nil && s.provisioned != s.uid {
		s.provisioned = s.uid
		w.progress++
	}
	w.tellPass(p)
	if outer == nil && w.process.doomed && w.ok() {
		w.restart()
	}
}

// Call makes do, a call to the outside, one of those that moves can fail.
func (w *World) Call(name string, do func() error) error {
	return w.around(call{label: name}, do)
}

func (w *World) aroundRequest(request sim.Call, do func() error) error {
	c := call{verb: request.Verb, kind: request.Kind, key: request.Key}
	// Only a store shows its patch. An observer's goes through a Kind.
	if p := w.pass; p != nil && p.user == nil && request.Patch != nil {
		c.isOwnWrite = c.kind == p.slot.kind.Kind && c.key == p.slot.key
	}
	return w.around(c, do)
}

func (w *World) aroundUser(c call, run func() error) error {
	p := w.pass
	c.isUser = true
	return w.around(c, func() (err error) {
		p.user = &c
		defer func() {
			p.user = nil
			if value := recover(); value != nil {
				err = fmt.Errorf("panic in %s: %v", panicSite(), value)
				w.fail(&Failure{Rule: "nothing panics", Detail: fmt.Sprintf("%s: %s: %v", p.slot, c.label, err), subject: c.label})
			}
		}()
		return run()
	})
}

// panicSite must be called by the deferred function that recovered.
func panicSite() string {
	callers := make([]uintptr, 16)
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	for {
		frame, more := frames.Next()
		if !more || !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/") {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
	}
}

// around lets the traps for a call go off before and after it.
func (w *World) around(c call, do func() error) error {
	p := w.pass
	if p == nil {
		if w.misuse != nil {
			return w.misuse
		}
		return do()
	}
	var number int
	var err error
	w.exclusively(p, func() {
		if err = w.misuse; err == nil && w.process.crashed {
			err = errCrashed
		}
		if err != nil {
			return
		}
		p.slot.calls++
		number = p.slot.calls
		if w.record {
			w.points = append(w.points, point{p.slot.index, number, p.user, p.slot.provisioned == "", c.reads()})
		}
		w.handledFault = w.handledFault || w.process.doomed && p.user != nil
		if err = w.spring(p, c, number, false); err != nil {
			w.noteFault(c, "before it takes effect")
		}
	})
	if err != nil {
		return err
	}
	err = do()
	w.exclusively(p, func() {
		w.noteCall(p, c, err)
		w.audit()
		if injected := w.spring(p, c, number, true); injected != nil {
			w.noteFault(c, "after it took effect")
			err = injected
		}
	})
	return err
}

// exclusively needs no lock outside users' code, where there is one goroutine
// and fn may run another reconcile.
func (w *World) exclusively(p *pass, fn func()) {
	if p.user != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
	}
	fn()
}

// spring plays the moves that wait for this call, and returns the error to inject.
func (w *World) spring(p *pass, c call, number int, after bool) (injected error) {
	for {
		at := slices.IndexFunc(w.traps, func(t trap) bool { return t.During == p.slot.index && t.call == number && t.After == after })
		if at < 0 {
			return injected
		}
		move := w.traps[at].Move
		w.traps = slices.Delete(w.traps, at, at+1)
		// Both reconciles would share a goroutine, so the second must not need
		// a lock of the first: one in users' code, or a relation's running list.
		mayHoldLock := p.user != nil || c.verb == sim.List
		switch {
		case move.Op.isFault():
			injected = errInjected
			w.process.doomed = w.process.doomed || move.Op != Fail
			if move.Op == Crash {
				w.process.crashed = true
				w.process.cancel()
			}
		case !move.Op.reconciles() || !mayHoldLock:
			w.play(move)
		}
	}
}

package explore

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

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
	user    string   // The label of the step or provisioning that is running, if any.
	parts   []string // The parts of its line in the story.
	lastErr error    // The latest error that those parts tell of.
}

// An outcome is how a reconcile ended.
type outcome struct {
	finalizer.Result
	err     error
	inScope bool
}

// The states in which a reconcile can leave its object, from best to worst.
const (
	atRest   = iota
	waiting  // It waits for another object.
	retrying // Another try may help although the server has not changed.
)

func (o outcome) state() int {
	switch {
	case o.err != nil || o.Reason == finalizer.StepWaiting:
		return retrying
	case o.RequeueAfter > 0 || o.Stuck():
		return waiting
	}
	return atRest
}

// A call is anything that can be made to fail. A request has a Call. A step,
// provisioning and a call to the outside have a label.
type call struct {
	sim.Call
	label  string
	isUser bool // It is a step or provisioning.
}

// provisioning is the label of the user's provision function.
const provisioning = "provisioning"

func (c call) reads() bool { return c.Verb == sim.Get || c.Verb == sim.List }

// reconcile runs all reconcilers of the object's kind, and keeps the worst outcome.
func (w *World) reconcile(s *slot) {
	if s.running || !s.kind.isControlled() || !w.ok() {
		return
	}
	cached, found := s.kind.informer.Get(s.key)
	stale := found && cached != s.live
	outer, p := w.pass, &pass{slot: s}
	w.pass, s.running, s.queued, s.last = p, true, false, outcome{}
	for _, reconciler := range s.kind.reconcilers {
		if o := reconciler(w.process.ctx, s); o.state() > s.last.state() || s.last.state() == atRest && !s.last.inScope {
			s.last = o
		}
	}
	w.pass, s.running = outer, false

	if s.last.Proceed && s.last.err == nil && !s.provisioned {
		s.provisioned = true
		w.progress++
	}
	w.tellPass(p, stale)
	if outer == nil && w.process.mustRestart && w.ok() {
		w.restart()
	}
}

// Call makes do, a call to the outside, one of those that moves can fail.
func (w *World) Call(name string, do func() error) error {
	return w.around(call{label: name}, do)
}

// aroundUser runs a step or provisioning.
func (w *World) aroundUser(label string, run func() error) error {
	p := w.pass
	return w.around(call{label: label, isUser: true}, func() (err error) {
		p.user = label
		defer func() {
			p.user = ""
			if value := recover(); value != nil {
				err = fmt.Errorf("panic in %s: %v", panicSite(), value)
				w.fail("nothing panics", label, fmt.Sprintf("%s: %s: %v", p.slot, label, err))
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

// around makes a call, and plays the moves that wait for it.
func (w *World) around(c call, do func() error) error {
	p := w.pass
	if p == nil {
		if w.misuse != nil {
			return w.misuse
		}
		return do()
	}
	// Only users' code has several goroutines. Elsewhere a move may run a second
	// reconcile, which a lock would block.
	lock, unlock := func() {}, func() {}
	if p.user != "" {
		lock, unlock = w.mu.Lock, w.mu.Unlock
	}
	lock()
	defer unlock()
	switch {
	case w.misuse != nil:
		return w.misuse
	case w.process.ctx.Err() != nil:
		return errCrashed
	}
	p.slot.calls++
	number := p.slot.calls
	w.calledAfterFault = w.calledAfterFault || w.process.mustRestart && p.user != ""
	if w.onCall != nil {
		w.onCall(p, c)
	}
	if w.playPending(p, c, number, false) {
		return errInjected
	}
	err := func() error {
		unlock()
		defer lock()
		return do()
	}()
	w.noteCall(p, c, err)
	w.audit()
	if w.playPending(p, c, number, true) {
		return errInjected
	}
	return err
}

// playPending plays the moves that wait for this call, and reports whether one of them fails it.
func (w *World) playPending(p *pass, c call, number int, after bool) (fails bool) {
	for {
		at := slices.IndexFunc(w.pending, func(m Move) bool { return m.During == p.slot.index && m.At == number && m.After == after })
		if at < 0 {
			return fails
		}
		move := w.pending[at]
		w.pending = slices.Delete(w.pending, at, at+1)
		// A second reconcile would share the goroutine of the first, so it must not need
		// one of its locks. Users' code may hold one, and so does a relation's list.
		mayHoldLock := p.user != "" || c.Verb == sim.List
		switch {
		case move.Op.isFault():
			fails = true
			p.noteFault(c, move)
			w.process.mustRestart = w.process.mustRestart || move.Op != Fail
			if move.Op == Crash {
				w.process.cancel()
			}
		case !move.Op.reconciles() || !mayHoldLock:
			w.play(move)
		}
	}
}

package crashtest

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"
)

var (
	errStopped = errors.New("crashtest: the controller has been stopped")
	errRefused = errors.New("crashtest: the request was refused")
	errLost    = errors.New("crashtest: the reply was lost")
)

// inject makes a write or a call by send, unless the run's fault prevents that. It returns
// the error that the fault causes, if any. ctx is that of the code that made the request.
func (p *process) inject(ctx context.Context, w request, send func() (succeeded bool)) error {
	err := p.strike(w, send)
	// An error would let the caller undo its work outside the cluster, which a crashed process cannot.
	if p.crashed.Load() && len(p.outside) > 0 && !w.bookkeeping() {
		// controller-runtime cancels a reconcile's context only some time after Start's. Deferred
		// functions still run when the goroutine ends, and must find that context cancelled.
		select {
		case <-ctx.Done():
		case <-time.After(p.quiet):
		}
		runtime.Goexit()
	}
	return err
}

func (p *process) strike(w request, send func() bool) error {
	defer p.busy()()
	if p.cutOff.Err() != nil {
		return errStopped
	}
	f := p.trial.Load()
	target := p.stage.Load() == int64(f.stage) && slices.Contains(w.targets(p.namespace), f.target)
	due := target && f.matched.Add(1) > int64(f.earlier)
	strikes := func(story string, kinds ...string) bool {
		if !due || !slices.Contains(kinds, f.kind) || f.struck.Swap(true) {
			return false
		}
		p.tell(story, w.text(p.namespace))
		p.news.Store(true)
		p.reacting.Store(true)
		return true
	}
	switch {
	case strikes("FAULT: %s is refused.", refuse):
		return errRefused
	case strikes("FAULT: the controller crashes before %s.", crashBefore, stayDown):
		p.crash()
		return errStopped
	case strikes("The state before %s is the old state.", oldState):
		p.oldVersion.Store(p.currentVersion(append(p.tracked.all(), w.ref)[0]))
	}
	switch succeeded := send(); {
	case target && !succeeded:
		f.matched.Add(-1)
	case strikes("FAULT: the reply to %s is lost.", loseReply):
		return errLost
	case strikes("FAULT: the controller crashes after %s.", crashAfter):
		p.crash()
	}
	if p.cutOff.Err() != nil {
		return errStopped
	}
	return nil
}

// busy counts a request as under way until done is called.
func (p *process) busy() (done func()) {
	p.inFlight.Add(1)
	return func() {
		p.answered.Store(true)
		p.inFlight.Add(-1)
	}
}

// wrote records a write or a call that has succeeded.
func (p *process) wrote(w request) {
	p.writes.add(w)
	p.reacting.Store(false)
	p.tell("  %s%s", w.text(p.namespace), summary(w.changes))
}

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

// intercept makes a write or a call by calling send, unless the run's fault prevents that. It returns
// the error that the fault causes, if any. ctx is the context of the code that made the request.
func (p *process) intercept(ctx context.Context, w request, send func() (succeeded bool)) error {
	err := p.inject(w, send)
	// An error would let the caller undo its work outside the cluster, which a crashed process cannot do.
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

func (p *process) inject(w request, send func() bool) error {
	defer p.busy()()
	if p.connected.Err() != nil {
		return errStopped
	}
	f := p.trial.Load()
	isTarget := slices.Contains(w.targets(), f.target)
	due := isTarget && f.matched.Add(1) > int64(f.earlier)
	// arises reports whether the fault is of one of these kinds and is due. It does so only once.
	arises := func(kinds ...string) bool {
		if !due || !slices.Contains(kinds, f.kind) || f.injected.Swap(true) {
			return false
		}
		p.working.Store(true)
		p.reacting.Store(true)
		return true
	}
	switch {
	case arises(refuse):
		p.tell("FAULT: %s is refused.", w)
		return errRefused
	case arises(crashBefore, stayDown):
		p.crash("FAULT: the controller crashes before %s.", w)
		return errStopped
	case arises(oldState):
		p.tell("The state before %s is the old state.", w)
		p.oldVersion.Store(p.currentVersion(append(p.tracked.all(), w.ref)[0]))
	}
	switch succeeded := send(); {
	case isTarget && !succeeded:
		f.matched.Add(-1)
	case arises(loseReply):
		p.tell("FAULT: the reply to %s is lost.", w)
		return errLost
	case arises(crashAfter):
		p.crash("FAULT: the controller crashes after %s.", w)
	}
	if p.connected.Err() != nil {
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
	w.at = time.Now()
	p.writes.add(w)
	p.reacting.Store(false)
	p.tell("  %s%s", w, summary(w.changes))
}

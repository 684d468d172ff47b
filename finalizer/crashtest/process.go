package crashtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// process is one call of the user's Controller, from its start to its crash.
type process struct {
	*journal
	// running is the controller's context. Once connected has ended, no request or event gets through.
	running, connected context.Context
	cancel, cutOff     context.CancelFunc
	requested          sync.Map    // The verbs and paths of its requests so far.
	started            atomic.Bool // It has made a request.
	crashed            atomic.Bool
	exited             chan error
}

var errHangs = errors.New("after its context ended, so nothing further can be tried")

func (r *run) start() {
	p := &process{journal: r.journal, exited: make(chan error, 1)}
	p.running, p.cancel = context.WithCancel(r.ctx)
	p.connected, p.cutOff = context.WithCancel(p.running)
	cfg := rest.CopyConfig(r.config)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{p, next} })
	r.process = p
	r.reacting.Store(true)
	go func() {
		var err error
		defer func() {
			if v := recover(); v != nil {
				err = fmt.Errorf("panic: %v\n%s", v, debug.Stack())
			}
			p.exited <- err
		}()
		if r.varying {
			labelGoroutine(r.ctx, r.namespace)
		}
		err = r.controller(context.WithValue(p.running, Calls{}, Calls{p}), cfg, r.namespace)
	}()
}

// startAndSync starts the controller, and gives it time to fill its caches.
func (r *run) startAndSync() {
	r.start()
	r.awaitIdle(r.reaction())
}

// crash adds a line to the story, and crashes the controller. The next wait starts it again.
func (r *run) crash(line string) {
	if r.err == nil {
		r.process.crash("%s", line)
	}
}

func (p *process) crash(format string, args ...any) {
	p.tell(format, args...)
	p.crashed.Store(true)
	p.cancel()
}

// disconnect cuts the process off, and waits for the requests that were already under way.
func (p *process) disconnect() {
	p.cutOff()
	for end := time.Now().Add(requestTimeout); p.inFlight.Load() > 0 && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}

// stop ends the controller, if it runs, and returns the error that it returned.
func (r *run) stop() (exit error) {
	p := r.process
	if p == nil {
		return nil
	}
	r.process = nil
	p.cancel()
	p.disconnect()
	select {
	case exit = <-p.exited:
	case <-time.After(r.timeout):
		r.err = errors.Join(r.err, fmt.Errorf("the controller has not returned %v %w", r.timeout, errHangs))
	}
	return exit
}

// supervise restarts a controller that has crashed, or has exited because of the fault, as the kubelet would.
func (r *run) supervise() {
	if err, found := panics.LoadAndDelete(r.namespace); found {
		r.fail(err.(error))
	}
	if r.err != nil || r.process == nil || r.process.running.Err() == nil && len(r.process.exited) == 0 {
		return
	}
	crashed := r.process.crashed.Load()
	switch exit := r.stop(); {
	case crashed:
	case exit == nil:
		r.fail(errors.New("the controller returned nil; it must block until its context ends"))
	case !r.trial.Load().injected.Load() || r.restarted:
		r.fail(fmt.Errorf("the controller failed: %w\nIt is started many times in one process: with "+
			"controller-runtime, set Controller.SkipNameValidation, and Metrics.BindAddress to \"0\"", exit))
	default:
		r.tell("The controller exits: %v", exit)
	}
	// The next leader would otherwise wait for the Lease to expire.
	r.fail(r.removeAll(slices.DeleteFunc(r.tracked.all(), func(at ref) bool { return !at.is(leases) })))
	if r.trial.Load().kind != stayDown {
		r.resume()
	}
}

// resume starts the controller if it is down, or else releases the watches that are held back.
func (r *run) resume() {
	if r.err != nil {
		return
	}
	if r.process == nil {
		r.tell("The controller starts again.")
		r.restarted = true
		r.start()
	} else if held := r.held.Swap(nil); held != nil {
		if r.trial.Load().kind == breakWatch {
			r.tell("The watch breaks, and those events are lost.")
		} else {
			r.tell("Those events arrive.")
		}
		r.reacting.Store(true)
		close(*held)
	}
}

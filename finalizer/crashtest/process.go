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
	// running is the controller's context. Once cutOff has ended, no request or event gets through.
	running, cutOff context.Context
	cancel, cut     context.CancelFunc
	requested       sync.Map
	started         atomic.Bool // It has made a request.
	crashed         atomic.Bool
	exited          chan error
}

var (
	errHangs        = errors.New("after its context ended")
	errStillRunning = errors.New("nothing further was tried, since that controller is still running")
)

func (r *run) start() {
	p := &process{journal: r.journal, exited: make(chan error, 1)}
	p.running, p.cancel = context.WithCancel(r.ctx)
	p.cutOff, p.cut = context.WithCancel(p.running)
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
func (r *run) startAndSync() error {
	r.start()
	return r.rest(r.reaction())
}

func (p *process) crash() {
	p.crashed.Store(true)
	p.cancel()
}

// disconnect cuts the process off, and waits for the requests that were already under way.
func (p *process) disconnect() {
	p.cut()
	for end := time.Now().Add(requestTimeout); p.inFlight.Load() > 0 && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}

// stop ends the controller, if it runs, and returns what it did.
func (r *run) stop() (exit, err error) {
	p := r.process
	if p == nil {
		return nil, nil
	}
	r.process = nil
	p.cancel()
	p.disconnect()
	select {
	case exit = <-p.exited:
		return exit, nil
	case <-time.After(r.timeout):
		return nil, fmt.Errorf("the controller has not returned %v %w", r.timeout, errHangs)
	}
}

// supervise restarts a controller that has crashed, or has exited over the fault, as the kubelet would.
func (r *run) supervise() error {
	if err, found := panics.LoadAndDelete(r.namespace); found {
		return err.(error)
	}
	if r.process == nil || r.process.running.Err() == nil && len(r.process.exited) == 0 {
		return nil
	}
	crashed := r.process.running.Err() != nil
	exit, err := r.stop()
	switch {
	case err != nil:
		return err
	case !crashed && exit == nil:
		return errors.New("the controller returned nil; it must block until its context ends")
	case !crashed && (!r.trial.Load().struck.Load() || r.restarted):
		return fmt.Errorf("the controller failed: %w\nIt is started many times in one process: with "+
			"controller-runtime, set Controller.SkipNameValidation, and Metrics.BindAddress to \"0\"", exit)
	case !crashed:
		r.tell("The controller exits: %v", exit)
	}
	// The next leader would otherwise wait for the Lease to expire.
	stale, err := r.read(slices.DeleteFunc(r.tracked.all(), func(at ref) bool { return !at.is(leases) }))
	for _, lease := range stale {
		err = errors.Join(err, r.remove(lease))
	}
	if r.trial.Load().kind != stayDown {
		r.resume()
	}
	return err
}

// resume ends an outage, if there is one.
func (r *run) resume() {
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

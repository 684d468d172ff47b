package crashtest

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// run plays the scenario once, in a namespace of its own, with at most one fault.
type run struct {
	*sweep
	*journal
	quiet     time.Duration
	process   *process // Nil while the controller is down.
	restarted bool
	early     bool // A stage began before the controller had finished the one before.
	view      view
	outcomes  []outcome // Of each stage, in a run without faults.
}

type outcome struct {
	view
	writes  []request
	watched []string // The resources whose watches had events.
}

func (s *sweep) try(f fault, quiet time.Duration) (r *run, err error) {
	r = &run{sweep: s, journal: &journal{namespace: "crashtest-" + rand.String(9), fault: f}, quiet: quiet}
	for kind := range s.compared {
		r.track(ref{kind, r.namespace, ""})
	}
	if err := r.resetOutside(); err != nil {
		return r, err
	}
	// A server for custom resources alone has no Namespaces, and needs none.
	home := namespaceObject(r.namespace)
	if _, err := s.resource(home.ref).Create(s.ctx, home.Unstructured, metav1.CreateOptions{}); ignoreNotFound(err) != nil {
		return r, fmt.Errorf("creating a namespace: %w", err)
	}
	defer func() { err = errors.Join(err, r.cleanUp()) }() // Also after a t.Fatal in the user's code.
	return r, r.play()
}

func (r *run) play() error {
	r.start()
	if err := r.await(r.timeout, r.pause(false), nil); err != nil {
		return err
	}
	for i, stage := range r.stages {
		r.stage.Store(int64(i))
		if r.fault.onWatch() && i == r.fault.stage {
			// A watch can lag only once the caches have synced, and the queue is empty.
			if err := r.await(r.timeout, r.pause(true), nil); err != nil {
				return err
			}
			held := make(chan struct{})
			r.process.held.Store(&held)
			r.tell("FAULT: events for %s are held back.", r.fault.target)
		}
		finish, watched := r.compare, len(r.watched.all())
		if r.fault.kind == "" {
			finish = func(i int) error { return r.record(i, watched) }
		}
		if err := r.perform(stage); err != nil && (r.early || r.process == nil) {
			r.struck.Store(false) // The scenario cannot go on without the controller, so this fault is moot.
			return nil
		} else if err != nil {
			return fmt.Errorf("stage %d cannot be performed: %w", i+1, err)
		}
		if err := finish(i); err != nil {
			return fmt.Errorf("in stage %d, %w", i+1, err)
		}
	}
	return nil
}

// retry repeats a request of the scenario that conflicted, or found a webhook not yet listening.
func (r *run) retry(request func() error) error {
	for end := time.Now().Add(r.timeout); ; time.Sleep(tick) {
		if err := r.supervise(); err != nil {
			return err
		}
		err := request()
		if !apierrors.IsConflict(err) && !apierrors.IsInternalError(err) || r.process == nil || time.Now().After(end) {
			return err
		}
	}
}

// record waits until stage i has settled without faults, and notes what it came to.
func (r *run) record(i, watchedBefore int) error {
	err := r.await(r.timeout, r.quiet, func() error {
		if i == len(r.stages)-1 && len(r.view.terminating) > 0 {
			return fmt.Errorf("the scenario ends with %s still terminating", strings.Join(r.view.terminating, ", "))
		}
		return r.check(i)
	})
	// Writes after the last change come from periodic requeues, and need no faults.
	writes := r.writes.all()[r.view.began:max(r.view.began, r.view.changedAt)]
	watched := slices.Compact(slices.Sorted(slices.Values(r.watched.all()[watchedBefore:])))
	r.outcomes = append(r.outcomes, outcome{r.view, writes, watched})
	r.view.began = len(r.writes.all())
	return err
}

// compare waits until stage i has come to what it did without faults.
func (r *run) compare(i int) error {
	last := i == len(r.stages)-1
	accept := func() error {
		if m := (&mismatch{r.expected[i], r.view.state, r.early, last}); len(m.paths()) > 0 {
			return m
		}
		return r.check(i)
	}
	held := r.process != nil && r.process.held.Load() != nil
	if held {
		_ = r.await(r.quiet, r.pause(true), nil) // A controller need not come to rest on a stale cache.
		if !last && r.process != nil && accept() == nil {
			return nil // It has not missed those events yet.
		}
	}
	if (held || r.process == nil) && i < r.fault.through {
		r.early = true
		return nil
	}
	r.resume()
	err := r.await(r.timeout, r.pause(held || r.early || i == r.fault.stage), accept)
	r.early = r.early || r.process == nil
	return err
}

// pause returns how long the controller must be idle before the run goes on. The long
// one outlasts the 100 ms at which controllers poll for their caches to sync.
func (r *run) pause(long bool) time.Duration {
	if long {
		return r.quiet / 6
	}
	return 2 * tick
}

func (r *run) check(i int) error {
	var checks []check
	if !r.early {
		checks = r.stages[i].until
	}
	if i == len(r.stages)-1 {
		checks = slices.Concat(checks, r.checks)
	}
	for _, check := range checks {
		if err := check(r.ctx, r.namespace); err != nil {
			return fmt.Errorf("your check fails: %w", err)
		}
	}
	return nil
}

// cleanUp removes the run's objects while the controller is cut off but still serves its webhooks.
func (r *run) cleanUp() error {
	if r.process != nil {
		r.process.disconnect()
	}
	// Runs without faults look at every kind, for what came by some other client.
	kinds := maps.Clone(r.present)
	if r.fault.kind == "" {
		kinds = r.allKinds
	}
	objects, err := r.read(r.tracked.all())
	for kind := range kinds {
		if at := (ref{kind, r.namespace, ""}); !r.tracks(at) && !at.is("events.events.k8s.io") {
			if others, _ := r.read([]ref{at}); len(others) > 0 {
				r.present[kind], objects = struct{}{}, append(objects, others...)
			}
		}
	}
	if err = errors.Join(err, r.remove(slices.Insert(objects, 0, namespaceObject(r.namespace)))); err != nil {
		err = fmt.Errorf("cleaning up namespace %s: %w", r.namespace, err)
	}
	_, errStop := r.stop()
	return errors.Join(err, errStop)
}

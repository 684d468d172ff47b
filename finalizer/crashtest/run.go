package crashtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// run plays the scenario once, in a namespace of its own, with at most one fault.
type run struct {
	*sweep
	*journal
	process   *process // Nil while the controller is down.
	restarted bool
	early     bool // A stage began before the controller had finished the one before.
	view      view
	outcomes  []outcome // Of each stage, in a run without faults.
	planned   int       // The writes in those.
	err       error
	took      time.Duration
}

type outcome struct {
	state   []leaf
	writes  []request
	watched []string // The resources whose watches had events.
}

// try makes a run for each fault, side by side. In one without a fault, the stage with
// the index slow waits out the timeout.
func (s *sweep) try(slow int, faults ...fault) (runs []*run) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Add(len(faults))
	for i, f := range faults {
		r := &run{sweep: s, journal: &journal{namespace: "crashtest-" + rand.String(9), fault: f}, err: errors.New("your code ended the run")}
		runs = append(runs, r)
		play := func() {
			defer group.Done()
			start := time.Now()
			r.err = r.play(slow)
			r.took = time.Since(start).Round(time.Millisecond)
		}
		if i < len(faults)-1 {
			go play()
		} else {
			play() // On the test's goroutine, where the user's code may call t.Fatal.
		}
	}
	return runs
}

func (r *run) play(slow int) (err error) {
	if err := r.resetOutside(); err != nil {
		return err
	}
	// A server for custom resources alone has no Namespaces, and needs none.
	home := namespaceObject(r.namespace)
	if _, err := r.resource(home.ref).Create(r.ctx, home.Unstructured, metav1.CreateOptions{}); ignoreNotFound(err) != nil {
		return fmt.Errorf("creating a namespace: %w", err)
	}
	defer func() { err = errors.Join(err, r.cleanUp()) }() // Also after a t.Fatal in the user's code.
	r.start()
	// A cache can lag only once it has synced, and only then do its events come from the scenario.
	if r.fault.onWatch() || r.expected == nil {
		if err := r.await(r.timeout, r.reaction(), anyState); err != nil {
			return err
		}
		r.watched.take()
	}
	for i := range r.stages {
		r.stage.Store(int64(i))
		switch {
		case r.fault.kind != "":
			err = r.compare(i)
		case i == slow:
			err = r.record(i, max(r.timeout, 3*r.quiet))
		default:
			err = r.record(i, r.quiet)
		}
		if errors.Is(err, errMoot) {
			r.resume() // The cleanup may need its webhooks.
			r.struck.Store(false)
			return r.await(r.timeout, tick, anyState)
		} else if err != nil {
			return fmt.Errorf("in stage %d, %w", i+1, err)
		}
	}
	return nil
}

// record plays stage i without faults until it has been quiet, and notes what it comes to.
func (r *run) record(i int, quiet time.Duration) error {
	if err := r.perform(r.stages[i]); err != nil {
		return err
	}
	r.view.changedAt = 0
	err := r.await(r.timeout, quiet, func() error {
		if i == len(r.stages)-1 && len(r.view.terminating) > 0 {
			return fmt.Errorf("the scenario ends with %s still terminating", strings.Join(r.view.terminating, ", "))
		}
		return r.check(i)
	})
	// Writes after the last change come from periodic requeues, and need no faults.
	writes := r.writes.take()
	writes = writes[:min(len(writes), r.view.changedAt)]
	r.planned += len(writes)
	r.outcomes = append(r.outcomes, outcome{r.view.state, writes, slices.Compact(slices.Sorted(slices.Values(r.watched.take())))})
	return err
}

var errMoot = errors.New("the scenario cannot go on without the controller")

// compare plays stage i, and waits until it has come to what it did without faults.
func (r *run) compare(i int) error {
	last := i == len(r.stages)-1
	if i == r.fault.stage && r.fault.onWatch() {
		held := make(chan struct{})
		r.process.held.Store(&held)
		r.tell("FAULT: events for %s are held back.", r.fault.target)
	}
	if err := r.perform(r.stages[i]); err != nil && (r.early || r.process == nil) {
		return errMoot
	} else if err != nil {
		return err
	}
	accept := func() error {
		if m := (&mismatch{r.expected[i], r.view.state, r.early, last}); len(m.paths()) > 0 {
			return m
		}
		return r.check(i)
	}
	held := r.process != nil && r.process.held.Load() != nil
	if held {
		_ = r.await(r.quiet, r.reaction(), anyState) // A controller need not come to rest on a stale cache.
		if !last && r.process != nil && accept() == nil {
			return nil // It has not missed those events yet.
		}
	}
	if (held || r.process == nil) && i < r.fault.through {
		r.early = true
		return nil
	}
	r.resume()
	err := r.await(r.timeout, max(r.quiet/50, tick), accept)
	r.early = r.early || r.process == nil
	return err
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
	for kind := range r.allKinds {
		at := ref{kind, r.namespace, ""}
		if r.fault.kind == "" && !at.is("events.events.k8s.io") { // Those are the core Events again.
			found, _ := r.read([]ref{at})
			r.present[kind] = r.present[kind] || len(found) > 0
		}
		if r.present[kind] {
			r.track(at)
		}
	}
	objects, err := r.read(r.tracked.all())
	objects = slices.Insert(objects, 0, namespaceObject(r.namespace))
	for _, obj := range slices.Backward(objects) {
		err = errors.Join(err, r.retry(func() error { return r.remove(obj) }))
	}
	if err != nil {
		err = fmt.Errorf("cleaning up namespace %s: %w", r.namespace, err)
	}
	_, errStop := r.stop()
	return errors.Join(err, errStop)
}

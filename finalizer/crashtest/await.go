package crashtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	tick      = 5 * time.Millisecond
	lookEvery = 40 * tick       // For changes that no write announces.
	maxRelist = 5 * time.Second // Longer than an informer pauses after its watch has broken.
)

// view is the latest look at the run's objects and the outside state.
type view struct {
	state       []leaf
	facts       []fact
	terminating []string // Objects that wait for a custom finalizer.
	changedAt   int      // How many writes of the stage came before the last change.
}

// await returns once nothing has happened for the time rest and accept, if given,
// returns nil. It also returns if the controller stays down.
//
// Time is counted in ticks, and a tick that the controller spends waiting for the server
// is no rest. So both limits stretch when the machine is slow.
func (r *run) await(timeout, rest time.Duration, accept func() error) error {
	var idle, sinceLook time.Duration
	var news, returned, looked int64
	var problem, restless error
	for waited := time.Duration(0); waited < timeout+rest; waited += tick {
		if err := r.supervise(); err != nil || r.process == nil {
			return err
		}
		time.Sleep(tick)
		p, need := r.process, max(rest, tick)
		if faultDue := !r.struck.Load() && r.stage.Load() == int64(r.fault.stage); faultDue || !p.warm.Load() {
			need = max(need, r.quiet/6) // More than the 100 ms at which controllers poll for their caches to sync.
		}
		wasIdle, waiting, answered := idle, r.inFlight.Load() > 0, returned != r.returned.Load()
		if news != r.news.Load() || !p.started.Load() || r.blind.Load() && waited < min(maxRelist, timeout/2) {
			idle = 0
		} else if !waiting || answered {
			idle += tick
		}
		news, returned, sinceLook = r.news.Load(), r.returned.Load(), sinceLook+tick
		// Look when the rest is over, after a burst of requests, and now and then.
		if rested := wasIdle < need && idle >= need; !rested && sinceLook < lookEvery && (waiting || answered || looked == returned) {
			continue
		}
		before := r.view.facts
		outdated, err := r.look()
		if looked, sinceLook = returned, 0; err != nil {
			return fmt.Errorf("reading the state: %w", err)
		}
		if paths := differences(before, r.view.facts, false); len(paths) > 0 {
			idle, r.view.changedAt = 0, int(r.inFlight.Load())+len(r.writes.all())
			if waited > timeout/2 {
				restless = fmt.Errorf("%s is still changing; if it always does, use WithIgnore", paths[0])
			}
		}
		if problem = nil; r.fault.kind == "" && r.planned+r.view.changedAt > maxWrites {
			return fmt.Errorf("the controller has made more than %d writes, which is the limit; "+
				"use fewer objects, or look below for a write that it repeats for ever", maxWrites)
		} else if outdated || news != r.news.Load() {
			idle, looked = 0, -1
		} else if idle >= need && accept != nil {
			problem = accept()
		}
		if idle >= need && problem == nil {
			p.warm.Store(true)
			return nil
		}
	}
	if !r.process.started.Load() {
		problem = errors.New("the controller has made no request; it must build its clients from the config it is given, and keep its WrapTransport")
	}
	return fmt.Errorf("after %v %w", timeout, cmp.Or(problem, restless, errors.New("the controller is still sending requests")))
}

// look updates the view, and reports whether collecting garbage has outdated it.
func (r *run) look() (outdated bool, err error) {
	objects, errRead := r.read(slices.DeleteFunc(r.tracked.all(), ref.bookkeeping))
	state, err := r.readOutside()
	if err := errors.Join(errRead, err); err != nil {
		return false, err
	}
	outdated = r.collect(objects)
	plain := expectation{ignored: r.ignored}
	r.view.terminating = nil
	for _, obj := range objects {
		label := obj.label(r.namespace)
		if obj.GetDeletionTimestamp() != nil {
			if !slices.ContainsFunc(obj.GetFinalizers(), custom) || plain.ignores(label) {
				continue // As good as gone.
			}
			r.view.terminating = append(r.view.terminating, fmt.Sprint(label, " ", obj.GetFinalizers()))
		}
		for _, noise := range []string{"apiVersion", "kind", "metadata.namespace", "metadata.creationTimestamp",
			"metadata.resourceVersion", "metadata.generation", "metadata.managedFields"} {
			unstructured.RemoveNestedField(obj.Object, strings.Split(noise, ".")...)
		}
		kind, name, _ := strings.Cut(label, "/")
		state = append(state, leaves(leaf{kind, "/" + name}, obj.Object, r.namespace)...)
	}
	r.view.state, r.view.facts = state, plain.read(state)
	return outdated, nil
}

// custom is false for Kubernetes' own finalizers, which nothing removes on envtest.
func custom(finalizer string) bool {
	return finalizer != "orphan" && finalizer != "foregroundDeletion" && !strings.Contains(finalizer, "kubernetes.io/")
}

func (r *run) readOutside() (state []leaf, err error) {
	for _, o := range r.outside {
		var value any
		data, err := o.snapshot()
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if err := cmp.Or(err, decoder.Decode(&value)); err != nil {
			return nil, fmt.Errorf("the snapshot of WithOutside: %w", err)
		}
		state = append(state, leaves(leaf{outsideRoot}, value, r.namespace)...)
	}
	return state, nil
}

// resetOutside also checks that reset works. What piled up from run to run would pass for
// something that varies, and hide every leak.
func (r *run) resetOutside() error {
	for _, o := range r.outside {
		o.reset()
	}
	state, err := r.readOutside()
	facts := (&expectation{ignored: r.ignored}).read(state)
	if r.expected == nil {
		r.pristine = facts
	} else if len(facts) > len(r.pristine) {
		return fmt.Errorf("the reset function of WithOutside leaves %s from the run before", differences(r.pristine, facts, true)[0])
	}
	return err
}

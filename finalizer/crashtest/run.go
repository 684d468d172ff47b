package crashtest

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// run is one play of a scenario, in a namespace of its own, with a newly started controller.
type run struct {
	*journal
	trials    []*trial // At most one for each stage.
	process   *process // Nil while the controller is down.
	restarted bool
	early     bool           // A stage began before the controller had finished the one before.
	postponed []func() error // The steps of the scenario that have to wait for the controller.
	tentative bool           // If the run fails, it is made again with more patience.
	view      view
	outcomes  []outcome // Of each stage, in a run without faults.
	planned   int       // The writes in those.
	err       error
}

// play makes a run, whose steps are those of script.
func (s *sweep) play(script func(*run) error) *run {
	r := &run{journal: &journal{sweep: s, namespace: "crashtest-" + rand.String(9)}}
	r.trial.Store(&trial{})
	r.err = r.inNamespace(script)
	return r
}

func (r *run) inNamespace(script func(*run) error) (err error) {
	if err := r.resetOutside(); err != nil {
		return err
	}
	// A server for custom resources alone has no Namespaces, and needs none.
	home := namespaceObject(r.namespace)
	if _, err := r.resource(home.ref).Create(r.ctx, home.Unstructured, metav1.CreateOptions{}); ignoreNotFound(err) != nil {
		return fmt.Errorf("creating a namespace: %w", err)
	}
	defer func() { err = errors.Join(err, r.cleanUp()) }() // Also after a t.Fatal in the user's code.
	return script(r)
}

// together calls do for all items at once, and returns the results of those calls that returned.
func together[T, R any](items []T, do func(T) R) []R {
	var group sync.WaitGroup
	var results shared[R]
	for _, item := range items[1:] {
		group.Add(1)
		go func() {
			defer group.Done()
			results.add(do(item))
		}()
	}
	first := do(items[0]) // On the test's goroutine, where the user's code may call t.Fatal.
	group.Wait()
	return append([]R{first}, results.all()...)
}

// cleanUp removes the run's objects while the controller is cut off but still serves its webhooks.
func (r *run) cleanUp() error {
	if r.process != nil {
		r.process.disconnect()
	}
	// Runs without faults look at every kind, for what came by some other client.
	for kind := range r.allKinds {
		at := ref{kind, r.namespace, ""}
		if r.outcomes != nil && !at.is("events.events.k8s.io") { // Those are the core Events again.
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

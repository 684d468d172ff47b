package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
)

// run plays a scenario once, in a namespace of its own, with a newly started controller.
type run struct {
	*journal
	observation
	// err is the run's first failure. Once it is set, the methods that perform a stage or wait do nothing.
	err error

	stage     int            // The index of the current stage.
	trials    []*trial       // The run's faults, at most one for each stage.
	process   *process       // Nil while the controller is down.
	restarted bool           // The controller has been started again since the current fault's stage began.
	ranAhead  bool           // A stage began before the controller had finished the one before.
	postponed []func() error // The steps of the scenario that have to wait for the controller.
	quick     bool           // The run uses short waits, so a failure must be confirmed by longer ones.
	outcomes  []outcome      // The result of each stage, in a baseline run.
}

// play makes a run, whose steps are those of script.
func (s *sweep) play(script func(*run)) *run {
	r := &run{journal: &journal{sweep: s, namespace: "crashtest-" + rand.String(9)}}
	r.trial.Store(&trial{})
	r.resetOutside()
	// A server that serves only custom resources has no Namespaces, and needs none.
	namespace := namespaceObject(r.namespace)
	if _, err := r.resource(namespace.ref).Create(r.ctx, namespace.Unstructured, metav1.CreateOptions{}); ignoreNotFound(err) != nil {
		r.fail(fmt.Errorf("creating a namespace: %w", err))
	}
	defer r.cleanUp() // This also runs after a t.Fatal in the user's code.
	script(r)
	return r
}

// fail records err, unless it is nil or the run has already failed.
func (r *run) fail(err error) { r.err = cmp.Or(r.err, err) }

// together calls do for all items at once, and returns the results.
func together[T, R any](items []T, do func(T) R) []R {
	var group wait.Group
	var others shared[R]
	for _, item := range items[1:] {
		group.Start(func() { others.add(do(item)) })
	}
	first := do(items[0]) // This call is on the test's goroutine, where the user's code may call t.Fatal.
	group.Wait()
	return append([]R{first}, others.all()...)
}

// cleanUp removes the run's objects. Meanwhile the controller is disconnected, but still serves its webhooks.
func (r *run) cleanUp() {
	if r.process != nil {
		r.process.disconnect()
	}
	// Other clients create objects too. The first run looks for them in every kind, and later runs in the kinds that it found.
	if r.expected == nil {
		maps.DeleteFunc(r.kindsToClean, func(kind schema.GroupVersionResource, _ struct{}) bool {
			found, _ := r.read(ref{kind, r.namespace, ""})
			return found == nil
		})
	}
	for kind := range r.kindsToClean {
		r.track(ref{kind, r.namespace, ""})
	}
	refs := slices.Insert(r.tracked.all(), 0, namespaceObject(r.namespace).ref)
	if err := r.removeAll(refs); err != nil {
		r.fail(fmt.Errorf("cleaning up namespace %s: %w", r.namespace, err))
	}
	_ = r.stop() // The controller may return any error once its context has ended.
}

// removeAll removes the objects at the addresses, in reverse order.
func (r *run) removeAll(refs []ref) error {
	objects, err := r.read(refs...)
	for _, obj := range slices.Backward(objects) {
		err = errors.Join(err, r.retry(func() error { return r.remove(obj) }))
	}
	return err
}

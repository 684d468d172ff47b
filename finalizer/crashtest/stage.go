package crashtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/text"
)

// Namespace stands for the namespace of the current run. It is replaced wherever it
// appears in a scenario's objects, such as in a reference to a Secret.
const Namespace = "crashtest-namespace"

// A Stage is one thing that a user does to the cluster. The controller gets time to
// finish its work before the next. Make one with [Create], [Edit], [Delete] or [Do].
type Stage struct {
	verb    string
	objects []runtime.Object
	onEach  func(*run, object) (written *unstructured.Unstructured, err error)
	action  check
	until   []check
}

const (
	creates = "creates"
	deletes = "deletes"
)

// Create returns a stage that creates copies of the objects, in order. An object goes into the
// run's namespace, whatever namespace it names. The exception is a namespace that the scenario has created.
func Create(objs ...runtime.Object) Stage {
	return Stage{verb: creates, objects: objs, onEach: func(r *run, obj object) (*unstructured.Unstructured, error) {
		obj.SetResourceVersion("")
		created, err := r.resource(obj.ref).Create(r.ctx, obj.Unstructured, metav1.CreateOptions{})
		if err == nil {
			r.track(ref{obj.resource, obj.namespace, created.GetName()})
		}
		return created, err
	}}
}

// Edit returns a stage that reads the object with obj's kind and name, calls edit on
// it, and saves it. A change to the status is saved too, so a scenario can stand in
// for a controller that envtest lacks, and mark a Deployment ready. After a conflict,
// edit is called again on a fresh copy.
func Edit[T runtime.Object](obj T, edit func(T)) Stage {
	if edit == nil {
		return Stage{}
	}
	return Stage{verb: "edits", objects: []runtime.Object{obj}, onEach: func(r *run, at object) (*unstructured.Unstructured, error) {
		client, typed := r.resource(at.ref), reflect.New(reflect.TypeOf(obj).Elem()).Interface().(T)
		stored, err := client.Get(r.ctx, at.name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		errDecode := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, typed)
		before, errBefore := r.encode(typed)
		edit(typed)
		after, errAfter := r.encode(typed)
		if err := errors.Join(errDecode, errBefore, errAfter); err != nil {
			return nil, err
		}
		status := after.Object["status"]
		stored, err = client.Update(r.ctx, after.Unstructured, metav1.UpdateOptions{})
		if err != nil || reflect.DeepEqual(before.Object["status"], status) {
			return stored, err
		}
		stored.Object["status"] = status
		stored, err = client.UpdateStatus(r.ctx, stored, metav1.UpdateOptions{})
		return stored, ignoreNotFound(err) // If the kind has no such subresource, the update has saved the status.
	}}
}

// Delete returns a stage that deletes the objects with these kinds and names, in order
// and in the background, as kubectl does. It skips those already gone.
func Delete(objs ...runtime.Object) Stage {
	return Stage{verb: deletes, objects: objs, onEach: func(r *run, obj object) (*unstructured.Unstructured, error) {
		return nil, ignoreNotFound(r.resource(obj.ref).Delete(r.ctx, obj.name, inBackground()))
	}}
}

// Do returns a stage that calls action, for anything else: changing the fake cloud,
// or using a client of your own. description names it in a failure.
func Do(description string, action func(ctx context.Context, namespace string) error) Stage {
	return Stage{verb: "does: " + description, action: action}
}

// Until returns a copy of the stage that is finished only once done returns nil. Use it
// to assert what the stage achieves, or when the controller waits for something slow.
// done is no longer called in a run whose scenario has continued while the controller was down or behind.
func (s Stage) Until(done func(ctx context.Context, namespace string) error) Stage {
	s.until = append(slices.Clone(s.until), done)
	return s
}

func (s Stage) invalid() bool {
	return s.action == nil && len(s.objects) == 0 ||
		slices.ContainsFunc(s.objects, nilness.IsNil) || slices.ContainsFunc(s.until, nilness.IsNil)
}

// perform carries out a stage.
func (r *run) perform(s Stage) {
	if s.action != nil {
		r.attempt(s, "The scenario "+s.verb+".", func() error { return s.action(r.ctx, r.namespace) })
	}
	for i, given := range s.objects {
		obj, err := r.encode(given)
		r.fail(err)
		// All lines but the first are indented, so that a long story can leave them out.
		r.attempt(s, fmt.Sprintf("%sThe scenario %s %s.", strings.Repeat("  ", min(i, 1)), s.verb, obj.label()), func() error {
			return r.retry(func() error {
				r.supervise()
				written, err := s.onEach(r, obj)
				if written != nil {
					if changes := r.changes(written); changes != nil {
						r.tell("%s", summary(changes))
					}
				}
				return err
			})
		})
	}
}

// attempt performs one step of a stage. While the controller is down or behind, its webhook may
// refuse the step, or an object that it creates may be missing. Such a step is postponed.
func (r *run) attempt(s Stage, line string, step func() error) {
	if r.err != nil {
		return
	}
	r.tell("%s", line)
	switch err := step(); {
	case err != nil && r.err == nil && (r.ranAhead || r.process == nil):
		r.tell("That fails without the controller, and is postponed: %s", text.OneLine(err.Error(), 200))
		r.ranAhead = true
		r.postponed = append(r.postponed, step)
	case s.verb == deletes && r.postponed != nil: // The deletion is repeated, since a postponed step may create the object again.
		r.postponed = append(r.postponed, step)
	default:
		r.fail(err)
	}
}

// retry repeats a request that conflicted, or found the controller's webhook not listening yet.
func (r *run) retry(request func() error) error {
	return retry.OnError(wait.Backoff{Duration: 10 * tick, Steps: 1 + int(r.timeout/(10*tick))}, func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsInternalError(err) && r.process != nil
	}, request)
}

// encode returns the copy of a scenario's object that belongs to this run.
func (r *run) encode(given runtime.Object) (object, error) {
	kind := given.GetObjectKind().GroupVersionKind()
	if kind.Kind == "" || kind.Version == "" {
		kinds, _, err := r.scheme.ObjectKinds(given)
		if err != nil {
			return object{}, fmt.Errorf("the kind of %T is unknown: set its apiVersion and kind, or use WithScheme", given)
		}
		kind = kinds[0]
	}
	obj := &unstructured.Unstructured{}
	data, errEncode := json.Marshal(given)
	errDecode := json.Unmarshal(bytes.ReplaceAll(data, []byte(Namespace), []byte(r.namespace)), &obj.Object)
	obj.SetGroupVersionKind(kind)
	if !r.tracks(namespaceObject(obj.GetNamespace()).ref) {
		obj.SetNamespace(r.namespace)
	}
	at, err := r.locate(kind, obj.GetNamespace(), obj.GetName())
	obj.SetNamespace(at.namespace)
	return object{at, obj}, errors.Join(errEncode, errDecode, err)
}

package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// observation is the latest reading of the run's objects and the outside state, and what the readings so far have shown.
type observation struct {
	state              []leaf
	facts              []fact
	terminating        string        // An object that waits for a custom finalizer, if there is one.
	writesBeforeChange int           // How many writes of the stage came before the last change.
	pause              time.Duration // The longest time that has passed before a change.
	nearlyMissed       bool          // A change came so late that its stage had almost counted as finished.
}

// observe reads the state, and returns the paths that have changed.
func (r *run) observe() (changed []string, err error) {
	objects, errRead := r.read(slices.DeleteFunc(r.tracked.all(), ref.bookkeeping)...)
	state, err := r.readOutside()
	if err := errors.Join(errRead, err); err != nil {
		return nil, err
	}
	if r.collect(objects) {
		r.working.Store(true)
	}
	r.terminating = ""
	for _, obj := range objects {
		if obj.GetDeletionTimestamp() != nil {
			if !slices.ContainsFunc(obj.GetFinalizers(), custom) || r.ignored.match(obj.label()) {
				continue // The object counts as gone.
			}
			r.terminating = fmt.Sprint(obj.label(), " ", obj.GetFinalizers())
		}
		kind, name, _ := strings.Cut(obj.label(), "/")
		state = append(state, leaves(leaf{kind, "/" + name}, content(obj.Unstructured), normalize)...)
	}
	facts := r.unmasked(state)
	if changed = differences(r.facts, facts, false); len(changed) > 0 {
		r.writesBeforeChange = int(r.inFlight.Load()) + len(r.writes.all())
	}
	r.state, r.facts = state, facts
	return changed, nil
}

// unmasked returns the facts of a state, with its identifiers as they are.
func (s *settings) unmasked(state []leaf) []fact {
	return (&expectation{ignored: s.ignored}).read(state)
}

// content removes the fields of obj that say nothing about the controller's work, and returns the rest.
func content(obj *unstructured.Unstructured) map[string]any {
	for _, noise := range []string{"apiVersion", "kind", "metadata.namespace", "metadata.creationTimestamp",
		"metadata.resourceVersion", "metadata.generation", "metadata.managedFields"} {
		unstructured.RemoveNestedField(obj.Object, strings.Split(noise, ".")...)
	}
	return obj.Object
}

var (
	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?`)
	uid       = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// normalize makes times, UIDs and the run's namespace the same in every run.
func normalize(s string) string {
	return uid.ReplaceAllString(timestamp.ReplaceAllString(withoutRunNamespace(s), "<time>"), "<uid>")
}

func (r *run) readOutside() (state []leaf, err error) {
	for _, o := range r.outside {
		var value any
		snapshot := o.snapshot()
		data, err := json.Marshal(snapshot)
		if v := reflect.Indirect(reflect.ValueOf(snapshot)); string(data) == "{}" && v.Kind() == reflect.Struct && v.NumField() > 0 && !v.Field(0).CanInterface() {
			err = errors.New("its fields are not exported, so no leak would show")
		}
		if err := cmp.Or(err, json.Unmarshal(data, &value)); err != nil {
			return nil, fmt.Errorf("the snapshot of WithOutside: %w", err)
		}
		state = append(state, leaves(leaf{outsideRoot}, value, normalize)...)
	}
	return state, nil
}

// resetOutside calls the reset functions, and checks that they work. The leftovers of one run could hide a bug in the next.
func (r *run) resetOutside() {
	for _, o := range r.outside {
		o.reset()
	}
	state, err := r.readOutside()
	r.fail(err)
	if facts := r.unmasked(state); r.pristine == nil {
		r.pristine = append([]fact{}, facts...)
	} else if len(facts) > len(r.pristine) {
		r.fail(fmt.Errorf("the reset function of WithOutside leaves %s from the run before", differences(r.pristine, facts, true)[0]))
	}
}

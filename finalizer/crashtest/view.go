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

// view is the latest look at the run's objects and the outside state.
type view struct {
	state        []leaf
	facts        []fact
	terminating  []string      // Objects that wait for a custom finalizer.
	changedAt    int           // How many writes of the stage came before the last change.
	pause        time.Duration // The longest time that has passed before a change.
	nearlyMissed bool          // A change came so late that its stage had almost counted as finished.
}

// look updates the view, and returns the paths that have changed.
func (r *run) look() (changed []string, err error) {
	objects, errRead := r.read(slices.DeleteFunc(r.tracked.all(), ref.bookkeeping))
	state, err := r.readOutside()
	if err := errors.Join(errRead, err); err != nil {
		return nil, err
	}
	if r.collect(objects) {
		r.news.Store(true)
	}
	r.view.terminating = nil
	for _, obj := range objects {
		label := obj.label(r.namespace)
		if obj.GetDeletionTimestamp() != nil {
			if !slices.ContainsFunc(obj.GetFinalizers(), custom) || r.ignored.match(label) {
				continue // As good as gone.
			}
			r.view.terminating = append(r.view.terminating, fmt.Sprint(label, " ", obj.GetFinalizers()))
		}
		kind, name, _ := strings.Cut(label, "/")
		state = append(state, leaves(leaf{kind, "/" + name}, content(obj.Unstructured), r.normalize)...)
	}
	facts := r.unmasked(state)
	if changed = differences(r.view.facts, facts, false); len(changed) > 0 {
		r.view.changedAt = int(r.inFlight.Load()) + len(r.writes.all())
	}
	r.view.state, r.view.facts = state, facts
	return changed, nil
}

func (s *settings) unmasked(state []leaf) []fact {
	return (&expectation{ignored: s.ignored}).read(state)
}

// content removes from obj what says nothing about the controller's work, and returns the rest.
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
func (j *journal) normalize(s string) string {
	return uid.ReplaceAllString(timestamp.ReplaceAllString(strings.ReplaceAll(s, j.namespace, Namespace), "<time>"), "<uid>")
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
		state = append(state, leaves(leaf{outsideRoot}, value, r.normalize)...)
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
	facts := r.unmasked(state)
	if r.pristine == nil {
		r.pristine = append([]fact{}, facts...)
	} else if len(facts) > len(r.pristine) {
		return fmt.Errorf("the reset function of WithOutside leaves %s from the run before", differences(r.pristine, facts, true)[0])
	}
	return err
}

package ctrlruntime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// messageInterval spaces out writes that change only the message. Each write wakes
// the object, so an error that holds a request ID would be retried with no backoff.
const messageInterval = 5 * time.Second

// conditionsView is the part of any object that holds its conditions. They stay
// raw, so that those of other writers keep the fields that metav1.Condition lacks.
type conditionsView struct {
	Metadata struct {
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions []json.RawMessage `json:"conditions"`
	} `json:"status"`
}

// takeCondition returns obj's view without the condition of the type, and that condition, if any.
func takeCondition(obj client.Object, conditionType string) (rest conditionsView, taken []metav1.Condition, err error) {
	err = convert(obj, &rest)
	rest.Status.Conditions = slices.DeleteFunc(rest.Status.Conditions, func(raw json.RawMessage) bool {
		var condition metav1.Condition
		if json.Unmarshal(raw, &condition) != nil || condition.Type != conditionType {
			return false
		}
		taken = append(taken, condition)
		return true
	})
	return rest, taken, err
}

func (v *conditionsView) add(condition metav1.Condition) {
	raw, _ := json.Marshal(condition) // A Condition always encodes.
	v.Status.Conditions = append(v.Status.Conditions, raw)
}

func convert[From, To any](from From, to *To) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// checkCondition refuses a Go type in which the condition would not survive.
func (r *reconciler[T]) checkCondition() error {
	if r.condition == "" {
		return nil
	}
	var probe conditionsView
	probe.add(metav1.Condition{Type: r.condition})
	obj := objects.Copy(r.kind.blank).(T)
	if _, ok := any(obj).(runtime.Unstructured); ok {
		return nil
	}
	if convert(probe, &obj) == nil {
		if _, taken, _ := takeCondition(obj, r.condition); len(taken) > 0 {
			return nil
		}
	}
	return fmt.Errorf("WithCondition needs status.conditions, which %T does not have", obj)
}

// saveCondition makes the object's condition say what res does, and returns the
// newest object, also beside an error.
func (r *reconciler[T]) saveCondition(ctx context.Context, obj T, state *tracked, res finalizer.Result) (T, error) {
	state.hasCondition = state.hasCondition || res.Stuck()
	if r.condition == "" || !state.hasCondition || obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 {
		return obj, nil
	}
	view, ours, err := takeCondition(obj, r.condition)
	if err != nil {
		return obj, fmt.Errorf("finalizer: reading the conditions of %s %s: %w", r.kind.Kind(), objects.Key(obj), err)
	}
	want := res.Condition(r.condition)
	if res.Stuck() {
		if len(ours) > 0 && (state.isCurrent(&ours[0], want) || state.isCurrent(state.saved, want)) {
			return obj, nil
		}
		meta.SetStatusCondition(&ours, want)
		view.add(ours[0])
	} else if len(ours) == 0 {
		state.hasCondition = false
		return obj, nil
	}

	saved, err := r.patchStatus(ctx, obj, view)
	if err != nil {
		return obj, fmt.Errorf("finalizer: saving the condition %s of %s %s: %w", r.condition, r.kind.Kind(), objects.Key(obj), err)
	}
	state.hasCondition, state.saved, state.savedAt = res.Stuck(), &want, time.Now()
	return saved, nil
}

func (state *tracked) isCurrent(have *metav1.Condition, want metav1.Condition) bool {
	// Some kinds' conditions have no observedGeneration.
	if have == nil || have.Status != want.Status || have.Reason != want.Reason || have.ObservedGeneration != 0 && have.ObservedGeneration != want.ObservedGeneration {
		return false
	}
	switch finalizer.Reason(want.Reason) {
	case finalizer.StepFailed, finalizer.StepWaiting, finalizer.RequestFailed, finalizer.ChildrenRemain:
		return have.Message == want.Message || time.Since(state.savedAt) < messageInterval
	}
	return have.Message == want.Message
}

// patchStatus replaces the whole list, which the view's resource version makes safe.
func (r *reconciler[T]) patchStatus(ctx context.Context, obj T, view conditionsView) (T, error) {
	patch, err := json.Marshal(view)
	if err != nil {
		return obj, err
	}
	saved := r.kind.named(objects.Key(obj))
	err = r.kind.cluster.GetClient().Status().Patch(ctx, saved, client.RawPatch(types.MergePatchType, patch))
	if !apierrors.IsNotFound(err) {
		saved.GetObjectKind().SetGroupVersionKind(r.kind.gvk)
		return saved.(T), err
	}
	// A missing subresource gives the same 404 as a missing object.
	if err := r.kind.cluster.GetAPIReader().Get(ctx, objects.Key(obj), saved); err != nil || saved.GetUID() != obj.GetUID() {
		return obj, client.IgnoreNotFound(err)
	}
	return obj, errors.New("the kind has no status subresource: add one to its CRD")
}

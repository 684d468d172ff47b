package ctrlruntime

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/internal/objects"
)

const (
	// rewriteInterval spaces out writes of the same status and reason. Each write enqueues
	// the object, so an error that contains a request ID would be retried with no backoff.
	rewriteInterval = 5 * time.Second
	// lateSaveTimeout bounds the save after a reconcile has run out of time.
	lateSaveTimeout = 10 * time.Second
	maxSaveAttempts = 4
)

// conditionState is what one save of an object's condition leaves for the next.
type conditionState struct {
	cachedVersion string // That of the copy with which the present reconcile began.

	saved      *metav1.Condition // What was last written, unless that was removed or replaced by provision.
	savedAt    time.Time
	seenAbsent bool // The object was once seen without the condition.
	// settled is a version of the object whose condition is known to show an outcome.
	// It saves a read in each reconcile if the cache's transform drops the status.
	settled settled
}

type settled struct {
	version string
	outcome outcome
}

func (s *conditionState) savedNotReady() bool {
	return s.saved != nil && s.saved.Status == metav1.ConditionFalse
}

// saveCondition makes the object's condition show an outcome. It returns the newest
// copy of the object, even with an error.
func (r *reconciler[T]) saveCondition(ctx context.Context, obj T, state *tracked, o outcome) (T, error) {
	if r.condition == "" || state.settled == (settled{obj.GetResourceVersion(), o}) {
		return obj, nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		late, cancel := context.WithTimeout(context.WithoutCancel(ctx), lateSaveTimeout)
		defer cancel()
		ctx = late
	}
	// A cached copy can show that nothing is to be written, but may lack other writers' conditions.
	isLive := obj.GetResourceVersion() != state.cachedVersion
	var patchErr error
	for range maxSaveAttempts {
		view, have := takeCondition(obj, r.condition)
		want := r.wantedCondition(obj, have, state, o)
		needed, err := state.needsWrite(have, want, o.steady)
		mayBeHidden := have == nil && state.saved != nil && !r.wiring.Paused(obj)
		switch {
		case isLive && err != nil:
			return obj, r.saveFailed(obj, err)
		case !needed && (isLive || !mayBeHidden):
			if want == have && o.stage == afterProvision {
				state.saved = nil
			}
			if isLive && (want == have || isSame(have, want)) {
				state.settled = settled{obj.GetResourceVersion(), o}
			}
			state.seenAbsent = state.seenAbsent || have == nil
			return obj, nil
		case isLive:
			saved, err := r.patchStatus(ctx, obj, view.with(have, want))
			if err == nil {
				r.wiring.Remember(saved)
				state.saved, state.savedAt, state.seenAbsent = want, time.Now(), true
				state.settled = settled{saved.GetResourceVersion(), o}
				return saved, nil
			}
			if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
				return obj, r.saveFailed(obj, err)
			}
			patchErr = err
		}
		live, err := get[T](ctx, r.kind, r.kind.live, objects.Key(obj))
		if err != nil || live.GetUID() != obj.GetUID() {
			return obj, r.saveFailed(obj, client.IgnoreNotFound(err))
		}
		if apierrors.IsNotFound(patchErr) { // A missing subresource gives the same 404 as a missing object.
			return obj, r.saveFailed(obj, errors.New("the kind has no status subresource: add one to its CRD, or give a fake client WithStatusSubresource"))
		}
		obj, isLive = live, true
	}
	return obj, r.saveFailed(obj, patchErr)
}

// needsWrite reports whether want must be written. It also returns an error if that has to wait.
func (s *conditionState) needsWrite(have, want *metav1.Condition, steady bool) (bool, error) {
	switch {
	case want == have || isSame(have, want):
		return false, nil
	case want == nil || !hasSameCause(s.saved, want):
		return true, nil
	}
	waited := time.Since(s.savedAt) >= rewriteInterval
	if have != nil && have.Status == want.Status {
		// If the message is the one saved, another controller has replaced it since.
		return s.saved.Message != want.Message && (steady || waited), nil
	}
	if !waited {
		return true, errors.New("another write undid the condition right after it was saved: check that provision keeps status.conditions")
	}
	return true, nil
}

func hasSameCause(have, want *metav1.Condition) bool {
	return have != nil && want != nil && have.Status == want.Status && have.Reason == want.Reason && isOfGeneration(have, want.ObservedGeneration)
}

func isSame(have, want *metav1.Condition) bool {
	return hasSameCause(have, want) && have.Message == want.Message
}

func (r *reconciler[T]) saveFailed(obj T, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("finalizer: saving the condition %s of %s %s: %w", r.condition, r.kind.Kind(), objects.Key(obj), err)
}

// patchStatus replaces the whole list, which the view's resource version makes safe.
func (r *reconciler[T]) patchStatus(ctx context.Context, obj T, view conditionsView) (T, error) {
	patch, _ := json.Marshal(view) // It was decoded from JSON.
	saved := r.kind.named(objects.Key(obj), "")
	// Some kinds' conditions have no observedGeneration, which strict validation would refuse.
	err := r.kind.client.Status().Patch(ctx, saved, client.RawPatch(types.MergePatchType, patch),
		client.FieldValidation(metav1.FieldValidationIgnore), skipCache{})
	saved.GetObjectKind().SetGroupVersionKind(r.kind.gvk)
	return saved.(T), err
}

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

// takeCondition returns obj's view without the condition of the type, and that condition or nil.
func takeCondition(obj client.Object, conditionType string) (rest conditionsView, taken *metav1.Condition) {
	convert(obj, &rest)
	rest.Status.Conditions = slices.DeleteFunc(rest.Status.Conditions, func(raw json.RawMessage) bool {
		var condition metav1.Condition
		if convert(raw, &condition); condition.Type != conditionType {
			return false
		}
		taken = &condition
		return true
	})
	return rest, taken
}

// with adds want, unless that is nil, as the successor of have.
func (v conditionsView) with(have, want *metav1.Condition) conditionsView {
	if want == nil {
		return v
	}
	if want.LastTransitionTime = metav1.Now(); have != nil && have.Status == want.Status {
		want.LastTransitionTime = have.LastTransitionTime
	}
	raw, _ := json.Marshal(want) // A Condition always encodes.
	v.Status.Conditions = append(v.Status.Conditions, raw)
	return v
}

// convert copies the fields that both types have.
func convert[From, To any](from From, to *To) {
	data, _ := json.Marshal(from)
	_ = json.Unmarshal(data, to)
}

// checkCondition refuses a Go type in which the condition would not survive.
func (r *reconciler[T]) checkCondition() error {
	if _, untyped := r.kind.blank.(runtime.Unstructured); untyped || r.condition == "" {
		return nil
	}
	obj := objects.Copy(r.kind.blank).(T)
	convert(conditionsView{}.with(nil, &metav1.Condition{Type: r.condition}), &obj)
	if _, taken := takeCondition(obj, r.condition); taken == nil {
		return fmt.Errorf("WithCondition needs status.conditions, which %T does not have", obj)
	}
	return nil
}

package ctrlruntime

import (
	"cmp"
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// An outcome is what a reconcile has to say about its object.
type outcome struct {
	stage   stage
	reason  finalizer.Reason
	message string
	// steady means that the message changes only with the cause, and so is saved at once.
	steady bool
	// shown means that an outcome of provision is also shown in an Event and the gauge.
	shown bool
	// generation is the one that was provisioned, if provision has run.
	generation int64
}

type stage int

const (
	afterFinalizer stage = iota // provision does not run.
	beforeSteps
	beforeProvision
	afterProvision
	undecided
)

func (o outcome) isWait() bool {
	return !slices.Contains([]finalizer.Reason{"", provisioned, provisioning, provisionFailed}, o.reason)
}

// readinessTypes are the conditions that are True when all is well.
var readinessTypes = []string{"Ready", "Available"}

func (s settings) isReadiness() bool { return slices.Contains(readinessTypes, s.condition) }

// signature ends the message of a readiness condition that this controller wrote.
// It tells that from one that provision set, also after a restart.
func (r *reconciler[T]) signature() string { return " (" + r.wiring.Names[0] + ")" }

func (r *reconciler[T]) isSigned(have *metav1.Condition) bool {
	return have != nil && strings.HasSuffix(have.Message, r.signature())
}

// isLeftReady reports whether provision has said in its copy that obj is ready at obj's generation.
func (r *reconciler[T]) isLeftReady(left, obj T) bool {
	return slices.ContainsFunc(readinessTypes, func(conditionType string) bool {
		view, have := takeCondition(left, conditionType)
		return have != nil && have.Status == metav1.ConditionTrue && !r.isSigned(have) &&
			cmp.Or(have.ObservedGeneration, view.Status.ObservedGeneration) == obj.GetGeneration()
	})
}

// isStoredReady asks the API server, since provision may have saved another copy than its own.
func (r *reconciler[T]) isStoredReady(ctx context.Context, obj T) bool {
	stored := objects.Copy(r.kind.blank).(T)
	return r.kind.live.Get(ctx, objects.Key(obj), stored) == nil && r.isLeftReady(stored, obj)
}

// wantedCondition returns the condition that obj should have, or nil for none. It
// returns have itself where that is to be left alone.
func (r *reconciler[T]) wantedCondition(obj T, have *metav1.Condition, state *tracked, o outcome) *metav1.Condition {
	want := &metav1.Condition{
		Type: r.condition, Status: metav1.ConditionTrue, Reason: string(o.reason), Message: o.message,
		ObservedGeneration: cmp.Or(o.generation, obj.GetGeneration()),
	}
	deleting := obj.GetDeletionTimestamp() != nil
	isOurs := slices.ContainsFunc(r.wiring.Names, func(name string) bool { return slices.Contains(obj.GetFinalizers(), name) })
	switch {
	case o.stage == undecided || r.wiring.Paused(obj) || deleting && len(obj.GetFinalizers()) == 0:
		return have
	case r.isReadiness():
		// A condition that provision has set for this generation stands.
		theirs := have != nil && !r.isSigned(have) && isOfGeneration(have, want.ObservedGeneration)
		isTrue := have != nil && have.Status == metav1.ConditionTrue
		switch {
		case o.stage == beforeSteps && have != nil && !isTrue,
			o.reason == "" && !isOurs && !r.isSigned(have),
			o.reason == "" && !deleting && isOurs,
			o.stage == afterProvision && theirs && (!isTrue || o.reason == provisioned),
			o.reason == provisioning && isTrue && isOfGeneration(have, want.ObservedGeneration):
			return have
		case o.reason == "" && !deleting:
			return nil // It has left the scope.
		case o.reason == "":
			want.Reason, want.Message = "Deleting", "it is being deleted"
		}
		if want.Message += r.signature(); o.reason != provisioned {
			want.Status = metav1.ConditionFalse
		}
		return want
	case o.isWait():
		return want
	// Another controller may use the same type. So remove only a condition that this
	// process wrote, or that an earlier one may have left on an object of ours.
	case state.saved == nil && (state.tidied || !isOurs),
		o.stage == beforeProvision && have != nil && strings.HasPrefix(have.Message, provisionPrefix):
		return have
	}
	return nil
}

// isOfGeneration allows for kinds whose conditions have no observedGeneration.
func isOfGeneration(have *metav1.Condition, generation int64) bool {
	return have.ObservedGeneration == 0 || have.ObservedGeneration == generation
}

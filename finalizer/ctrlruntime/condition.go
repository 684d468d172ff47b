package ctrlruntime

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/finalizer"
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
	afterFinalizer stage = iota // The Finalizer has not said Proceed.
	beforeSteps
	beforeProvision
	afterProvision
	undecided // provision returned a conflict, which says nothing about the object.
)

func (o outcome) isWait() bool {
	return !slices.Contains([]finalizer.Reason{"", provisioned, provisioning, provisionFailed}, o.reason)
}

// readinessTypes are the conditions that are True when all is well.
var readinessTypes = []string{"Ready", "Available"}

func (s settings) isReadiness() bool { return slices.Contains(readinessTypes, s.condition) }

// signature ends the message of a readiness condition that this controller wrote.
// A condition without it was set by provision. Unlike a note in memory, it survives a restart.
func (c *controller) signature() string { return " (" + c.names[0] + ")" }

func (c *controller) isSigned(have *metav1.Condition) bool {
	return have != nil && strings.HasSuffix(have.Message, c.signature())
}

// wantedCondition returns the condition that obj should have, or nil for none. It
// returns have itself where that is to be left alone.
func (r *reconciler[T]) wantedCondition(obj T, have *metav1.Condition, state *tracked, o outcome) *metav1.Condition {
	want := &metav1.Condition{
		Type: r.condition, Status: metav1.ConditionTrue, Reason: string(o.reason), Message: o.message,
		ObservedGeneration: cmp.Or(o.generation, obj.GetGeneration()),
	}
	isRemoved := obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0
	switch {
	case o.stage == undecided || isRemoved || r.wiring.Paused(obj):
		return have
	case r.isReadiness():
		return r.wantedReadiness(obj, have, want, o)
	case o.isWait():
		return want
	case state.saved == nil && (state.seenAbsent || !r.hasFinalizer(obj)):
		// Another controller may use the same type. So remove only a condition that this
		// process wrote, or that an earlier one may have left on an object of ours.
		return have
	case o.stage == beforeProvision && have != nil && strings.HasPrefix(have.Message, provisionPrefix):
		return have // Only provision can tell whether its own wait is over.
	}
	return nil
}

// wantedReadiness is wantedCondition for Ready and Available.
func (r *reconciler[T]) wantedReadiness(obj T, have, want *metav1.Condition, o outcome) *metav1.Condition {
	isTrue := have != nil && have.Status == metav1.ConditionTrue
	isCurrent := have != nil && isOfGeneration(have, want.ObservedGeneration)
	switch {
	case o.stage == afterProvision && isCurrent && !r.isSigned(have) && (!isTrue || o.reason == provisioned):
		return have // provision has set it, and it agrees with what provision returned.
	case o.reason == provisioning && isCurrent && isTrue:
		return have // A later requeue does not undo a success.
	case o.stage == beforeSteps && have != nil && !isTrue:
		return have // It may say which step the deletion waits for.
	case o.reason != "":
		// The outcome is shown as it is.
	case !r.hasFinalizer(obj) && !r.isSigned(have):
		return have // The object is not this controller's.
	case obj.GetDeletionTimestamp() != nil:
		want.Reason, want.Message = "Deleting", "the object is being deleted"
	case r.hasFinalizer(obj):
		return have // The reconcile read a newer copy, whose event is still to come.
	default:
		return nil // The object has left the scope.
	}
	want.Message += r.signature()
	if o.reason != provisioned {
		want.Status = metav1.ConditionFalse
	}
	return want
}

func (c *controller) hasFinalizer(obj metav1.Object) bool {
	return slices.ContainsFunc(c.names, func(name string) bool { return slices.Contains(obj.GetFinalizers(), name) })
}

// isOfGeneration allows for kinds whose conditions have no observedGeneration.
func isOfGeneration(have *metav1.Condition, generation int64) bool {
	return have.ObservedGeneration == 0 || have.ObservedGeneration == generation
}

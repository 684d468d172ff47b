package finalizer

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Result tells the caller what to do next. The zero Result means "do not
// provision, and do not come back unless the object changes".
type Result struct {
	// Proceed is true only for an object that is not being deleted, has the finalizer,
	// holds what it uses and is admitted by its parents. Provision only then.
	Proceed bool
	// RequeueAfter, if not zero, is when to reconcile again at the latest. It
	// is zero beside an error, which the caller retries with its own backoff.
	RequeueAfter time.Duration

	// Reason says why the object is stuck, and is empty if it is not.
	Reason Reason
	// Step names the step at which cleanup stopped, if it did.
	Step string
	// Message is one line for people. It says why the object is stuck and what to do.
	Message string
	// Blockers are the first five children or users that the object waits for, as
	// namespace/name, in order of name. BlockerCount is the number of all of them.
	Blockers     []string
	BlockerCount int

	generation int64
}

// These are the delays before a waiting object is reconciled again.
const (
	// recheckInterval is for a wait that no event is certain to end.
	recheckInterval = time.Second
	// pollInterval is for a wait that an event should end, in case no handler delivers it.
	pollInterval = 10 * time.Second
	// watchedPollInterval is for a wait whose handler is known to be in place.
	watchedPollInterval = 5 * time.Minute
)

const maxBlockers = 5

// waitForBlockers returns a wait for count objects, of which first has at least the first few.
func waitForBlockers[V fmt.Stringer](reason Reason, requeueAfter time.Duration, subject string, first []V, count int, remedy string) *wait {
	res := Result{Reason: reason, RequeueAfter: requeueAfter, BlockerCount: count}
	for _, blocker := range first[:min(len(first), maxBlockers)] {
		res.Blockers = append(res.Blockers, blocker.String())
	}
	list := oneLine(strings.Join(res.Blockers, ", "))
	if count > maxBlockers {
		list += fmt.Sprintf(" and %d more", count-maxBlockers)
	}
	res.Message = fmt.Sprintf("%s %s; %s", subject, list, oneLine(remedy))
	return &wait{res}
}

// Stuck reports whether a wait or an error keeps the object from being provisioned or
// removed. Reason and Message then describe it, for a condition, an Event or a log.
func (r Result) Stuck() bool { return r.Reason != "" }

// Condition returns the result as a condition of the given type, such as
// "Blocked", for meta.SetStatusCondition. Its status is True if the object is
// stuck, and else False with the reason "NotBlocked".
//
// Save it only if the result is Stuck or says Proceed. Any other result says nothing
// new: the object is being removed, or waits briefly for a list that it shares with others.
func (r Result) Condition(conditionType string) metav1.Condition {
	condition := metav1.Condition{
		Type:               conditionType,
		Status:             metav1.ConditionFalse,
		Reason:             "NotBlocked",
		ObservedGeneration: r.generation,
	}
	if r.Stuck() {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, string(r.Reason), r.Message
	}
	return condition
}

// A Reason is one of a fixed set of words, suitable for conditions, Events and metric
// labels. Later versions may add more. An error may also supply its own: see [NotYet].
type Reason string

// These are the reasons why an object is stuck. They appear in a [Result] and in an [Event]. For
// "admitted", see [Relation.Admit].
const (
	StepWaiting       Reason = "StepWaiting"       // A step returned NotYet.
	Paused            Reason = "Paused"            // WithPause says that the object is paused.
	StepFailed        Reason = "StepFailed"        // A step returned an error or panicked.
	RequestFailed     Reason = "RequestFailed"     // Reading, admitting or patching the object failed.
	ChildrenRemain    Reason = "ChildrenRemain"    // A parent waits until its children are removed.
	ReferenceCycle    Reason = "ReferenceCycle"    // The object waits for another that in turn waits for it.
	ParentMissing     Reason = "ParentMissing"     // Not admitted: the parent does not exist.
	ParentNotReady    Reason = "ParentNotReady"    // Not admitted: the parent has no finalizer yet.
	ParentTerminating Reason = "ParentTerminating" // Not admitted: the parent is being deleted.
	ParentChanged     Reason = "ParentChanged"     // An admitted child now names another parent.
	ParentReplaced    Reason = "ParentReplaced"    // A child's parent was deleted, and another object has its name.
	LabelsMissing     Reason = "LabelsMissing"     // Not admitted: Link.Selector does not match the child.
	// RecordOverwritten means that the object's annotation for a hold or a relation keeps
	// being replaced, as when a parent's annotations are copied to it.
	RecordOverwritten Reason = "RecordOverwritten"
)

// These are the other things that can happen. Only observers get them, in an [Event].
const (
	Added         Reason = "Added"         // The finalizer was stored, or replaced a former name.
	Admitted      Reason = "Admitted"      // A child recorded its parents.
	StepSucceeded Reason = "StepSucceeded" // A step succeeded; it may run again.
	StepSkipped   Reason = "StepSkipped"   // A step of StepIf does not apply to the object.
	ParentGone    Reason = "ParentGone"    // A release step was skipped, since the child's parent no longer exists.
	Skipped       Reason = "Skipped"       // WithSkip chose to run no cleanup.
	Removed       Reason = "Removed"       // The finalizer was removed.
	Left          Reason = "Left"          // It was removed from an object that has left WithScope.
	Vanished      Reason = "Vanished"      // An object was removed and may have been abandoned on purpose, so no step ran.
	LostCleaned   Reason = "LostCleaned"   // The steps succeeded for an object deleted in spite of its finalizer.
	LostNameInUse Reason = "LostNameInUse" // An object left the watch without cleanup, but its name is in use, so no step ran.
)

// An Event is what an observer is told. Finalizer, Step and Reason have few
// distinct values and suit metric labels.
type Event[T Object] struct {
	Finalizer string
	Step      string // Empty outside a step.
	Reason    Reason
	// Object is the observer's own copy of the newest state seen.
	Object T
	// Result and Err are what Reconcile is about to return if the object is
	// stuck, and otherwise zero.
	Result Result
	Err    error
}

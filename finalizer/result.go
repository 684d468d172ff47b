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
	// Proceed is true only for an object that is not being deleted, carries the
	// finalizer and has been accepted by its parents. Provision only then.
	Proceed bool
	// RequeueAfter, if not zero, is when to reconcile again at the latest. It
	// is zero beside an error, which the caller retries with its own backoff.
	RequeueAfter time.Duration

	// Reason says why the object is stuck, and is empty if it is not.
	Reason Reason
	// Step names the step at which cleanup stopped, if it did.
	Step string
	// Message is one line for people that says the same and what to do.
	Message string
	// Blockers are the first five, in order of name, of the BlockerCount
	// children or users that the object waits for, as namespace/name.
	Blockers     []string
	BlockerCount int

	generation int64
}

// How long a waiting object stays away.
const (
	// recheckInterval is for a wait that no event is certain to end.
	recheckInterval = time.Second
	// pollInterval is the safety net under a lost or missing wake-up.
	pollInterval = 10 * time.Second
	// wiredPollInterval is the one under a wake-up that is known to be wired.
	wiredPollInterval = 5 * time.Minute
)

const maxBlockers = 5

// blockerList puts Blockers into words for a message.
func (r Result) blockerList() string {
	list := oneLine(strings.Join(r.Blockers, ", "))
	if more := r.BlockerCount - len(r.Blockers); more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return list
}

// Stuck reports whether something keeps the object from being provisioned or
// deleted, be it a wait or an error. Reason and Message then say what, and are
// meant for a condition, an Event or a log.
func (r Result) Stuck() bool { return r.Reason != "" }

// Condition returns the result as a condition of the given type, such as
// "Blocked", for meta.SetStatusCondition. Its status is True if the object is
// stuck, and else False with the reason "NotBlocked".
//
// Save it only if the result is Stuck or says Proceed. Any other is for an object
// that is going, or that pauses to share a list, and says nothing new.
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

// A Reason is one of a fixed set of words, fit for conditions, Events and
// metric labels. Later versions may add more, and an error may bring its own: see [NotYet].
type Reason string

// Why an object is stuck. These appear in a [Result] and in an [Event]. For
// "admitted", see [Relation.Admit].
const (
	StepWaiting       Reason = "StepWaiting"       // A step returned NotYet.
	Paused            Reason = "Paused"            // WithPause says that the object is paused.
	StepFailed        Reason = "StepFailed"        // A step returned an error or panicked.
	RequestFailed     Reason = "RequestFailed"     // Reading, admitting or patching the object failed.
	ChildrenRemain    Reason = "ChildrenRemain"    // A parent waits for its children to go.
	ReferenceCycle    Reason = "ReferenceCycle"    // A parent waits for children and is its own ancestor.
	ParentMissing     Reason = "ParentMissing"     // Not admitted: the parent does not exist.
	ParentNotReady    Reason = "ParentNotReady"    // Not admitted: the parent has no finalizer yet.
	ParentTerminating Reason = "ParentTerminating" // Not admitted: the parent is being deleted.
	ParentChanged     Reason = "ParentChanged"     // An admitted child now names another parent.
	ParentReplaced    Reason = "ParentReplaced"    // A child's parent is gone, and another object has its name.
	LabelsMissing     Reason = "LabelsMissing"     // Not admitted: Link.Selector does not match the child.
)

// What else happened. These appear only in an [Event].
const (
	Added         Reason = "Added"         // The finalizer was stored, or a former name adopted.
	Admitted      Reason = "Admitted"      // A child recorded its parents.
	StepSucceeded Reason = "StepSucceeded" // A step succeeded; it may run again.
	StepSkipped   Reason = "StepSkipped"   // A step of StepIf does not apply to the object.
	ParentGone    Reason = "ParentGone"    // A release had no parent to go to, and was passed over.
	Skipped       Reason = "Skipped"       // WithSkip chose to run no cleanup.
	Removed       Reason = "Removed"       // The finalizer was taken off.
	Left          Reason = "Left"          // It was taken off an object that has left WithScope.
	Vanished      Reason = "Vanished"      // An object is gone, and may not be owed its cleanup, so no step ran.
	LostCleaned   Reason = "LostCleaned"   // The steps succeeded for an object deleted in spite of its finalizer.
	LostNameInUse Reason = "LostNameInUse" // An object left the watch uncleaned, but its name still exists, so no step ran.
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

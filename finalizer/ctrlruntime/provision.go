package ctrlruntime

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/safe"
)

// The reasons that this package gives for the outcome of provision.
const (
	provisioned     finalizer.Reason = "Provisioned"
	provisioning    finalizer.Reason = "Provisioning"
	provisionFailed finalizer.Reason = "ProvisionFailed"
)

// provisionPrefix begins the message of each of those outcomes.
const provisionPrefix = "provisioning "

// maxMessage bounds an error's text, which ends up in Events and conditions.
const maxMessage = 512

// runProvision calls provision, and releases former references if provisioning has finished.
func (r *reconciler[T]) runProvision(ctx context.Context, obj T) (newest T, next reconcile.Result, result outcome, err error) {
	given := objects.Copy(obj)
	next, err = safe.Call(ctx, func(ctx context.Context) (reconcile.Result, error) { return r.provision(ctx, given) },
		safe.WithKey(obj.GetNamespace(), obj.GetName()))
	// Clients decode a write's reply into their argument, also before an error or a panic.
	if newest = obj; given.GetUID() == obj.GetUID() && given.GetResourceVersion() != obj.GetResourceVersion() {
		newest = given
		r.wiring.Remember(given)
	}

	result = outcome{stage: afterProvision, generation: obj.GetGeneration()}
	cause, former := text.Flat(fmt.Sprint(err), maxMessage), r.formerReference(obj)
	switch wait := wiring.AsWait(err); {
	case wait != nil:
		result.reason = cmp.Or(finalizer.Reason(wait.ConditionReason()), finalizer.StepWaiting)
		result.message, result.shown = provisionPrefix+"is waiting: "+cause, true
		return newest, reconcile.Result{RequeueAfter: wait.RetryAfter()}, result, nil
	case apierrors.IsConflict(err):
		result.stage = undecided
	case err != nil:
		result.reason, result.message, result.shown = provisionFailed, provisionPrefix+"failed: "+cause, r.isReadiness()
	case asksForRequeue(next) && !r.isLeftReady(given, obj) && (former == "" || !r.isStoredReady(ctx, obj)):
		result.reason = provisioning
		result.message = provisionPrefix + "has not finished: it asked for a requeue, and did not set the condition Ready to True with observedGeneration"
		// An ordinary requeue is worth an Event only if it keeps something held.
		if result.shown = former != ""; result.shown {
			result.message += "; until then " + former + " stays held"
		}
	default:
		result.reason, result.message = provisioned, provisionPrefix+"has finished"
		if !asksForRequeue(next) {
			next.RequeueAfter = r.resync
		}
		released, err := r.fin.Provisioned(ctx, obj)
		if err != nil {
			return newest, reconcile.Result{}, result, err
		}
		if released.GetResourceVersion() != obj.GetResourceVersion() {
			newest = released
		}
	}
	return newest, next, result, err
}

// isLeftReady reports whether provision has marked left, a later copy of obj, as ready
// for obj's generation. If provision has set the type given to WithCondition, that one
// decides. Otherwise each of Ready and Available that provision has set must be True.
func (r *reconciler[T]) isLeftReady(left, obj T) bool {
	var answers []bool
	for _, conditionType := range readinessTypes {
		_, have := takeCondition(left, conditionType)
		if have == nil || r.isSigned(have) {
			continue
		}
		ready := have.Status == metav1.ConditionTrue && have.ObservedGeneration == obj.GetGeneration()
		if conditionType == r.condition {
			return ready
		}
		answers = append(answers, ready)
	}
	return len(answers) > 0 && !slices.Contains(answers, false)
}

// isStoredReady asks the API server, since provision may have saved another copy than its own.
func (r *reconciler[T]) isStoredReady(ctx context.Context, obj T) bool {
	stored, err := get[T](ctx, r.kind, r.kind.live, objects.Key(obj))
	return err == nil && r.isLeftReady(stored, obj)
}

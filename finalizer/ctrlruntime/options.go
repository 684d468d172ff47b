package ctrlruntime

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// An Option is a setting for [Complete] or [Reconciler]. The zero Option does nothing.
type Option struct {
	apply func(*settings)
}

type settings struct {
	condition string
	resync    time.Duration
	misuse    error
}

// WithCondition keeps a condition of the given type in status.conditions. The kind
// needs a status subresource, and the controller needs permission to patch it.
//
// The types "Ready" and "Available" are what kubectl wait expects, and have an
// observedGeneration:
//
//	status  reason              when
//	True    Provisioned         provisioning has finished: see [Complete]
//	False   Provisioning        provision asks for a requeue, and has not yet finished for this generation
//	False   ProvisionFailed     provision returns an error other than a conflict
//	False   a finalizer.Reason  the object, provision or a step waits, or a step fails
//	False   Deleting            the object is being deleted
//
// If provision saves that condition itself, this package leaves it alone. The exception
// is a True condition while the object waits, provision fails or the object is being
// deleted. This package recognises its own messages by their ending, which is the
// finalizer's name in brackets.
//
// Any other type, such as "Blocked", is True while the object waits or its cleanup
// fails. It is absent otherwise, so ordinary objects cost no write. If two controllers
// share an object, give them different types, or the reason of only one is shown.
//
// A message that keeps changing is saved at most every five seconds. A paused object
// gets no write, so its condition stays as it was.
func WithCondition(conditionType string) Option {
	return Option{func(s *settings) {
		s.condition = conditionType
		if problems := validation.IsQualifiedName(conditionType); len(problems) > 0 {
			s.misuse = fmt.Errorf("WithCondition's type %q is invalid: %s", conditionType, problems[0])
		}
	}}
}

// WithResync reconciles an object again this long after provision has returned no
// error and asked for no requeue, to notice drift outside the cluster.
func WithResync(interval time.Duration) Option {
	return Option{func(s *settings) {
		s.resync = interval
		if interval <= 0 {
			s.misuse = fmt.Errorf("WithResync's interval must be positive, not %s", interval)
		}
	}}
}

package ctrlruntime

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// An Option is a setting for [Complete]. The zero Option does nothing.
type Option struct {
	apply func(*settings) error
}

type settings struct {
	condition string
	resync    time.Duration
}

// WithCondition shows why an object waits in its status.conditions, under the
// given type, such as "Blocked". The condition is True while the object waits or
// its cleanup fails, and absent otherwise, so ordinary objects cost no write. A
// message that keeps changing is saved at most every five seconds.
//
// The kind needs a status subresource, and the controller the right to patch it.
// Give two controllers of one object different types, or only one's reason shows.
func WithCondition(conditionType string) Option {
	return Option{func(s *settings) error {
		if problems := validation.IsQualifiedName(conditionType); len(problems) > 0 {
			return fmt.Errorf("WithCondition's type %q is invalid: %s", conditionType, problems[0])
		}
		s.condition = conditionType
		return nil
	}}
}

// WithResync reconciles an object again this long after provision has succeeded,
// to notice drift outside the cluster. Use it in place of always returning
// RequeueAfter, which tells [Complete] that provisioning is not finished.
func WithResync(interval time.Duration) Option {
	return Option{func(s *settings) error {
		if interval <= 0 {
			return fmt.Errorf("WithResync's interval must be positive, not %s", interval)
		}
		s.resync = interval
		return nil
	}}
}

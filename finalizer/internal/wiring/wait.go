package wiring

import (
	"errors"
	"slices"
	"time"
)

// A Wait is an error that says when to try again and why, as those of
// finalizer.NotYet and of package lazyinit do.
type Wait interface {
	error
	RetryAfter() time.Duration
	ConditionReason() string
}

// AsWait returns the wait that err stands for, or nil if err is a failure. A wait
// that is joined with a failure counts as a failure, so that the failure is not lost.
func AsWait(err error) (wait Wait) {
	for inner := err; inner != nil && wait == nil; inner = errors.Unwrap(inner) {
		wait, _ = inner.(Wait)
		joined, isJoined := inner.(interface{ Unwrap() []error })
		if wait == nil && isJoined && slices.ContainsFunc(joined.Unwrap(), isFailure) {
			return nil
		}
	}
	if errors.As(err, &wait) && wait.RetryAfter() > 0 {
		return wait
	}
	return nil
}

func isFailure(err error) bool { return AsWait(err) == nil }

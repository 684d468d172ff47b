package merge

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// WithLocked makes it an error for an overlay or a document to change, remove or
// add a value at any of the paths, by whatever means. It may repeat the base's
// value. Use it for templates from people you do not trust:
//
//	merge.WithLocked(
//		"spec.selector",
//		"spec.template.spec.containers[name=app].image",  // one container's
//		"spec.template.spec.containers[].securityContext", // every container's, added ones too
//		"spec.template.spec.initContainers[].securityContext",
//	)
//
// Where the base has no value, none may be set. So a layer can add a container
// under these locks, but cannot give it a security context. The [Error] leads to
// all locked fields that were touched, and [FieldErrors] lists them for a webhook.
//
// A lock also covers another spelling of its field, such as serviceAccount for
// serviceAccountName, or stringData for data. It does not cover other fields with
// a like effect: lock initContainers beside containers, a container's security
// context beside the pod's, an env entry rather than its value, and the variables
// that a locked one refers to. [Sync] ignores locks.
func WithLocked(paths ...string) Option {
	return Option{plan.Rule{Name: plan.WithLocked, Fields: slices.Clone(paths)}}
}

func checkLocks[T any](c *compiled, base, result T) (T, error) {
	if len(c.locks) == 0 {
		return result, nil
	}
	breaches, err := c.locks.Breaches(c.plan, reflect.ValueOf(base), reflect.ValueOf(result))
	var first *Error
	for _, b := range slices.Backward(breaches) {
		first = &Error{Path: b.Path, Reason: b.Reason, Locked: true, Next: first}
		err = first
	}
	if err != nil {
		return failed[T](err)
	}
	return result, nil
}

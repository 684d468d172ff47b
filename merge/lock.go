package merge

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// WithLocked makes it an error for an overlay or a document to change, remove or
// add a value at any of the paths, by whatever means. It may repeat the base's
// value, with the same JSON. Use it for templates from people you do not trust:
//
//	merge.WithLocked(
//		"spec.selector",
//		"spec.template.spec.containers[name=app].image",  // one container's
//		"spec.template.spec.containers[].securityContext", // every container's, added ones too
//		"spec.template.spec.initContainers[].securityContext",
//	)
//
// Where the base has no value, none may be set. So a layer can add a container
// under these locks, but cannot give it a security context. Nor can it add a second
// entry that a path like env[name=A].value chooses, if the first has that value.
// [FieldErrors] lists all locked fields that were touched, for a webhook.
//
// A lock also covers another spelling of its field, such as serviceAccount for
// serviceAccountName, or stringData for data; untyped data needs [WithSchema] for
// that. It does not cover other fields with a like effect: lock initContainers
// beside containers, a container's security context beside the pod's, an env entry
// rather than its value, and the variables that a locked one refers to. [Sync]
// ignores locks.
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
		first = &Error{Path: b.Path, Reason: b.Reason, Locked: true, next: first}
		err = first
	}
	if err != nil {
		return failed[T](err)
	}
	return result, nil
}

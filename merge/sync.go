package merge

import (
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/merge/internal/converge"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Sync brings an object that was read from the cluster, live, in line with the
// one that a controller wants, and reports whether the result must be written.
// It sends no request, and changes neither argument.
//
//	next, changed, err := merge.Sync(live, desired, "example.com/applied")
//	if err == nil && changed {
//		err = c.Update(ctx, next)
//	}
//
// What desired sets is enforced, and what it set last time but no longer does
// is removed. All else stays: the server's defaults, status, resourceVersion, and
// what others have set, such as an autoscaler's replicas or an injected sidecar.
// As in [Overlay], a false, 0 or "" in a struct is not set unless it is behind a
// pointer. Lists go by the same keys and options; [WithLocked] has no effect here.
// An Unstructured of a common built-in kind is treated as its Go type. For any
// other, name the type with [WithSchema]. [SyncDiff] tells what differs.
//
// Build desired afresh each time. A copy of live sets all that live has, also
// what belongs to others.
//
// Sync remembers which fields desired set, and never their values, in the named
// annotation. Give each controller its own name, and keep it. An object whose
// annotation is missing or damaged is adopted: it gets what desired sets, and
// keeps the rest. If live is nil, next is the object to create.
//
// docs/sync.md in the repository has recipes, the annotation's format, and the
// differences from server-side apply.
func Sync[T metav1.Object](live, desired T, annotation string, opts ...Option) (next T, changed bool, err error) {
	object, paths, err := syncObject(live, desired, annotation, opts)
	if err != nil {
		return next, false, publish(err)
	}
	return object.(T), len(paths) > 0, nil
}

// SyncDiff tells why [Sync] reports a change for the same arguments. It returns
// the sorted paths that Sync would write or remove, like
// spec.template.spec.containers[name=app].image, and none if nothing changes.
// They show map keys and the names of list entries, but no other value, so they
// are fit for a log.
func SyncDiff[T metav1.Object](live, desired T, annotation string, opts ...Option) ([]string, error) {
	_, paths, err := syncObject(live, desired, annotation, opts)
	if err != nil {
		return nil, publish(err)
	}
	return paths, nil
}

func syncObject(live, desired metav1.Object, annotation string, opts []Option) (metav1.Object, []string, error) {
	if nilness.IsNil(live) {
		live = nil
	}
	t := reflect.TypeOf(desired) // not T, which may be an interface like client.Object
	switch {
	case nilness.IsNil(desired):
		return nil, nil, fault.New("desired is nil; pass the object that should exist")
	case t.Kind() != reflect.Pointer:
		return nil, nil, fault.New("desired is a %s; pass a pointer to it", t)
	case live != nil && reflect.TypeOf(live) != t:
		return nil, nil, fault.New("live is a %T and desired a %s; pass two of one type", live, t)
	case len(validation.IsQualifiedName(strings.ToLower(annotation))) > 0:
		return nil, nil, fault.New("the annotation %q is no valid name; use one like example.com/applied", annotation)
	}
	n, err := planFor(t, nil, opts)
	if err != nil {
		return nil, nil, err
	}
	if schema := converge.Schema(desired); schema != nil {
		// This fails if opts name another schema, or a field that this one lacks.
		if typed, err := planFor(t, schema, opts); err == nil {
			n = typed
		}
	}
	return converge.Object(n, live, desired, annotation)
}

package merge

import (
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/merge/internal/converge"
	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// Sync brings an object that was read from the cluster, live, in line with the
// one that a controller wants, and reports whether the result must be written.
// It sends no request, and changes neither argument.
//
//	next, changed, err := merge.Sync(live, desired, "example.com/applied")
//	if err == nil && changed {
//		err = c.Update(ctx, next, client.FieldOwner("example"))
//	}
//
// The object ends as a forced server-side apply of desired would leave it. What
// desired writes out is enforced, zero or not. What it set last time and no longer
// does is removed, unless another writer owns it by then. All else stays: the
// server's defaults, status, and what others have set, such as an injected sidecar.
// live's managedFields tell who wrote what, and which lists have keys. Options come
// before them, and [WithLocked] has no effect here. [SyncDiff] tells what differs.
//
// Write next under a field manager that no other program uses, as with
// client.FieldOwner. Sync takes all that this manager wrote for its own.
//
// Sync remembers which fields desired set, and never their values, in the named
// annotation. Give each controller its own name, and keep it. An object whose
// annotation is missing or damaged is adopted: it gets what desired sets, and
// keeps the rest. If live is nil, next is the object to create.
//
// If T is an interface, live may be an Unstructured while desired has a Go type.
// next is then an Unstructured, and keeps the fields that the type lacks.
//
// With controller-runtime, package merge/children also reads, writes and deletes
// the objects. docs/sync.md in the repository has recipes, the annotation's format,
// the differences from apply, and what is missed if a cache strips managedFields.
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
	_, isUnstructured := live.(*unstructured.Unstructured)
	switch {
	case nilness.IsNil(desired):
		return nil, nil, fieldpath.Errorf("desired is nil; pass the object that should exist")
	case t.Kind() != reflect.Pointer:
		return nil, nil, fieldpath.Errorf("desired is a %s; pass a pointer to it", t)
	case live != nil && reflect.TypeOf(live) != t && !isUnstructured:
		return nil, nil, fieldpath.Errorf("live is a %T and desired a %s; pass two of one type", live, t)
	case len(validation.IsQualifiedName(strings.ToLower(annotation))) > 0:
		return nil, nil, fieldpath.Errorf("the annotation %q is no valid name; use one like example.com/applied", annotation)
	}
	s, err := schemaFor(t, opts)
	if err != nil {
		return nil, nil, err
	}
	return converge.Object(s, live, desired, annotation)
}

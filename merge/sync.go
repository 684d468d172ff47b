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

// Sync returns the object to write so that live, which was read from the cluster, has
// the fields of desired. It also reports whether a write is needed. It sends no
// request, and changes neither argument.
//
//	next, changed, err := merge.Sync(live, desired, "example.com/applied")
//	if err == nil && changed {
//		err = c.Update(ctx, next, client.FieldOwner("example"))
//	}
//
// If live is nil, next is the object to create. With controller-runtime, package
// merge/children does the reading, writing and deleting for you.
//
// The object ends as a forced server-side apply of desired would leave it:
//
//   - A field that desired writes out is set, even to zero.
//   - A field that desired set last time and no longer sets is removed, unless another
//     writer owns it by then.
//   - Everything else is kept: the server's defaults, status, and the fields of other
//     writers, such as an injected sidecar.
//
// # The annotation
//
// Sync records which fields desired sets in the named annotation. It never records their
// values. Give each controller its own annotation, and never rename it. If the
// annotation is missing or damaged, Sync sets the fields of desired and removes no others.
//
// # Field managers
//
// live's managedFields say who wrote each field, and which lists have keys. Options and
// struct tags come before managedFields. [WithLocked] has no effect here.
//
// Every field manager that has written the annotation counts as you. So write next under
// a name that no other program uses. The default is the program's name, which is
// "manager" for every kubebuilder project.
//
// # Special cases
//
//   - An object that is being deleted gets no new finalizer.
//   - Several owners may sync one object, each with its own owner reference. So a reference
//     that desired drops is removed only if it was the only one that Sync had set.
//   - If T is an interface, live may be an Unstructured while desired has a Go type.
//     next is then an Unstructured, and keeps the fields that the Go type lacks.
//
// docs/sync.md in the repository has recipes, the annotation's format, the differences
// from apply, and what Sync misses if a cache strips managedFields.
func Sync[T metav1.Object](live, desired T, annotation string, opts ...Option) (next T, changed bool, err error) {
	object, paths, err := syncObject(live, desired, annotation, opts)
	if err != nil {
		return next, false, publish(err)
	}
	return object.(T), len(paths) > 0, nil
}

// SyncDiff says why [Sync] reports a change for the same arguments. It returns the sorted
// paths that Sync would write or remove, like spec.template.spec.containers[name=app].image.
// It returns none if nothing changes. The paths show map keys and the names of list
// entries but no other value, so they are safe to log.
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
	t := reflect.TypeOf(desired) // T may be an interface like client.Object.
	_, isUnstructured := live.(*unstructured.Unstructured)
	switch {
	case nilness.IsNil(desired):
		return nil, nil, fieldpath.Errorf("desired is nil; pass the object that should exist")
	case t.Kind() != reflect.Pointer:
		return nil, nil, fieldpath.Errorf("desired is a %s; pass a pointer to it", t)
	case live != nil && reflect.TypeOf(live) != t && !isUnstructured:
		return nil, nil, fieldpath.Errorf("live is a %T and desired a %s; pass two of one type", live, t)
	case len(validation.IsQualifiedName(strings.ToLower(annotation))) > 0:
		return nil, nil, fieldpath.Errorf("the annotation %q is not a valid name; use one like example.com/applied", annotation)
	}
	s, err := schemaFor(t, opts)
	if err != nil {
		return nil, nil, err
	}
	return converge.Object(s, live, desired, annotation)
}

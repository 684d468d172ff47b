// Package children creates, updates and deletes the objects that an owner controls,
// in one call with a controller-runtime client.
//
//	// In SetupWithManager, beside Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}):
//	r.children = children.New(mgr.GetClient(), "example.com/applied", &appsv1.Deployment{}, &corev1.Service{})
//
//	// In Reconcile:
//	stored, err := r.children.Sync(ctx, bucket, deployment, service)
//
// Sync creates the objects that are missing, patches those that differ, and deletes
// those that are no longer desired. With the manager's cache, it sends no request
// while nothing differs.
//
// [merge.Sync] decides what differs, so the server's defaults and the fields of other
// writers are kept. Fields that your Go type lacks are kept too.
//
// The controller needs get, list, watch, create, patch and delete on the
// children's kinds, and get on the owner's kind. docs/sync.md in the repository says
// which objects are adopted, refused and deleted.
package children

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Set syncs the children of any number of owners. It keeps no state, and is safe for concurrent use.
type Set struct {
	client     client.Client
	annotation string
	prune      []client.Object
}

// New returns a Set that marks its objects with the named annotation. [merge.Sync]
// records the desired fields there. The Set also uses that name as its field manager.
// Give each Set its own annotation, and never rename it.
//
// prune holds an empty object of each kind that the Set may delete. Objects of other
// kinds are created and patched, but never deleted.
func New(c client.Client, annotation string, prune ...client.Object) *Set {
	return &Set{client: c, annotation: annotation, prune: slices.Clone(prune)}
}

// Sync makes desired the children of owner. Pass all of the children in each call. Each
// needs a name, and a namespace if its kind is namespaced. Sync changes no argument.
//
// Sync makes owner the controller of each object, and creates or patches the objects
// in order. It returns them as the server stores them, in the order and with the
// types of desired. An object that failed is nil in the result. One failure does not
// stop the other objects, and the error reports all failures. An object that belongs
// to someone else fails with [ErrNameTaken].
//
// If no object failed, Sync then deletes the objects that owner controls, that this
// Set wrote, and that are not in desired. It deletes only the kinds named in [New].
// It deletes nothing if the server has a newer spec of owner, which may want those objects.
//
// Sync creates no child for an owner that is being deleted. The result then holds a
// copy of the desired object.
func (s *Set) Sync(ctx context.Context, owner client.Object, desired ...client.Object) ([]client.Object, error) {
	if nilness.IsNil(s.client) || slices.ContainsFunc(slices.Concat(s.prune, desired, []client.Object{owner}), nilness.IsNil) {
		return nil, errors.New("children: the client, the owner, a kind to prune or a desired object is nil; leave out a child that is not wanted")
	}
	wanted, keep := make([]child, len(desired)), map[identity]bool{}
	for i, object := range desired {
		c, err := s.prepare(owner, object)
		if err == nil && keep[c.identity()] {
			err = errors.New("it is desired twice; pass each object once")
		}
		if err != nil {
			return nil, join(c.describe(err))
		}
		wanted[i], keep[c.identity()] = c, true
	}

	stored := make([]client.Object, len(desired))
	var failures []error
	for i, c := range wanted {
		if object, err := s.write(ctx, owner, c); err != nil {
			failures = append(failures, c.describe(err))
		} else {
			stored[i] = object
		}
	}
	if failures == nil {
		for _, sample := range s.prune {
			failures = append(failures, describe("deleting unwanted children", s.deleteUnwanted(ctx, owner, sample, keep)))
		}
	}
	return stored, join(failures...)
}

// child is an object with its kind, which a typed object does not carry.
type child struct {
	client.Object
	kind schema.GroupVersionKind
}

// identity names an object. It has no API version, since all versions serve the same object.
type identity struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

func (c child) identity() identity { return identity{c.kind.GroupKind(), objects.Key(c)} }

// empty returns an object of c's Go type that has only c's kind and name.
func (c child) empty() client.Object {
	return c.named(reflect.New(reflect.TypeOf(c.Object).Elem()).Interface().(client.Object))
}

// named gives object c's kind, namespace and name.
func (c child) named(object client.Object) client.Object {
	object.GetObjectKind().SetGroupVersionKind(c.kind)
	object.SetNamespace(c.GetNamespace())
	object.SetName(c.GetName())
	return object
}

func (c child) log(ctx context.Context, message string, keysAndValues ...any) {
	log.FromContext(ctx, "kind", c.kind.Kind, "child", objects.Key(c)).Info(message, keysAndValues...)
}

// prepare checks a desired object, and returns a copy of it that owner controls.
func (s *Set) prepare(owner, object client.Object) (c child, err error) {
	c.Object = object
	if c.kind, err = s.client.GroupVersionKindFor(object); err != nil {
		return c, err
	}
	if c.Object, err = deepCopy(object); err != nil {
		return child{object, c.kind}, err
	}
	if c.GetName() == "" {
		return c, errors.New("it has no name, so it could not be found again; set metadata.name")
	}
	// An error is ignored here. The fake client does not know which kinds are namespaced,
	// and a kind that the server lacks fails later, when the object is read.
	if namespaced, err := s.client.IsObjectNamespaced(object); err == nil && !namespaced {
		c.SetNamespace("") // The server would clear it too.
	} else if err == nil && c.GetNamespace() == "" {
		return c, errors.New("it has no namespace; set metadata.namespace")
	}
	return c, controllerutil.SetControllerReference(owner, c.Object, s.client.Scheme())
}

// deepCopy copies an Unstructured through JSON. Its DeepCopy method panics on values that
// people write by hand and that a client accepts, such as an int or a []string.
func deepCopy(object client.Object) (client.Object, error) {
	if _, ok := object.(*unstructured.Unstructured); !ok {
		return objects.Copy(object), nil
	}
	copied := &unstructured.Unstructured{}
	text, err := json.Marshal(object)
	return copied, cmp.Or(err, copied.UnmarshalJSON(text))
}

// isControlledBy also compares names, since the fake client gives objects no UID.
func isControlledBy(object, owner client.Object) bool {
	return metav1.IsControlledBy(object, owner) && metav1.GetControllerOfNoCopy(object).Name == owner.GetName()
}

// wrote reports whether this Set has written object.
func (s *Set) wrote(object client.Object) bool { return object.GetAnnotations()[s.annotation] != "" }

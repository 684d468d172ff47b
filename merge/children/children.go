// Package children keeps the objects that an owner controls as its controller
// wants them, with one call to a controller-runtime client.
//
//	// In SetupWithManager, beside Owns(&appsv1.Deployment{}).Owns(&corev1.Service{}):
//	r.children = children.New(mgr.GetClient(), "example.com/applied", &appsv1.Deployment{}, &corev1.Service{})
//
//	// In Reconcile:
//	stored, err := r.children.Sync(ctx, bucket, deployment, service)
//
// Sync creates what is missing, patches what differs, and deletes what is no
// longer desired. With the manager's cache, it sends no request while all is as
// desired. [merge.Sync] decides what differs, so the server's defaults and the
// fields of other writers stay.
//
// The controller needs get, list, watch, create, patch and delete on the
// children's kinds, and get on the owner's. docs/sync.md in the repository says
// which objects are adopted, refused and deleted.
package children

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// Set syncs the children of any number of owners. It keeps no state, and is safe for concurrent use.
type Set struct {
	client     client.Client
	annotation string
	prune      []client.Object
}

// New returns a Set that marks its objects with the named annotation, in which
// [merge.Sync] records their fields. The annotation also names the Set's field
// manager. Give each Set its own name, and keep it.
//
// prune names, by an empty object of each, the kinds whose objects are deleted once
// they are no longer desired. Objects of other kinds are synced, but never deleted.
func New(c client.Client, annotation string, prune ...client.Object) *Set {
	return &Set{client: c, annotation: annotation, prune: slices.Clone(prune)}
}

// Sync makes desired the children of owner. Pass all of them in each call. Each
// needs a name and, if its kind has one, a namespace. No argument is written to.
//
// Each object gets owner as its controller, and is created or patched, in order.
// The result holds each as it is stored, with its type and at its position in
// desired, or nil if it failed. One failure does not stop the others, and the error
// has them all. An object that is someone else's fails with [ErrNameTaken].
//
// If none failed, Sync deletes the objects of the kinds named in [New] that owner
// controls, that this Set wrote, and that are not in desired.
//
// An owner that is being deleted gets no new child. The result then has a copy
// of the desired object in its place.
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
			return nil, failures{c.failure(err)}
		}
		wanted[i], keep[c.identity()] = c, true
	}

	stored := make([]client.Object, len(desired))
	var failed failures
	for i, c := range wanted {
		if object, err := s.write(ctx, owner, c); err != nil {
			failed = append(failed, c.failure(err))
		} else {
			stored[i] = object
		}
	}
	if failed == nil {
		failed = s.deleteUnwanted(ctx, owner, keep)
	}
	if failed != nil {
		return stored, failed
	}
	return stored, nil
}

// child is an object with its kind, which a typed object does not carry.
type child struct {
	client.Object
	kind schema.GroupVersionKind
}

// identity leaves out the version, since all versions serve the same object.
type identity struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

func (c child) identity() identity { return identity{c.kind.GroupKind(), objects.Key(c)} }

// empty returns an object of c's Go type that has only c's kind and name.
func (c child) empty() client.Object {
	return c.named(reflect.New(reflect.TypeOf(c.Object).Elem()).Interface().(client.Object))
}

func (c child) named(object client.Object) client.Object {
	object.GetObjectKind().SetGroupVersionKind(c.kind)
	object.SetNamespace(c.GetNamespace())
	object.SetName(c.GetName())
	return object
}

// prepare returns a copy of object that owner controls.
func (s *Set) prepare(owner, object client.Object) (c child, err error) {
	c.Object = objects.Copy(object)
	if c.kind, err = s.client.GroupVersionKindFor(object); err != nil {
		return c, err
	}
	if c.GetName() == "" {
		return c, errors.New("it has no name, so it could not be found again; set metadata.name")
	}
	// The fake client knows no scopes, and a kind that the server lacks fails when it is read.
	if namespaced, err := s.client.IsObjectNamespaced(object); err == nil && !namespaced {
		c.SetNamespace("") // as the server would
	} else if err == nil && c.GetNamespace() == "" {
		return c, errors.New("it has no namespace; set metadata.namespace")
	}
	return c, controllerutil.SetControllerReference(owner, c.Object, s.client.Scheme())
}

// isControlledBy also compares names, since the fake client gives objects no UID.
func isControlledBy(object, owner client.Object) bool {
	return metav1.IsControlledBy(object, owner) && metav1.GetControllerOfNoCopy(object).Name == owner.GetName()
}

func (s *Set) wrote(object client.Object) bool { return object.GetAnnotations()[s.annotation] != "" }

// read gets an object with all its fields, also those that its Go type lacks. A
// manager's client does not cache an Unstructured, unless it was told to.
func (s *Set) read(ctx context.Context, c child) (client.Object, error) {
	object := c.named(&unstructured.Unstructured{})
	return object, s.client.Get(ctx, objects.Key(c), object)
}

// readOwner returns nil if owner no longer exists.
func (s *Set) readOwner(ctx context.Context, owner client.Object) (client.Object, error) {
	kind, err := s.client.GroupVersionKindFor(owner)
	if err != nil {
		return nil, err
	}
	current, err := s.read(ctx, child{owner, kind})
	if apierrors.IsNotFound(err) || err == nil && current.GetUID() != owner.GetUID() {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading its owner: %w", err)
	}
	return current, nil
}

package finalizertest

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest/internal/explore"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// A Kind is one resource of a [World], and a client for it. Its requests use no
// cache, return the real server's kinds of error, and can be failed by [Explore].
// They never change or keep an argument.
//
// A kind in the core group behaves like a ConfigMap, and any other like a custom
// resource. The status is a subresource.
type Kind[T finalizer.Object] struct {
	world *explore.World
	inner *explore.Kind[T]
	id    schema.GroupKind
}

// NewKind adds a kind to w. A bad argument is reported by [Explore], or by the
// first request.
//
// Explore creates and deletes the objects at moments of its choice. If an ownerReference
// names another of them, Explore fills in its UID. Outside Explore the objects are
// created at once, as they are. For an object that should exist throughout each run,
// call [Kind.Create] during the setup.
func NewKind[T finalizer.Object](w *World, gvk schema.GroupVersionKind, objects ...T) *Kind[T] {
	if w == nil {
		w = &World{}
		w.open().Misused("the World is nil")
	}
	k := &Kind[T]{w.open(), explore.NewKind[T](w.inner, gvk), gvk.GroupKind()}
	for i, obj := range objects {
		if w.explored {
			k.inner.Give(obj)
		} else if _, err := k.Create(context.Background(), obj); err != nil {
			k.world.Misused("creating %s number %d: %w", gvk.Kind, i+1, err)
		}
	}
	return k
}

// Store returns the kind's store, for finalizer.New, Relate and NewHold.
func (k *Kind[T]) Store() *finalizer.Store[T] { return k.inner.Store }

// MayEdit describes a change that an object's owner may make at any time before
// deleting it, such as pointing it at another Secret. [Explore] makes each edit
// once the objects are provisioned, in the order given, and at random moments.
// The object must be one of those given to [NewKind].
func (k *Kind[T]) MayEdit(key types.NamespacedName, edit func(T)) {
	k.inner.MayEdit(key, edit)
}

// Control has [Explore] reconcile the kind: it calls fin.Reconcile with a cached
// object and, if the result says Proceed, provision, which may be nil. An error
// from either is retried. Call it inside [World.OnStart]. The holds that fin
// acquires are driven too, and need nothing more.
//
// handlers are the Handler methods of the relations in which this kind is the
// child, as you add them to its informer.
func (k *Kind[T]) Control(fin *finalizer.Finalizer[T], provision func(context.Context, T) error,
	handlers ...func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs) {
	k.inner.Control(fin, provision, handlers...)
}

// Deleted returns the last stored state of each object that is gone, in the order
// in which they were removed. Use it for an [Invariant] about those last states.
func (k *Kind[T]) Deleted() []T {
	var gone []T
	for _, change := range k.world.Server.History() {
		if change.Type == watch.Deleted && change.Kind == k.id {
			gone = append(gone, objects.Copy(change.Old.(T)))
		}
	}
	return gone
}

// Get returns the object that has the name now.
func (k *Kind[T]) Get(ctx context.Context, key types.NamespacedName) (T, error) {
	return send(ctx, k, sim.Get, key, func() (T, error) { return k.inner.Get(key) })
}

// List returns a page of a namespace, or of all if it is empty, and the token
// for the next page. It supports Limit, Continue, LabelSelector and FieldSelector.
func (k *Kind[T]) List(ctx context.Context, namespace string, opts metav1.ListOptions) (items []T, next string, err error) {
	items, err = send(ctx, k, sim.List, types.NamespacedName{}, func() (page []T, err error) {
		page, next, err = k.inner.List(namespace, opts)
		return page, err
	})
	return items, next, err
}

// Create stores obj under a new UID, without its status.
func (k *Kind[T]) Create(ctx context.Context, obj T) (T, error) {
	return k.write(ctx, sim.Create, obj, func() (T, error) { return k.inner.Create(obj) })
}

// Update replaces all but the status.
func (k *Kind[T]) Update(ctx context.Context, obj T) (T, error) {
	return k.write(ctx, sim.Update, obj, func() (T, error) { return k.inner.Update(obj) })
}

// UpdateStatus replaces only the status.
func (k *Kind[T]) UpdateStatus(ctx context.Context, obj T) (T, error) {
	return k.write(ctx, sim.UpdateStatus, obj, func() (T, error) { return k.inner.Update(obj, "status") })
}

// Patch applies a JSON patch or a merge patch. The one subresource is "status".
func (k *Kind[T]) Patch(ctx context.Context, key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (T, error) {
	return send(ctx, k, sim.Patch, key, func() (T, error) { return k.inner.Patch(key, format, patch, subresources...) })
}

// Delete removes the object, or marks it as terminating if it has finalizers. It supports
// Preconditions, PropagationPolicy and DryRun.
func (k *Kind[T]) Delete(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
	_, err := send(ctx, k, sim.Delete, key, func() (any, error) { return nil, k.inner.Delete(key, opts) })
	return err
}

func (k *Kind[T]) write(ctx context.Context, verb sim.Verb, obj T, do func() (T, error)) (T, error) {
	if nilness.IsNil(obj) {
		return obj, errors.New("finalizertest: obj is nil")
	}
	return send(ctx, k, verb, objects.Key(obj), do)
}

func send[T finalizer.Object, R any](ctx context.Context, k *Kind[T], verb sim.Verb, key types.NamespacedName, do func() (R, error)) (R, error) {
	return sim.Send(ctx, k.world.Server, sim.Call{Verb: verb, Kind: k.id.Kind, Key: key}, do)
}

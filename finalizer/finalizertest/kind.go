package finalizertest

import (
	"context"
	"errors"
	"fmt"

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
	group string
}

// NewKind adds a kind to w. A bad argument is reported by [Explore], or by the
// first request.
//
// Explore creates and deletes the objects as it sees fit, and fills in the UID
// of an ownerReference that names another of them. Outside Explore they are
// created at once, as they are. One that should simply be there throughout can
// be made with [Kind.Create] during the setup.
func NewKind[T finalizer.Object](w *World, gvk schema.GroupVersionKind, objects ...T) *Kind[T] {
	world := w.open()
	k := &Kind[T]{world, explore.NewKind[T](world, gvk), gvk.Group}
	for i, obj := range objects {
		if w != nil && w.explored {
			k.inner.Give(obj)
		} else if _, err := k.Create(context.Background(), obj); err != nil {
			world.Misused(fmt.Errorf("creating %s number %d: %w", gvk.Kind, i+1, err))
		}
	}
	return k
}

// Store returns the kind's store, for finalizer.New, Relate and NewHold.
func (k *Kind[T]) Store() *finalizer.Store[T] {
	if k.check() != nil {
		return nil // Which those functions report.
	}
	return k.inner.Store
}

// MayEdit describes a change that an object's owner may make at any time before
// deleting it, such as pointing it at another Secret. [Explore] makes each edit
// once the objects are provisioned, in the order given, and at random moments.
// The object must be one of those given to [NewKind].
func (k *Kind[T]) MayEdit(key types.NamespacedName, edit func(T)) {
	if k.check() == nil {
		k.inner.MayEdit(key, edit)
	}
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
	if k.check() == nil {
		k.inner.Control(fin, provision, handlers...)
	}
}

// Deleted returns the last stored state of each object that is gone, in the
// order they went, for an [Invariant] about what objects held at their end.
func (k *Kind[T]) Deleted() []T {
	if k.check() != nil {
		return nil
	}
	var gone []T
	for _, change := range k.world.Server.History() {
		if change.Type == watch.Deleted && change.Group == k.group && change.Kind == k.inner.Name() {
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
// for the next page. It heeds Limit, Continue, LabelSelector and FieldSelector.
func (k *Kind[T]) List(ctx context.Context, namespace string, opts metav1.ListOptions) (items []T, next string, err error) {
	page, err := send(ctx, k, sim.List, types.NamespacedName{Namespace: namespace}, func() (*metav1.List, error) {
		page, err := k.inner.List(namespace, opts)
		list, _ := page.(*metav1.List)
		return list, err
	})
	if err != nil {
		return nil, "", err
	}
	for _, item := range page.Items {
		items = append(items, item.Object.(T))
	}
	return items, page.Continue, nil
}

// Create stores obj under a new UID, without its status.
func (k *Kind[T]) Create(ctx context.Context, obj T) (T, error) {
	return k.write(ctx, sim.Create, obj, (*sim.Kind[T]).Create)
}

// Update replaces all but the status.
func (k *Kind[T]) Update(ctx context.Context, obj T) (T, error) {
	return k.write(ctx, sim.Update, obj, (*sim.Kind[T]).Update)
}

// UpdateStatus replaces only the status.
func (k *Kind[T]) UpdateStatus(ctx context.Context, obj T) (T, error) {
	return k.write(ctx, sim.UpdateStatus, obj, (*sim.Kind[T]).UpdateStatus)
}

// Patch applies a JSON patch or a merge patch. The one subresource is "status".
func (k *Kind[T]) Patch(ctx context.Context, key types.NamespacedName, format types.PatchType, patch []byte, subresources ...string) (T, error) {
	return send(ctx, k, sim.Patch, key, func() (T, error) { return k.inner.PatchAs(key, format, patch, subresources...) })
}

// Delete removes the object, or marks it if it has finalizers. It heeds
// Preconditions, PropagationPolicy and DryRun.
func (k *Kind[T]) Delete(ctx context.Context, key types.NamespacedName, opts metav1.DeleteOptions) error {
	_, err := send(ctx, k, sim.Delete, key, func() (struct{}, error) { return struct{}{}, k.inner.Delete(key, opts) })
	return err
}

func (k *Kind[T]) write(ctx context.Context, verb sim.Verb, obj T, do func(*sim.Kind[T], T) (T, error)) (T, error) {
	if nilness.IsNil(obj) {
		return obj, errors.New("finalizertest: obj is nil")
	}
	return send(ctx, k, verb, objects.Key(obj), func() (T, error) { return do(k.inner.Kind, obj) })
}

func send[T finalizer.Object, R any](ctx context.Context, k *Kind[T], verb sim.Verb, key types.NamespacedName, do func() (R, error)) (none R, err error) {
	if err := k.check(); err != nil {
		return none, err
	}
	if ctx == nil {
		return none, errors.New("finalizertest: ctx is nil")
	}
	return sim.Send(ctx, k.world.Server, sim.Call{Verb: verb, Kind: k.inner.Name(), Key: key}, do)
}

func (k *Kind[T]) check() error {
	if k == nil || k.inner == nil {
		return errors.New("finalizertest: this Kind was not made by NewKind")
	}
	return nil
}

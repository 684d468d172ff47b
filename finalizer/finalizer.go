package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/holdrecord"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Finalizer manages one finalizer name on one kind of object. It is safe for
// concurrent use if each key is reconciled by one goroutine at a time, which a
// workqueue ensures.
type Finalizer[T Object] struct {
	wiringRef
	finalizerName
	wiring    wiring.Finalizer[T]
	calls     backend.Calls[T]
	steps     []step[T]
	observers []func(context.Context, Event[T])
	parents   []parentRelation[T] // The relations in which T is the child.
	holds     []*hold[T]
	// annotations are the keys under which parents and holds keep their records.
	annotations []string
	// onBuilt give the Finalizer to its relations and holds. New calls them last, since
	// a controller that is already running may share a relation.
	onBuilt []func()

	memories index.Index[struct{}, memory]
	vanished vanishedObjects[T]
}

// wiringRef keeps the embedded field's name out of the API.
type wiringRef = wiring.Ref

// New returns a Finalizer that adds name, such as "example.com/cleanup", to the
// store's objects. When an object is deleted, it runs the given steps in order.
// New checks every argument and sends no request.
func New[T Object](name string, store *Store[T], opts ...Option[T]) (*Finalizer[T], error) {
	calls, storeErr := store.open("store")
	if err := cmp.Or(checkNewName("name", name), storeErr); err != nil {
		return nil, misuse(err)
	}
	f := &Finalizer[T]{
		finalizerName: finalizerName{name: name}, calls: calls,
		vanished: vanishedObjects[T]{justAdded: utilcache.NewExpiring(), byKey: map[types.NamespacedName][]vanishedObject[T]{}},
	}
	f.wiringRef = wiring.NewRef(&f.wiring)
	if err := f.configure(opts); err != nil {
		return nil, misuse(fmt.Errorf("%s: %w", name, err))
	}
	return f, nil
}

func (f *Finalizer[T]) configure(opts []Option[T]) error {
	for i, opt := range opts {
		if opt.apply == nil {
			return fmt.Errorf("option %d is the zero Option", i+1)
		}
		if err := opt.apply(f); err != nil {
			return err
		}
	}
	w := &f.wiring
	if w.HasScope = w.InScope != nil; w.HasScope && len(w.Children) > 0 {
		return errors.New("WithScope cannot be used with WaitForChildren: a parent that is not being deleted still accepts new children")
	}
	for _, h := range f.holds {
		if f.isOwnName(h.name) && (h.userKind == h.usedKind || h.userKind == unknownKind || h.usedKind == unknownKind) {
			return fmt.Errorf("the hold %s is named like the finalizer of its users: give it a name of its own", h.name)
		}
	}
	if paused := w.Paused; paused != nil {
		isPaused := func(child objects.Object) bool { return paused(child.(T)) }
		for _, relation := range w.Parents {
			relation.ChildPaused.Store(&isPaused)
		}
	}
	w.InScope, w.Skip, w.Paused = orAlways(w.InScope, true), orAlways(w.Skip, false), orAlways(w.Paused, false)
	w.Names = append([]string{f.name}, f.formerNames...)
	w.Origin, w.Remember = f.calls.Origin, func(obj T) { f.remember(obj, f.memoryOf(obj)) }
	for _, notify := range f.onBuilt {
		notify()
	}
	return nil
}

func orAlways[T Object](test func(T) bool, answer bool) func(T) bool {
	if test != nil {
		return test
	}
	return func(T) bool { return answer }
}

// reserveAnnotation keeps two relations or holds from overwriting each other's records.
func (f *Finalizer[T]) reserveAnnotation(key string) error {
	if slices.Contains(f.annotations, key) {
		return fmt.Errorf("two relations or holds use the annotation %q: give each its own Link.Annotation or name", key)
	}
	f.annotations = append(f.annotations, key)
	return nil
}

// Preset adds the finalizer to an object that your code is about to create, so that
// the object never exists without it. A delete then cannot race with the adding of
// the finalizer, as [Finalizer.Handler] describes.
//
// It returns a copy. A nil obj is returned as it is.
func (f *Finalizer[T]) Preset(obj T) T {
	if nilness.IsNil(obj) {
		return obj
	}
	obj = objects.Copy(obj)
	obj.SetFinalizers(f.withFinalizer(obj.GetFinalizers()))
	// A hold would otherwise conclude from the finalizer that the object may have been provisioned.
	for _, h := range f.holds {
		if obj.GetResourceVersion() == "" {
			obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), labels.Set{holdrecord.PresetPrefix + h.name: "true"}))
		}
	}
	return obj
}

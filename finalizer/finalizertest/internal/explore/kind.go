package explore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/nilness"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
	"github.com/safereconcile/safereconcile/internal/tombstone"
)

// Handler is the Handler method of a relation.
type Handler = func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs

// A Kind is one resource of a world, with its controllers and their cache.
type Kind[T finalizer.Object] struct {
	*sim.Kind[T]
	Store *finalizer.Store[T]

	world       *World
	storeOrigin backend.Origin
	gvk         schema.GroupVersionKind
	controllers []controller[T]
	handlers    []Handler
	admits      []string // The annotations of the relations that its controllers admit under.
	informer    *sim.Informer[T]
}

// An origin marks the store of one Kind.
type origin struct{ kind schema.GroupKind }

func (o *origin) Kind() string                { return o.kind.Kind }
func (o *origin) GroupKind() schema.GroupKind { return o.kind }

type controller[T finalizer.Object] struct {
	fin       *finalizer.Finalizer[T]
	provision func(context.Context, T) error
	wiring    *wiring.Finalizer[T]
}

// anyKind is a Kind without its type.
type anyKind interface {
	groupKind() schema.GroupKind
	origin() backend.Origin
	skips(obj sim.Object) bool
	addHandler(Handler)
	create(obj sim.Object) error
	Delete(key types.NamespacedName, opts metav1.DeleteOptions) error
	setFinalizers(key types.NamespacedName, list []string) error

	stop()
	watch()
	cache() informer
	controlled() bool
	reconcile(ctx context.Context, s *slot) outcome
}

type informer interface {
	Deliver() bool
	Sync() bool
	Relist()
}

// NewKind adds a kind to w.
func NewKind[T finalizer.Object](w *World, gvk schema.GroupVersionKind) *Kind[T] {
	switch goType := reflect.TypeFor[T](); {
	case goType.Kind() != reflect.Pointer || goType.Elem().Kind() != reflect.Struct:
		w.Misused(fmt.Errorf("NewKind needs a pointer to a struct as its type, not %v", goType))
	case gvk.Kind == "" || gvk.Version == "":
		w.Misused(fmt.Errorf("NewKind needs a version and a kind for %v", goType))
	case w.kind(gvk.GroupKind()) != nil:
		w.Misused(fmt.Errorf("NewKind was called twice for %s", gvk.GroupKind()))
	case w.process != nil:
		w.Misused(errors.New("NewKind was called after the setup: call it outside OnStart"))
	}
	k := &Kind[T]{Kind: sim.NewKind[T](w.Server, gvk), world: w, gvk: gvk}
	calls, _ := (*backend.Store[T])(finalizer.TypedStore(k.Client)).Open()
	// A world's requests take no time, so no list is followed by a pause.
	calls.Origin, calls.Now = &origin{gvk.GroupKind()}, func() time.Time { return time.Unix(0, 0) }
	k.Store, k.storeOrigin = (*finalizer.Store[T])(backend.New(calls)), calls.Origin
	w.kinds = append(w.kinds, k)
	return k
}

func (w *World) kind(want schema.GroupKind) anyKind {
	if at := slices.IndexFunc(w.kinds, func(k anyKind) bool { return k.groupKind() == want }); at >= 0 {
		return w.kinds[at]
	}
	return nil
}

// Give adds an object for moves to create and delete. Moves number the objects
// of all kinds from zero, in the order given.
func (k *Kind[T]) Give(obj T) {
	if nilness.IsNil(obj) || obj.GetName() == "" {
		k.world.Misused(fmt.Errorf("an object of kind %s is nil or has no name", k.Name()))
		return
	}
	s := k.world.slot(k, objects.Key(obj))
	if s.template != nil {
		k.world.Misused(fmt.Errorf("%s is given twice", s))
	}
	s.template = objects.Copy(obj)
}

// MayEdit adds an edit of a given object, for moves to make.
func (k *Kind[T]) MayEdit(key types.NamespacedName, edit func(T)) {
	s := k.world.byID[slotID{k.groupKind(), key}]
	switch {
	case edit == nil:
		k.world.Misused(errors.New("Kind.MayEdit was given a nil function"))
	case s == nil || s.template == nil:
		k.world.Misused(fmt.Errorf("Kind.MayEdit: %s was not given to NewKind", describe(k.Name(), key)))
	case k.world.process != nil:
		k.world.Misused(errors.New("Kind.MayEdit was called after the setup: call it outside OnStart"))
	default:
		k.world.edits = append(k.world.edits, Move{Op: Edit, Object: s.index, Choice: len(s.edits)})
		s.edits = append(s.edits, func() error {
			_, err := k.Edit(key, edit)
			return err
		})
	}
}

// Control has the running process reconcile this kind. provision may be nil.
func (k *Kind[T]) Control(fin *finalizer.Finalizer[T], provision func(context.Context, T) error, handlers ...Handler) {
	switch {
	case k.world.process == nil || !k.world.process.starting:
		k.world.Misused(errors.New("Kind.Control belongs inside World.OnStart, so that a restart forgets what a real one would"))
	case slices.ContainsFunc(handlers, func(h Handler) bool { return h == nil }):
		k.world.Misused(errors.New("Kind.Control was given a nil handler"))
	case fin == nil:
		k.world.process.lacksFinalizer = true // If New failed, its error is the one to report.
	case wiring.Of[T](fin) == nil:
		k.world.Misused(errors.New("Kind.Control was given a Finalizer that was not made by New"))
	default:
		w, described := k.world, wiring.Of[T](fin)
		described.AroundStep = func(_ context.Context, step wiring.Step[T], run func() error) error {
			if !step.Vanished {
				w.checkStep(step.Name, step.Object, step.WaitedFor)
			}
			return w.aroundUser(call{label: "step " + strconv.Quote(step.Name)}, run)
		}
		k.controllers = append(k.controllers, controller[T]{fin, provision, described})
		k.handlers = append(append(k.handlers, fin.Handler), handlers...)
		for _, h := range described.Holds {
			k.drive(h)
		}
		for _, relation := range described.Parents {
			k.admits = append(k.admits, relation.Annotation)
		}
		w.process.awaited = append(w.process.awaited, described.Children...)
	}
}

func (k *Kind[T]) groupKind() schema.GroupKind { return k.gvk.GroupKind() }
func (k *Kind[T]) stop()                       { k.controllers, k.handlers, k.admits = nil, nil, nil }
func (k *Kind[T]) cache() informer             { return k.informer }
func (k *Kind[T]) origin() backend.Origin      { return k.storeOrigin }
func (k *Kind[T]) addHandler(h Handler)        { k.handlers = append(k.handlers, h) }

func (k *Kind[T]) controlled() bool {
	return len(k.controllers) > 0 || slices.ContainsFunc(k.world.process.holds, func(h hold) bool { return h.used == anyKind(k) })
}

// skips reports whether a controller would skip obj's cleanup.
func (k *Kind[T]) skips(obj sim.Object) bool {
	return slices.ContainsFunc(k.controllers, func(c controller[T]) bool { return c.wiring.Skip(objects.Copy(obj.(T))) })
}

func (k *Kind[T]) create(obj sim.Object) error {
	_, err := k.Create(obj.(T))
	return err
}

func (k *Kind[T]) setFinalizers(key types.NamespacedName, list []string) error {
	_, err := k.Edit(key, func(obj T) { obj.SetFinalizers(list) })
	return err
}

func (k *Kind[T]) watch() {
	enqueue := func(event any) {
		event, _ = tombstone.Unwrap(event)
		k.world.slot(k, objects.Key(event.(T))).due = true
	}
	handlers := []cache.ResourceEventHandler{cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }, DeleteFunc: enqueue,
	}}
	for _, handler := range k.handlers {
		handlers = append(handlers, handler(k.world.wake))
	}
	k.informer = k.Informer(handlers...)
}

// reconcile is the loop body that package finalizer asks for. Of several
// controllers, it returns the outcome that is furthest from rest.
func (k *Kind[T]) reconcile(ctx context.Context, s *slot) (worst outcome) {
	cached, found := k.informer.Get(s.key)
	k.world.pass.stale = found && sim.Object(cached) != s.live
	worst.unwanted = true
	for _, c := range k.controllers {
		var o outcome
		if found {
			o = k.reconcileWith(ctx, c, s, cached)
		} else {
			o.Result, o.err = c.fin.ReconcileGone(ctx, s.key)
		}
		if worst.unwanted && worst.unrest() == 0 || o.unrest() > worst.unrest() {
			worst = o
		}
	}
	if o := k.world.tendHolds(ctx, s); o.unrest() > worst.unrest() {
		worst = o
	}
	return worst
}

func (k *Kind[T]) reconcileWith(ctx context.Context, c controller[T], s *slot, cached T) (o outcome) {
	var obj T
	if obj, o.Result, o.err = c.fin.Reconcile(ctx, cached); nilness.IsNil(obj) {
		return o
	}
	if obj.GetUID() != cached.GetUID() {
		k.world.Break("a namesake is left alone", fmt.Sprintf("a reconcile of the old %s went on with the new one", s))
	}
	if o.unwanted = !c.wiring.InScope(obj); !o.Proceed {
		return o
	}
	k.checkAdmitted(s, obj)
	using := k.beginUsing(c, s, obj)
	if c.provision != nil {
		o.err = k.world.aroundUser(call{label: "provisioning", provisions: true}, func() error { return c.provision(ctx, objects.Copy(obj)) })
	}
	if o.err == nil && len(c.wiring.Holds) > 0 {
		k.world.keepUsing(s, c.wiring.Names[0], using)
		_, o.err = c.fin.Provisioned(ctx, obj)
	}
	return o
}

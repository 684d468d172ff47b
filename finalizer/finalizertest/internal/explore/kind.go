package explore

import (
	"context"
	"reflect"
	"slices"
	"strconv"
	"time"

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

// A Kind is one resource of a world.
type Kind[T finalizer.Object] struct {
	*sim.Kind[T]
	Store *finalizer.Store[T]

	world *World
	kind  *kind
}

// A kind is a Kind without its Go type. It is also the origin of the Kind's store.
type kind struct {
	id       schema.GroupKind
	server   *sim.Kind[sim.Object]
	slots    map[types.NamespacedName]*slot
	informer *sim.Informer[sim.Object]
	controllers
}

// controllers is what the running process does for one kind.
type controllers struct {
	reconcilers []func(context.Context, *slot) outcome // One for each finalizer, and each hold on the kind.
	handlers    []cache.ResourceEventHandler
	skips       []func(sim.Object) bool // Each finalizer's WithSkip.
	admits      []string                // The annotations of the relations that admit its objects.
}

func (k *kind) Kind() string                { return k.id.Kind }
func (k *kind) GroupKind() schema.GroupKind { return k.id }
func (k *kind) isControlled() bool          { return len(k.reconcilers) > 0 }

// NewKind adds a kind to w.
func NewKind[T finalizer.Object](w *World, gvk schema.GroupVersionKind) *Kind[T] {
	switch goType := reflect.TypeFor[T](); {
	case goType.Kind() != reflect.Pointer || goType.Elem().Kind() != reflect.Struct:
		w.Misused("NewKind needs a pointer to a struct as its type, not %v", goType)
	case gvk.Kind == "" || gvk.Version == "":
		w.Misused("NewKind needs a version and a kind for %v", goType)
	case w.kind(gvk.GroupKind()) != nil:
		w.Misused("NewKind was called twice for %s", gvk.GroupKind())
	case w.process != nil:
		w.Misused("NewKind was called after the setup: call it outside OnStart")
	}
	server := sim.NewKind[T](w.Server, gvk)
	k := &kind{id: gvk.GroupKind(), server: server.Untyped(), slots: map[types.NamespacedName]*slot{}}
	w.kinds = append(w.kinds, k)
	calls, _ := (*backend.Store[T])(finalizer.TypedStore(server.Client)).Open()
	// A world's requests take no time, so no list is followed by a pause.
	calls.Origin, calls.Now = k, func() time.Time { return time.Unix(0, 0) }
	return &Kind[T]{server, (*finalizer.Store[T])(backend.New(calls)), w, k}
}

// Give adds an object for moves to create and delete. Moves number the objects
// of all kinds from zero, in the order given.
func (k *Kind[T]) Give(obj T) {
	if nilness.IsNil(obj) || obj.GetName() == "" {
		k.world.Misused("an object of kind %s is nil or has no name", k.kind.Kind())
		return
	}
	s := k.world.slot(k.kind, objects.Key(obj))
	if s.template != nil {
		k.world.Misused("%s is given twice", s)
	}
	s.template = objects.Copy(obj)
}

// MayEdit adds an edit of a given object, for moves to make.
func (k *Kind[T]) MayEdit(key types.NamespacedName, edit func(T)) {
	switch w, s := k.world, k.world.slot(k.kind, key); {
	case edit == nil:
		w.Misused("Kind.MayEdit was given a nil function")
	case s.template == nil:
		w.Misused("Kind.MayEdit: %s was not given to NewKind", s)
	case w.process != nil:
		w.Misused("Kind.MayEdit was called after the setup: call it outside OnStart")
	default:
		w.edits = append(w.edits, Move{Op: Edit, Object: s.index, Choice: len(s.edits)})
		s.edits = append(s.edits, func(obj sim.Object) { edit(obj.(T)) })
	}
}

// Control has the running process reconcile this kind. provision may be nil.
func (k *Kind[T]) Control(fin *finalizer.Finalizer[T], provision func(context.Context, T) error, handlers ...wiring.Handler) {
	switch w := k.world; {
	case w.process == nil || !w.process.starting:
		w.Misused("Kind.Control belongs inside World.OnStart, so that a restart forgets what a real one would")
	case slices.ContainsFunc(handlers, nilness.IsNil):
		w.Misused("Kind.Control was given a nil handler")
	case fin == nil:
		w.process.lacksFinalizer = true // If New failed, its error is the one to report.
	case wiring.Of[T](fin) == nil:
		w.Misused("Kind.Control was given a Finalizer that was not made by New")
	default:
		addController(w, k.kind, fin, provision, handlers)
	}
}

func addController[T finalizer.Object](w *World, k *kind, fin *finalizer.Finalizer[T], provision func(context.Context, T) error, handlers []wiring.Handler) {
	wired := wiring.Of[T](fin)
	wired.AroundStep = func(_ context.Context, step wiring.Step[T], run func() error) error {
		label := "step " + strconv.Quote(step.Name)
		if !step.Vanished {
			w.checkChildrenGone(w.pass.slot, step.Object.GetUID(), "reached the "+label,
				func(annotation string) bool { return slices.Contains(step.WaitedFor, annotation) })
		}
		return w.aroundUser(label, run)
	}
	for _, handler := range slices.Concat([]wiring.Handler{fin.Handler}, handlers) {
		k.handlers = append(k.handlers, handler(w.enqueue))
	}
	for _, relation := range wired.Parents {
		k.admits = append(k.admits, relation.Annotation)
	}
	k.skips = append(k.skips, func(obj sim.Object) bool { return wired.Skip(objects.Copy(obj).(T)) })
	w.process.awaited = append(w.process.awaited, wired.Children...)

	// This is the reconcile that the documentation of package finalizer asks for.
	k.reconcilers = append(k.reconcilers, func(ctx context.Context, s *slot) (o outcome) {
		cached, found := k.informer.Get(s.key)
		if !found {
			o.Result, o.err = fin.ReconcileGone(ctx, s.key)
			return o
		}
		obj, res, err := fin.Reconcile(ctx, cached.(T))
		if obj.GetUID() != cached.GetUID() {
			w.Break("a new object of the same name is left alone", "a reconcile of the old %s went on with the new one", s)
		}
		o = outcome{res, err, wired.InScope(obj)}
		if !o.Proceed {
			return o
		}
		w.checkAdmitted(s, obj)
		endEarlierUses := w.beginUses(s, obj, wired.Names[0])
		if provision != nil {
			o.err = w.aroundUser(provisioning, func() error { return provision(ctx, objects.Copy(obj)) })
		}
		if o.err == nil && len(wired.Holds) > 0 {
			endEarlierUses()
			_, o.err = fin.Provisioned(ctx, obj)
		}
		return o
	})
	for _, h := range wired.Holds {
		used, _ := h.Origin.(*kind)
		w.addHold(hold{h, wired.Names[0], k, used})
	}
}

// watch starts the kind's informer.
func (w *World) watch(k *kind) {
	enqueue := func(event any) {
		event, _ = tombstone.Unwrap(event)
		w.slot(k, objects.Key(event.(sim.Object))).queued = true
	}
	k.informer = k.server.Informer(append(k.handlers, cache.ResourceEventHandlerFuncs{
		AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }, DeleteFunc: enqueue,
	})...)
}

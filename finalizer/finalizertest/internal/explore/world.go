// Package explore runs finalizers against the in-memory server of package sim,
// one move at a time, and checks the rules that must hold whatever the moves are.
// A move is one event, such as a deletion, a reconcile or a failed call. A plan is
// the list of moves for one run.
//
// [Search] implements finalizertest.Explore. The library's own state machine test
// plays its moves on a [World] directly.
package explore

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// maxObjects keeps a search to seconds.
const maxObjects = 50

// A World is a server, one controller process and the other clients of that server.
type World struct {
	Server *sim.Server
	// NoPolling means that only an event enqueues a parent that waits for children.
	NoPolling bool
	// Narrates makes the world keep the story of its run.
	Narrates bool
	// Excused has the objects that need not outlive their children or keep the other finalizer.
	Excused map[types.UID]bool

	kinds      []*kind
	slots      []*slot // The given objects come first.
	given      int
	edits      []Move // One for each edit, in the order given.
	starts     []func() error
	invariants []func()

	process *process   // Nil until Begin.
	pass    *pass      // The innermost reconcile under way.
	pending []Move     // The moves that wait for a call. Their At counts from the start of the run.
	turn    int        // The slot that Finish comes to next.
	mu      sync.Mutex // Orders the calls that users' code makes from several goroutines.
	onCall  func(*pass, call)
	// calledAfterFault means that users' code made a call between a fault and its restart.
	calledAfterFault bool

	audited  int // How much of the server's history the rules have seen.
	progress int // Grows whenever some object gets further.
	uses     []use

	story   []line
	misuse  error
	failure *failure
}

// A slot is a name, which a series of objects may have.
type slot struct {
	kind     *kind
	key      types.NamespacedName
	index    int
	template sim.Object // Nil unless the object was given.
	edits    []func(sim.Object)

	live sim.Object // The server's own copy, or nil if there is none.
	// uid and the next three fields are about the latest object, even if it is gone.
	uid               types.UID
	hasOtherFinalizer bool
	provisioned       bool
	lostOwners        []types.UID // The owners whose references were removed.

	queued, running bool
	calls           int // How many calls its reconciles have made.
	last            outcome
}

func (s *slot) String() string { return describe(s.kind.Kind(), s.key) }

func describe(kind string, key types.NamespacedName) string {
	return kind + " " + cache.NamespacedNameAsObjectName(key).String()
}

// isActive reports whether the object exists and is not being deleted.
func (s *slot) isActive() bool { return s.live != nil && s.live.GetDeletionTimestamp() == nil }

// A process is the controller from one start to the next.
type process struct {
	ctx            context.Context // A crash cancels it.
	cancel         context.CancelFunc
	starting       bool
	lacksFinalizer bool
	mustRestart    bool              // It restarts when the reconcile under way has returned.
	awaited        []wiring.Relation // The relations whose children its finalizers wait for.
	holds          []hold
}

// NewWorld returns a world with no kinds.
func NewWorld() *World {
	w := &World{Server: sim.New(), Excused: map[types.UID]bool{}}
	w.Server.SetHook(func(request sim.Call, do func() error) error { return w.around(call{Call: request}, do) })
	return w
}

// OnStart adds a function that builds controllers, at each start of the process.
func (w *World) OnStart(start func() error) {
	if start == nil {
		w.Misused("OnStart was given a nil function")
		return
	}
	w.starts = append(w.starts, start)
}

// Misused records a mistake in the test itself. The first one ends the run,
// and every later request returns it.
func (w *World) Misused(format string, args ...any) {
	if w.misuse == nil {
		w.misuse = fmt.Errorf("finalizertest: "+format, args...)
	}
}

func (w *World) ok() bool { return w.misuse == nil && w.failure == nil }

// Begin starts the controller for the first time.
func (w *World) Begin() {
	w.given = len(w.slots)
	switch {
	case w.given == 0:
		w.Misused("there are no objects: give some to NewKind")
	case w.given > maxObjects:
		w.Misused("%d objects were given, and the limit is %d", w.given, maxObjects)
	}
	w.audit()
	w.start()
}

func (w *World) start() {
	w.process = &process{starting: true}
	ctx := context.Background()
	if !w.Narrates {
		ctx = klog.NewContext(ctx, klog.Logger{}) // The logs of hundreds of runs would bury the story.
	}
	w.process.ctx, w.process.cancel = context.WithCancel(ctx)
	for _, k := range w.kinds {
		k.controllers = controllers{}
	}
	for _, s := range w.slots {
		s.last = outcome{}
	}
	for _, start := range w.starts {
		if err := start(); err != nil {
			w.Misused("starting the controller: %w", err)
		}
	}
	w.process.starting = false
	if w.process.lacksFinalizer {
		w.Misused("Kind.Control was given a nil finalizer")
	}
	controlled := false
	for _, k := range w.kinds {
		w.watch(k)
		controlled = controlled || k.isControlled()
	}
	if !controlled {
		w.Misused("there is no finalizer to test: call Kind.Control inside World.OnStart")
	}
	w.audit()
}

func (w *World) restart() {
	w.Tell("the controller restarts")
	w.process.cancel()
	w.start()
}

func (w *World) kind(id schema.GroupKind) *kind {
	for _, k := range w.kinds {
		if k.id == id {
			return k
		}
	}
	return nil
}

func (w *World) slot(k *kind, key types.NamespacedName) *slot {
	if k.slots[key] == nil {
		k.slots[key] = &slot{kind: k, key: key, index: len(w.slots)}
		w.slots = append(w.slots, k.slots[key])
	}
	return k.slots[key]
}

// enqueue serves every handler. It cannot tell which kind a key is meant for, so it
// enqueues the key for all kinds. A needless reconcile does no harm.
func (w *World) enqueue(key types.NamespacedName) {
	for _, k := range w.kinds {
		if s := k.slots[key]; s != nil {
			s.queued = true
		}
	}
}

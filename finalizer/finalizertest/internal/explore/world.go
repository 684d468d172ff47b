// Package explore runs finalizers against the in-memory server of package sim,
// one move at a time, and checks the rules that must hold whatever the moves are.
//
// [Search] is the explorer of package finalizertest. The library's own state
// machine plays its moves on a [World] directly.
package explore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/sim"
)

// MaxObjects keeps a search to seconds.
const MaxObjects = 50

// A World is a server, one controller process and the actors around them.
type World struct {
	Server *sim.Server
	// NoPolling leaves a parent that waits for children to its wake-ups alone.
	NoPolling bool

	kinds      []anyKind
	slots      []*slot // The given objects come first.
	given      int
	edits      []Move // One for each edit, in the order given.
	byID       map[slotID]*slot
	starts     []func() error
	invariants []func() *Failure

	process *process // Nil until Begin.
	pass    *pass    // The innermost reconcile under way.
	traps   []trap
	turn    int        // The slot that Finish comes to next.
	mu      sync.Mutex // Orders the calls that users' code makes from several goroutines.

	audited  int // How much of the server's history the rules have seen.
	progress int // Grows whenever some object gets further.
	excused  map[types.UID]bool
	stripped map[pair]bool // The ownerReferences that were removed.
	uses     []use

	story        *story // Nil unless narrating.
	record       bool
	points       []point // The calls made, if record is set.
	handledFault bool    // Users' code made a call after a fault that restarts the process.

	misuse  error
	failure *Failure
}

type pair struct{ child, owner types.UID }

type slotID struct {
	kind schema.GroupKind
	key  types.NamespacedName
}

// A slot is a name, which a series of objects may have.
type slot struct {
	slotID
	of       anyKind
	index    int
	template sim.Object // Nil unless the object was given.
	edits    []func() error
	live     sim.Object // The server's own copy; nil if there is none.
	uid      types.UID  // That of the latest object, even if it is gone.
	held     types.UID  // The object that carries the other owner's finalizer.
	orphaned types.UID  // The object that has lost an ownerReference.

	due, busy   bool
	calls       int // How many calls its reconciles have made.
	last        outcome
	provisioned types.UID
}

func (s *slot) String() string { return describe(s.kind.Kind, s.key) }

func describe(kind string, key types.NamespacedName) string {
	if key.Namespace == "" {
		return kind + " " + key.Name
	}
	return kind + " " + key.String()
}

// A process is the controller from one start to the next.
type process struct {
	ctx            context.Context
	cancel         context.CancelFunc
	starting       bool
	lacksFinalizer bool
	awaited        []wiring.Relation // The relations that its finalizers wait on.
	holds          []hold
	crashed        bool
	doomed         bool // It restarts when the reconcile under way has returned.
}

// NewWorld returns a world with no kinds.
func NewWorld() *World {
	w := &World{
		Server: sim.New(), byID: map[slotID]*slot{},
		excused: map[types.UID]bool{}, stripped: map[pair]bool{},
	}
	w.Server.SetHook(w.aroundRequest)
	return w
}

// OnStart adds a function that builds controllers, at each start of the process.
func (w *World) OnStart(start func() error) {
	if start == nil {
		w.Misused(errors.New("OnStart was given a nil function"))
		return
	}
	w.starts = append(w.starts, start)
}

// Misused records a mistake in the test itself. The first one ends the run,
// and is what every later request returns.
func (w *World) Misused(err error) {
	if w.misuse == nil {
		w.misuse = fmt.Errorf("finalizertest: %w", err)
	}
}

// Excuse frees an object from having to outlive its children.
func (w *World) Excuse(uid types.UID) { w.excused[uid] = true }

// Err returns the misuse or the [*Failure] that ended the run, if any did.
func (w *World) Err() error {
	if w.misuse != nil || w.failure == nil {
		return w.misuse
	}
	w.failure.Story = w.story.render()
	return w.failure
}

func (w *World) ok() bool { return w.misuse == nil && w.failure == nil }

// Begin starts the controller for the first time.
func (w *World) Begin() {
	w.given = len(w.slots)
	switch {
	case w.given == 0:
		w.Misused(errors.New("there are no objects: give some to NewKind"))
	case w.given > MaxObjects:
		w.Misused(fmt.Errorf("%d objects were given, and the limit is %d", w.given, MaxObjects))
	}
	w.audit()
	w.start()
}

func (w *World) start() {
	if w.process != nil {
		w.process.cancel()
	}
	ctx, cancel := context.WithCancel(context.Background())
	w.process = &process{ctx: ctx, cancel: cancel, starting: true}
	for _, kind := range w.kinds {
		kind.stop()
	}
	for _, s := range w.slots {
		s.last = outcome{}
	}
	for _, start := range w.starts {
		if err := start(); err != nil {
			w.Misused(fmt.Errorf("starting the controller: %w", err))
		}
	}
	if w.process.starting = false; w.process.lacksFinalizer {
		w.Misused(errors.New("Kind.Control was given a nil finalizer"))
	}
	controlled := false
	for _, kind := range w.kinds {
		kind.watch()
		controlled = controlled || kind.controlled()
	}
	if !controlled {
		w.Misused(errors.New("there is no finalizer to test: call Kind.Control inside World.OnStart"))
	}
	w.audit()
}

func (w *World) restart() {
	w.Tell("the controller restarts")
	w.start()
}

func (w *World) slot(kind anyKind, key types.NamespacedName) *slot {
	id := slotID{kind.groupKind(), key}
	s := w.byID[id]
	if s == nil {
		s = &slot{slotID: id, of: kind, index: len(w.slots)}
		w.slots, w.byID[id] = append(w.slots, s), s
	}
	return s
}

// wake serves every handler. It cannot tell which kind a key is meant for, and
// a needless reconcile does no harm.
func (w *World) wake(key types.NamespacedName) {
	for _, kind := range w.kinds {
		if s := w.byID[slotID{kind.groupKind(), key}]; s != nil {
			s.due = true
		}
	}
}

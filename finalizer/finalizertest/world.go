package finalizertest

import (
	"errors"

	"github.com/safereconcile/safereconcile/finalizer/finalizertest/internal/explore"
)

// A World is an in-memory API server and, under [Explore], the controller that
// runs against it.
//
// The zero World is an empty server for tests that drive a finalizer themselves.
// Once its kinds are added, it is safe for concurrent use.
type World struct {
	explored bool
	inner    *explore.World
}

func (w *World) open() *explore.World {
	if w.inner == nil {
		w.inner = explore.NewWorld()
	}
	return w.inner
}

// OnStart gives [Explore] the function that starts the controller, at first and
// after each crash. Build relations, finalizers and whatever else a process keeps
// in memory inside it, and hand each finalizer to [Kind.Control].
func (w *World) OnStart(start func() error) { w.open().OnStart(start) }

// Call runs do as a call that [Explore] can fail, before or after its effect. Wrap
// each method of a fake cloud in it; a failure's story shows the call under name.
//
// If Call fails, drop whatever do produced, such as a new ID: the reply was lost.
func (w *World) Call(name string, do func() error) error {
	if name == "" || do == nil {
		return errors.New("finalizertest: Call needs a name and a function")
	}
	return w.open().Call(name, do)
}

// CollectGarbage does all that the garbage collector has to do: it deletes
// dependents, strips their ownerReferences, and ends foreground and orphan
// deletions. Nothing is collected otherwise, except by [Explore].
func (w *World) CollectGarbage() { w.open().Server.CollectGarbage() }

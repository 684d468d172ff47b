package finalizer

import (
	"context"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// Proceed is answered from a cached copy. That is safe as long as nothing is
// taken away from an object that lives on, but a hold can be given up and an
// object can leave. So the Finalizer remembers what it last stored on such
// objects, and reads one from the API server if the copy shows anything else.

type writtenStates struct {
	mu    sync.Mutex
	byKey map[types.NamespacedName]writtenState
}

type writtenState struct {
	uid types.UID
	// footprint is empty, and so matches no object, after a write whose outcome is unknown.
	footprint string
	explained bool // The log says why the footprint has former references.
}

func (w *writtenStates) set(id ref, footprint string) {
	w.swap(id.key, writtenState{uid: id.uid, footprint: footprint})
}

func (w *writtenStates) firstExplanation(id ref, footprint string) bool {
	state := writtenState{uid: id.uid, footprint: footprint, explained: true}
	return w.swap(id.key, state) != state
}

func (w *writtenStates) swap(key types.NamespacedName, next writtenState) (old writtenState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byKey == nil {
		w.byKey = map[types.NamespacedName]writtenState{}
	}
	old, w.byKey[key] = w.byKey[key], next
	return old
}

func (w *writtenStates) get(id ref) (footprint string, found bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	state, found := w.byKey[id.key]
	return state.footprint, found && state.uid == id.uid
}

// forget is for an object that the cache shows terminating or gone, after which
// it never shows an older copy.
func (w *writtenStates) forget(id ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if id.pointsAt(ref{id.key, w.byKey[id.key].uid}) {
		delete(w.byKey, id.key)
	}
	if len(w.byKey) == 0 {
		w.byKey = nil // Maps never give back their buckets.
	}
}

// footprint is all that Proceed relies on and the Finalizer may take away.
func (p *pass[T]) footprint() string {
	footprint := strconv.FormatBool(p.names.carriedBy(p.obj))
	for _, h := range p.holds {
		footprint += "\n" + p.obj.GetAnnotations()[h.names.current]
	}
	return footprint
}

// catchUp replaces a copy that is older than the Finalizer's own last write.
func (p *pass[T]) catchUp(ctx context.Context) error {
	if written, found := p.written.get(p.id); !found || written == p.footprint() {
		return nil
	}
	live, err := reread(ctx, p.calls, p.id)
	if err != nil {
		return err
	}
	p.obj, p.isLive = live, true
	if isTerminating(live) || !p.inScope(live) {
		p.written.set(p.id, "")
		return errFinished // Its event is still to come.
	}
	p.written.set(p.id, p.footprint())
	return nil
}

// applyRemembered makes a change to the footprint, and calls done if that took a request.
func (p *pass[T]) applyRemembered(ctx context.Context, c change[T], done func()) error {
	plan, sent := c.plan, false
	c.plan = func(obj T) ([]operation, error) {
		ops, err := plan(obj)
		if len(ops) > 0 {
			sent = true
			p.written.set(p.id, "")
		}
		return ops, err
	}
	newest, wrote, err := write(ctx, p.calls, p.obj, c)
	p.obj = newest
	if sent && err == nil {
		p.isLive = true
		p.written.set(p.id, p.footprint())
	}
	if wrote {
		done()
	}
	return err
}

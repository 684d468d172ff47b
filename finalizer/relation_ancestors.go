package finalizer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// This file finds the children that would keep a parent waiting forever: those that
// are its own ancestors, and those that the parent or one of its ancestors holds.

// A parentHalf is a Relation whose WaitForChildren runs in this process, whatever its kinds.
type parentHalf interface {
	// lookUpChild returns the child that has the name, or the zero child.
	lookUpChild(ctx context.Context, key types.NamespacedName) child
	// above returns the relations in which this one's parents are children.
	above() []parentHalf
	// withoutHeldBy removes the children that cannot be removed before the parent is.
	withoutHeldBy(ctx context.Context, parent ref, children []child) []child
}

// checkAncestors returns the children that the parent has to wait for. If the parent
// is its own ancestor, cycle describes that.
//
// A terminating child that a terminating ancestor holds is left out. The child waits for
// that ancestor, which waits for this parent, so one of them has to be first. The hold
// says that the ancestor's steps still need the child.
func checkAncestors(ctx context.Context, relation parentHalf, parent ref, children []child) (remaining []child, cycle string) {
	type edge struct {
		relation parentHalf
		child    ref
	}
	seen := map[edge]bool{}
	var climb func(through parentHalf, ancestor ref, path []string)
	climb = func(through parentHalf, ancestor ref, path []string) {
		if path = append(path, ancestor.String()); len(path) > 1 && through == relation && ancestor.pointsAt(parent) {
			cycle = fmt.Sprintf("each of these is a child of the next, so none can be deleted first: %s; "+
				"skip the cleanup of one, or remove its finalizer", strings.Join(path, " -> "))
			return
		}
		children = through.withoutHeldBy(ctx, ancestor, children)
		for _, next := range through.above() {
			if seen[edge{next, ancestor}] || len(children) == 0 {
				continue
			}
			seen[edge{next, ancestor}] = true
			if c := next.lookUpChild(ctx, ancestor.key); ancestor.pointsAt(c.ref) {
				for _, older := range c.parents {
					climb(next, older, path)
				}
			}
		}
	}
	climb(relation, parent, nil)
	return children, cycle
}

func (r *Relation[P, C]) lookUpChild(ctx context.Context, key types.NamespacedName) child {
	if !r.watchesChildren.Load() {
		// A failed read only ends the walk, so the parent goes on waiting.
		if live, found, _ := r.children.Read(ctx, key); found {
			return r.childOf(live)
		}
	}
	return r.seenChildren.Get(key)
}

func (r *Relation[P, C]) above() (relations []parentHalf) {
	if r.sameKind {
		relations = append(relations, r)
	}
	for _, relation := range r.parentFinalizer.Load().wiring.Parents {
		if half, ok := ptr.Deref(relation.ParentHalf.Load(), nil).(parentHalf); ok {
			relations = append(relations, half)
		}
	}
	return relations
}

func (r *Relation[P, C]) withoutHeldBy(ctx context.Context, parent ref, children []child) []child {
	for _, h := range r.parentFinalizer.Load().holds {
		// The informer can spare the read, but only the live parent can end the wait.
		u, isKnown := h.seenUsers.Get(parent.key), h.isWatched()
		isHeld := func(c child) bool {
			return c.terminating && slices.Contains(c.finalizers, h.name) && (!isKnown || u.terminating && u.keeps(c.key, c.uid))
		}
		if !slices.ContainsFunc(children, isHeld) {
			continue
		}
		if live, state, _ := r.readParent(ctx, parent.key); state.is(parent) && !state.keepsChildren {
			u, isKnown = h.usageOf(ctx, live), true
			children = slices.DeleteFunc(children, isHeld)
		}
	}
	return children
}

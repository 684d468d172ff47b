package finalizer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
)

// This file finds the children that would keep a parent waiting forever: those that
// are its own ancestors, and those that the parent or one of its ancestors holds.

// A parentHalf is a Relation whose WaitForChildren runs in this process, whatever its kinds.
type parentHalf interface {
	// parentsOf returns the parents that must wait for the object. Unless live is true,
	// the informer may answer.
	parentsOf(ctx context.Context, object ref, live bool) []ref
	// above returns the relations in which this one's parents are children.
	above() []parentHalf
	// withoutHeldBy returns the children that can be removed before the parent is.
	withoutHeldBy(ctx context.Context, parent ref, children []child) []child
}

// waitingFinalizer is the parentHalf of one Finalizer. Several may share a Relation.
type waitingFinalizer[P, C Object] struct {
	*Relation[P, C]
	finalizer *Finalizer[P]
}

// An ancestor is an object, and the relation in which it is a parent.
type ancestor struct {
	ref
	relation parentHalf
}

// A lineage is a parent, and then a parent of each entry before it.
type lineage []ancestor

// isLive reports whether the API server confirms that each entry is a child of the next.
func (l lineage) isLive(ctx context.Context) bool {
	for i, parent := range l[1:] {
		if !slices.Contains(parent.relation.parentsOf(ctx, l[i].ref, true), parent.ref) {
			return false
		}
	}
	return true
}

func (l lineage) String() string {
	var names []string
	for _, a := range l {
		names = append(names, a.String())
	}
	return strings.Join(names, " -> ")
}

// checkAncestors returns the children that the parent has to wait for. If the parent
// is its own ancestor, cycle describes that.
//
// A terminating child that a terminating ancestor holds is left out. The child waits for
// that ancestor, which waits for this parent, so one of them has to be first. The hold
// says that the ancestor's steps still need the child.
func checkAncestors(ctx context.Context, parent ancestor, children []child) (remaining []child, cycle string) {
	seen := map[ancestor]bool{} // Each object, with each relation in which its parents were looked up.
	var climb func(line lineage)
	climb = func(line lineage) {
		oldest := line[len(line)-1]
		if len(line) > 1 && oldest.relation == parent.relation && oldest.pointsAt(parent.ref) {
			cycle = fmt.Sprintf("each of these is a child of the next, so none can be deleted first: %s; "+
				"skip the cleanup of one, or remove its finalizer", line)
			return
		}
		// An informer may still show an ownerReference that orphaning has removed.
		if fewer := oldest.relation.withoutHeldBy(ctx, oldest.ref, children); len(fewer) < len(children) && line.isLive(ctx) {
			children = fewer
		}
		for _, next := range oldest.relation.above() {
			if seen[ancestor{oldest.ref, next}] || len(children) == 0 {
				continue
			}
			seen[ancestor{oldest.ref, next}] = true
			for _, older := range next.parentsOf(ctx, oldest.ref, false) {
				climb(append(line, ancestor{older, next}))
			}
		}
	}
	climb(lineage{parent})
	return children, cycle
}

func (w waitingFinalizer[P, C]) parentsOf(ctx context.Context, object ref, live bool) []ref {
	var c child
	if !live && w.watchesChildren.Load() {
		c = w.seenChildren.Get(object.key)
	} else if obj, found, _ := w.children.Read(ctx, object.key); found { // After a failed read, the parent goes on waiting.
		c = w.childOf(obj)
	}
	if !object.pointsAt(c.ref) {
		return nil
	}
	return c.parents
}

func (w waitingFinalizer[P, C]) above() (relations []parentHalf) {
	if w.sameKind {
		relations = append(relations, w)
	}
	for _, relation := range w.finalizer.wiring.Parents {
		if half, ok := ptr.Deref(relation.ParentHalf.Load(), nil).(parentHalf); ok {
			relations = append(relations, half)
		}
	}
	return relations
}

func (w waitingFinalizer[P, C]) withoutHeldBy(ctx context.Context, parent ref, children []child) []child {
	for _, h := range w.finalizer.holds {
		// The informer can spare the read, but only the live parent can end the wait.
		u, isKnown := h.seenUsers.Get(parent.key), h.isWatched()
		isHeld := func(c child) bool {
			return c.terminating && slices.Contains(c.finalizers, h.name) && (!isKnown || u.terminating && u.keeps(c.key, c.uid))
		}
		if !slices.ContainsFunc(children, isHeld) {
			continue
		}
		if live, state, _ := w.readParent(ctx, parent.key); state.is(parent) && !state.keepsChildren {
			u, isKnown = h.usageOf(ctx, live), true
			children = slices.DeleteFunc(slices.Clone(children), isHeld)
		}
	}
	return children
}

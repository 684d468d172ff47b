package finalizer

import (
	"context"
	"slices"
)

// ancestry is a relation as a walk from child to parent sees it, whatever its kinds.
type ancestry interface {
	// waitersOf returns the exact identity of the child that target points
	// at, and the parents that wait for it.
	waitersOf(ctx context.Context, target ref) (ref, []ref)
	// next returns the relations in which this one's parents are children.
	next() []ancestry
}

func (r *Relation[P, C]) setAbove(above []ancestry) {
	if r.sameKind && !slices.Contains(above, ancestry(r)) {
		above = append(slices.Clone(above), r)
	}
	r.above.Store(&above)
}

func (r *Relation[P, C]) next() []ancestry {
	if above := r.above.Load(); above != nil {
		return *above
	}
	return nil
}

func (r *Relation[P, C]) waitersOf(ctx context.Context, target ref) (ref, []ref) {
	var child member
	if r.watched.Load() {
		child, _ = r.cached.get(target.key)
	} else if live, found, _ := readByName(ctx, r.children, target.key); found {
		// The walk only improves a message, so a failed read just ends it.
		child, _ = r.memberOf(ctx, live)
	}
	if !target.pointsAt(child.ref) {
		return ref{}, nil
	}
	return child.ref, child.waiters()
}

// findCycle returns the path from start up through its ancestors and back to
// start, if one of them is a child that start waits for in the relation blocked.
func findCycle(ctx context.Context, blocked ancestry, start ref) []ref {
	type visit struct {
		relation ancestry
		child    ref
	}
	seen := map[visit]bool{}
	var climb func(from ancestry, target ref, path []ref) []ref
	climb = func(from ancestry, target ref, path []ref) []ref {
		for _, relation := range from.next() {
			if seen[visit{relation, target}] || !leadsTo(relation, blocked, map[ancestry]bool{}) {
				continue
			}
			seen[visit{relation, target}] = true
			child, parents := relation.waitersOf(ctx, target)
			for _, parent := range parents {
				if relation == blocked && parent.pointsAt(start) {
					return append(path, child, start)
				}
				if cycle := climb(relation, parent, append(path, child)); cycle != nil {
					return cycle
				}
			}
		}
		return nil
	}
	return climb(blocked, start, nil)
}

// leadsTo spares the reads for kinds that cannot form a cycle at all.
func leadsTo(from, to ancestry, seen map[ancestry]bool) bool {
	if from == to {
		return true
	}
	seen[from] = true
	return slices.ContainsFunc(from.next(), func(next ancestry) bool { return !seen[next] && leadsTo(next, to, seen) })
}

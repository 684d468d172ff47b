package finalizer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// ancestry is a relation as a walk from child to parent sees it, whatever its kinds.
type ancestry interface {
	// lookUp returns the child that has the name, or the zero child.
	lookUp(ctx context.Context, key types.NamespacedName) child
	// next returns the relations in which this one's parents are children.
	next() []ancestry
}

func (r *Relation[P, C]) setAbove(above []ancestry) {
	if r.sameKind {
		above = append(slices.Clip(above), r)
	}
	r.above.Store(&above)
}

func (r *Relation[P, C]) next() []ancestry { return ptr.Deref(r.above.Load(), nil) }

func (r *Relation[P, C]) lookUp(ctx context.Context, key types.NamespacedName) child {
	if !r.watchesChildren.Load() {
		// The walk only improves a message, so a failed read just ends it.
		if live, found, _ := readByName(ctx, r.children, key); found {
			return r.childOf(live)
		}
	}
	return r.seenChildren.Get(key)
}

// findCycle returns the names from start up through its ancestors and back to
// start, if one of them is a child that start waits for in the relation blocked.
func findCycle(ctx context.Context, blocked ancestry, start ref) []string {
	type visit struct {
		relation ancestry
		child    ref
	}
	seen := map[visit]bool{}
	var climb func(from ancestry, target ref, path []string) []string
	climb = func(from ancestry, target ref, path []string) []string {
		path = append(path, target.String())
		for _, relation := range from.next() {
			if seen[visit{relation, target}] || !leadsTo(relation, blocked, map[ancestry]bool{}) {
				continue
			}
			seen[visit{relation, target}] = true
			c := relation.lookUp(ctx, target.key)
			if !target.pointsAt(c.ref) {
				continue
			}
			if relation == blocked && anyPointsAt(c.parents(), start) {
				return append(path, start.String())
			}
			for _, parent := range c.parents() {
				if cycle := climb(relation, parent, path); cycle != nil {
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
	seen[from] = true
	return from == to || slices.ContainsFunc(from.next(), func(next ancestry) bool { return !seen[next] && leadsTo(next, to, seen) })
}

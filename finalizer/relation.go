package finalizer

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/index"
	"github.com/safereconcile/safereconcile/finalizer/internal/sharedlist"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Relation ties children of type C to parents of type P, which may be the same
// type. Give [Relation.WaitForChildren] to the parents' Finalizer, and
// [Relation.Release] or [Relation.Admit] to the children's. It is safe for
// concurrent use.
//
// The parents' controller needs list and watch on the children. Unless the [Policy] is
// Block, it needs get and delete too. It needs patch if a child can have a second owner.
// The children's controller needs get, list and watch on the parents.
type Relation[P, C Object] struct {
	link      Link[C]
	parents   backend.Calls[P]
	children  backend.Calls[C]
	childKind string // For messages.
	sameKind  bool
	misuse    error

	// parentHalf is set if the parents' Finalizer runs in this process. It belongs to
	// this Relation, unless each side has made its own with Relate.
	parentHalf atomic.Pointer[any]

	// These are for the parents' controller: see relation_parent.go.
	childPaused     atomic.Pointer[func(objects.Object) bool]
	watchesChildren atomic.Bool
	seenChildren    index.Index[types.NamespacedName, child] // What Handler has seen, by parent.
	lists           sharedlist.Lister[child]
	// childless has the ref of each terminating parent for which a list found no
	// children. That stays true, since a terminating parent admits none.
	childless *utilcache.Expiring
	queues    *utilcache.Expiring // It has a *deleteQueue for the ref of each parent that waits.

	// These are for the children's controller: see relation_child.go.
	watchesParents atomic.Bool
	seenParents    index.Index[struct{}, parentState]                 // What ParentHandler has seen.
	reconciled     index.Index[types.NamespacedName, reconciledChild] // By parent.
}

// Relate returns the relation between two stores. For a tree of one kind, pass
// the same store twice. [New] reports a bad argument.
func Relate[P, C Object](parents *Store[P], children *Store[C], link Link[C]) *Relation[P, C] {
	parentCalls, parentErr := parents.open("Relate's parent store")
	childCalls, childErr := children.open("Relate's child store")
	r := &Relation[P, C]{
		link:      link,
		parents:   parentCalls,
		children:  childCalls,
		childKind: kindOf(childCalls).Kind,
		sameKind:  any(parents) == any(children),
		misuse:    cmp.Or(parentErr, childErr, link.check()),
		childless: utilcache.NewExpiring(),
		queues:    utilcache.NewExpiring(),
	}
	r.lists.List, r.lists.Now = r.listShared, childCalls.Now
	return r
}

func (r *Relation[P, C]) check() error {
	if r == nil || r.queues == nil {
		return errors.New("this Relation was not made by Relate")
	}
	return r.misuse
}

// stepName adds a number to a name that is taken, since relations with children of
// different kinds may use the same annotation.
func (r *Relation[P, C]) stepName(verb string, taken func(string) bool) string {
	first := verb
	if r.link.Annotation != "" {
		first += ":" + path.Base(r.link.Annotation)
	}
	name := first
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s-%d", first, n)
	}
	return name
}

func (r *Relation[P, C]) describe() wiring.Relation {
	return wiring.Relation{
		Parent: r.parents.Origin, Child: r.children.Origin,
		Annotation: r.link.Annotation, ParentFinalizer: r.link.ParentFinalizer,
		ChildPaused: &r.childPaused, ParentHalf: &r.parentHalf,
		HasParent: func(child objects.Object) bool { return len(r.link.named(child)) > 0 },
	}
}

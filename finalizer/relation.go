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
type Relation[P, C Object] struct {
	link      Link[C]
	parents   backend.Calls[P]
	children  backend.Calls[C]
	childKind string // For messages.
	sameKind  bool
	misuse    error

	// For the parents' controller, in relation_parent.go.
	watchesChildren atomic.Bool
	seenChildren    index.Index[types.NamespacedName, child] // By parent.
	lists           sharedlist.Lister[child]
	// childless has the ref of each terminating parent for which a list found no
	// children. That stays true, since a terminating parent admits none.
	childless   *utilcache.Expiring
	queues      *utilcache.Expiring        // A *deleteQueue for the ref of each parent that waits.
	above       atomic.Pointer[[]ancestry] // The relations in which P is the child.
	childPaused atomic.Pointer[func(objects.Object) bool]

	// For the children's controller, in relation_child.go.
	watchesParents  atomic.Bool
	seenParents     index.Index[struct{}, parentState]
	waitingChildren index.Index[types.NamespacedName, waitingChild] // By parent.
}

// Relate returns the relation between two stores. For a tree of one kind, pass
// the same store twice. A bad argument is reported by [New].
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

// stepName numbers a repeat, since children of several kinds may share one key.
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
		Annotation: r.link.Annotation, ParentFinalizer: r.link.ParentFinalizer, ChildPaused: &r.childPaused,
		HasParent: func(child objects.Object) bool { return len(r.link.named(child)) > 0 },
	}
}

package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
)

// A Policy says what a terminating parent does about its children. There is no
// default, since each choice can surprise.
type Policy int

const (
	// Block deletes nothing. The parent stays until someone else has deleted
	// its children; the garbage collector will not, in a background deletion.
	Block Policy = iota + 1
	// DeleteOwned deletes the children that have an ownerReference to the
	// parent, and waits for the rest. It honours orphaning. A child with other
	// owners is deleted too, unless Link.Reparent is set or the parent is deleted
	// in the foreground.
	DeleteOwned
	// DeleteAll deletes every child that names the parent. It cannot honour
	// orphaning for children tied by a field: once the garbage collector has
	// stripped their ownerReferences, nothing shows that the user asked for it.
	// With Link.Owner it is the same as DeleteOwned.
	DeleteAll
)

// A Relation ties children of type C to parents of type P, which may be the same
// type. Give [Relation.WaitForChildren] to the parents' Finalizer, and
// [Relation.Release] or [Relation.Admit] to the children's. It is safe for
// concurrent use.
type Relation[P, C Object] struct {
	link     Link[C]
	parents  backend.Calls[P]
	children backend.Calls[C]
	sameKind bool
	misuse   error

	clock clock.PassiveClock

	// The parents' side.
	cached   index // What Handler has seen.
	watched  atomic.Bool
	census   census[member]
	listings *utilcache.Expiring        // A *listing for each parent that waits by a list.
	above    atomic.Pointer[[]ancestry] // The relations in which P is the child.

	// The children's side.
	lobby      lobby
	reconciled *lru.Cache // Parents' UIDs by key, for want of ParentHandler.
}

// Relate returns the relation between two stores. For a tree of one kind, pass
// the same store twice. A bad argument is reported by [New].
func Relate[P, C Object](parents *Store[P], children *Store[C], link Link[C]) *Relation[P, C] {
	parentCalls, parentErr := parents.open("Relate's parent store")
	childCalls, childErr := children.open("Relate's child store")
	r := &Relation[P, C]{
		link:       link,
		parents:    parentCalls,
		children:   childCalls,
		sameKind:   any(parents) == any(children),
		misuse:     cmp.Or(parentErr, childErr, link.check()),
		clock:      clock.RealClock{},
		listings:   utilcache.NewExpiring(),
		reconciled: lru.New(maxReconciled),
	}
	r.census = census[member]{clock: clock.RealClock{}, now: childCalls.Now, list: r.listAll}
	return r
}

func (r *Relation[P, C]) check() error {
	if r == nil || r.census.list == nil {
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

// Parent reads child's parent from the API server. It is the very object that
// accepted the child, never a later one with the same name. found is false if that
// object is gone or the child has no parent in this relation.
func (r *Relation[P, C]) Parent(ctx context.Context, child C) (parent P, found bool, err error) {
	if err := cmp.Or(r.check(), checkArguments(ctx, child)); err != nil {
		return parent, false, misuse(err)
	}
	err = contain(ctx, refTo(child), func(ctx context.Context) (err error) {
		parent, found, err = r.findParent(ctx, child)
		return err
	})
	if err != nil {
		err = &failure{finalizer: cmp.Or(r.link.Annotation, "a relation"), kind: child.GetObjectKind().GroupVersionKind().Kind, object: refTo(child), cause: err}
	}
	return parent, found, err
}

func (r *Relation[P, C]) findParent(ctx context.Context, child C) (P, bool, error) {
	var none P
	target, ok := r.link.parentOf(child)
	if !ok {
		return none, false, nil
	}
	if r.link.Reparent && isTerminating(child) && slices.Contains(r.link.named(child), ref{key: target.key}) {
		target.uid = "" // It is too late to be admitted under a new parent, which waits for it all the same.
	}
	calls := r.parents
	if r.sameKind {
		calls = calls.WithKind(child.GetObjectKind().GroupVersionKind())
	}
	parent, found, err := readParent(ctx, calls, target.key)
	if !found || !target.pointsAt(refTo(parent)) || target.uid == "" && createdAfterDeletion(parent, child) {
		return none, false, err
	}
	return parent, true, nil
}

// readParent reads whichever object has the name that a child gives.
func readParent[P Object](ctx context.Context, calls backend.Calls[P], key types.NamespacedName) (P, bool, error) {
	var none P
	// Clients refuse to ask for such a name, which would hold the child for good.
	if len(rest.IsValidPathSegmentName(key.Name))+len(rest.IsValidPathSegmentName(key.Namespace)) > 0 {
		return none, false, nil
	}
	parent, found, err := readByName(ctx, calls, key)
	if found && parent.GetNamespace() != key.Namespace {
		return none, false, errParentNamespace
	}
	return parent, found, err
}

var errParentNamespace = errors.New("the parent is cluster-scoped and the child is not: set Link.ParentNamespace to return \"\"")

// createdAfterDeletion is the one test left for a child that never recorded
// a UID: what was created after the child's deletion cannot be its parent.
func createdAfterDeletion(parent, child Object) bool {
	if !isTerminating(child) {
		return false
	}
	// The timestamp is when the grace period ends, not when it began.
	grace := time.Duration(ptr.Deref(child.GetDeletionGracePeriodSeconds(), 0)) * time.Second
	return child.GetDeletionTimestamp().Add(-grace).Before(parent.GetCreationTimestamp().Time)
}

package finalizer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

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
	// parent, even if they have other owners too, and waits for the rest.
	// It honours orphaning.
	DeleteOwned
	// DeleteAll deletes every child. It cannot honour orphaning for children
	// tied by a field: once the garbage collector has stripped their
	// ownerReferences, nothing shows that the user asked for it. With
	// Link.Owner it is the same as DeleteOwned.
	DeleteAll
)

// A Relation ties children of type C to parents of type P, which may be the same
// type. Give [Relation.WaitForChildren] to the parents' Finalizer, and
// [Relation.Release] or [Relation.Admit] to the children's. It is safe for
// concurrent use.
type Relation[P, C Object] struct {
	link       Link[C]
	parents    backend.Calls[P]
	children   backend.Calls[C]
	childStore *Store[C]
	sameKind   bool
	misuse     error

	cached  index
	watched atomic.Bool
	census  census
	above   atomic.Pointer[[]ancestry] // The relations in which P is the child.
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
		childStore: children,
		sameKind:   any(parents) == any(children),
		misuse:     cmp.Or(parentErr, childErr, link.check()),
	}
	r.census = census{clock: clock.RealClock{}, list: r.listChildren}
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
	first := verb + ":" + path.Base(r.link.Annotation)
	name := first
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s-%d", first, n)
	}
	return name
}

// Parent reads the live parent of child: the very object that it was admitted
// under, never a namesake. found is false if that object is gone or the child
// has no parent in this relation.
func (r *Relation[P, C]) Parent(ctx context.Context, child C) (parent P, found bool, err error) {
	if err := cmp.Or(r.check(), checkArguments(ctx, child)); err != nil {
		return parent, false, misuse(err)
	}
	err = contain(ctx, refTo(child), func(ctx context.Context) (err error) {
		if target, ok := r.link.parentOf(child); ok {
			parent, found, err = r.readParent(ctx, child, target)
		}
		return err
	})
	if err != nil {
		err = &failure{finalizer: r.link.Annotation, object: refTo(child), cause: err}
	}
	return parent, found, err
}

func (r *Relation[P, C]) readParent(ctx context.Context, child C, target ref) (P, bool, error) {
	var none P
	// Clients refuse to ask for such a name, which would hold the child for good.
	if len(rest.IsValidPathSegmentName(target.key.Name))+len(rest.IsValidPathSegmentName(target.key.Namespace)) > 0 {
		return none, false, nil
	}
	calls := r.parents
	if r.sameKind {
		calls = calls.WithKind(child.GetObjectKind().GroupVersionKind())
	}
	parent, found, err := readByName(ctx, calls, target.key)
	switch {
	case !found:
		return none, false, err
	case parent.GetNamespace() != target.key.Namespace:
		return none, false, errParentNamespace
	case !target.pointsAt(refTo(parent)):
		return none, false, nil
	case target.uid == "" && createdAfterDeletion(parent, child):
		return none, false, nil
	}
	return parent, true, nil
}

var errParentNamespace = errors.New("the parent is cluster-scoped and the child is not: set Link.ParentNamespace to return \"\"")

// createdAfterDeletion is the one test left for a child that never recorded
// a UID: what was created after the child's deletion cannot be its parent.
func createdAfterDeletion(parent, child Object) bool {
	created := parent.GetCreationTimestamp()
	return child.GetDeletionTimestamp().Before(&created)
}

package ctrlruntime

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
)

// A controller is the part of a reconciler that the others of its manager can see.
type controller struct {
	kind              *kind
	names             []string // The finalizer's name, and then its former names.
	hasScope          bool
	parents, children []wiring.Relation
	holds             []hold
}

// registry has each controller from Complete until it stops. It is global because
// two SetupWithManager functions share nothing but their manager.
var (
	registry   []*controller
	registryMu sync.Mutex
)

func (c *controller) register() {
	registryMu.Lock()
	defer registryMu.Unlock()
	registry = append(registry, c)
	for _, other := range registry {
		joinHalves(c, other)
		joinHalves(other, c)
	}
}

// joinHalves connects the two halves of a relation, which the parent's and the child's
// controller may each have declared with its own call of finalizer.Relate.
func joinHalves(parent, child *controller) {
	for _, relation := range child.parents {
		if at := indexOf(parent.children, relation); at >= 0 {
			relation.ParentHalf.Store(parent.children[at].ParentHalf.Load())
			if paused := relation.ChildPaused.Load(); paused != nil {
				parent.children[at].ChildPaused.Store(paused)
			}
		}
	}
}

func (c *controller) unregister() {
	registryMu.Lock()
	defer registryMu.Unlock()
	registry = slices.DeleteFunc(registry, func(other *controller) bool { return other == c })
}

// registered returns the controllers of a kind, and the holds on it. If there are
// none, they may run in another process.
func registered(origin backend.Origin) (controllers []*controller, holds []hold) {
	registryMu.Lock()
	defer registryMu.Unlock()
	for _, c := range registry {
		if c.kind.is(origin) {
			controllers = append(controllers, c)
		}
		holds = append(holds, c.holds...)
	}
	return controllers, slices.DeleteFunc(holds, func(h hold) bool { return !h.kind.is(origin) })
}

// checkOthers compares c with the other controllers of its manager.
func (c *controller) checkOthers() error {
	for _, relation := range c.children {
		children, _ := registered(relation.Child)
		admits := func(child *controller) bool { return indexOf(child.parents, relation) >= 0 }
		if relation.Annotation != "" && len(children) > 0 && !slices.ContainsFunc(children, admits) {
			return c.errorf("it waits for children of kind %s, whose finalizer %s does not admit them: give that one the Admit or Release of the relation %q",
				relation.Child.Kind(), children[0].names[0], relation.Annotation)
		}
		blank := relation.Child.(*kind).blank
		inOtherForm := func(child *controller) bool {
			return admits(child) && reflect.TypeOf(child.kind.blank) != reflect.TypeOf(blank)
		}
		if relation.ChildPaused.Load() != nil && slices.ContainsFunc(children, inOtherForm) {
			return c.errorf("its children's WithPause cannot be called with a %T: give both sides of the relation %q the same type of children", blank, relation.Annotation)
		}
	}
	for _, relation := range c.parents {
		parents, _ := registered(relation.Parent)
		at := slices.IndexFunc(parents, func(parent *controller) bool { return parent.names[0] == relation.ParentFinalizer })
		switch {
		case at < 0 && len(parents) > 0:
			return c.errorf("Link.ParentFinalizer of the relation %q is %s, but the finalizer on %s is %s: make them the same",
				relation.Annotation, relation.ParentFinalizer, relation.Parent.Kind(), parents[0].names[0])
		case at >= 0 && indexOf(parents[at].children, relation) < 0:
			return c.errorf("it is admitted by parents of kind %s, whose finalizer %s does not wait for it: give that one the WaitForChildren of the relation %q",
				relation.Parent.Kind(), relation.ParentFinalizer, relation.Annotation)
		}
	}
	return c.checkNames()
}

// checkNames refuses a finalizer name that has two owners. Each would remove it
// while the other still needs it. Shards of one controller may share their current name.
func (c *controller) checkNames() error {
	sameKind, _ := registered(c.kind)
	for _, other := range sameKind {
		switch sameName := other.names[0] == c.names[0]; {
		case !sameName && slices.Contains(other.names, c.names[0]):
			return c.errorf("the finalizer %s has it as a former name, and would remove it: give them different names", other.names[0])
		case sameName && c.hasScope && other != c:
			return c.errorf("it has WithScope, and would clean up the objects of a second finalizer of that name: give them different names")
		}
	}
	for _, ours := range c.holds {
		controllers, holds := registered(ours.kind)
		for _, other := range holds {
			if other.Name == ours.Name && other.ID != ours.ID {
				return c.errorf("a second hold on %s, for %s, is also named %s, and each would release what the other needs: give them different names",
					ours.kind.Kind(), other.users.Kind(), ours.Name)
			}
		}
		for _, used := range controllers {
			if slices.Contains(used.names, ours.Name) {
				return c.errorf("the hold %s is named like the finalizer of %s, now or formerly, and each would remove the other's: give the hold a name of its own",
					ours.Name, ours.kind.Kind())
			}
		}
	}
	return nil
}

func (c *controller) errorf(format string, args ...any) error {
	return fmt.Errorf("finalizer: %s on %s: %s", c.names[0], c.kind.Kind(), fmt.Sprintf(format, args...))
}

func indexOf(relations []wiring.Relation, want wiring.Relation) int {
	return slices.IndexFunc(relations, func(r wiring.Relation) bool {
		return r.Annotation == want.Annotation && r.Parent.(*kind).is(want.Parent) && r.Child.(*kind).is(want.Child)
	})
}

// is reports whether both are one kind in one cluster. The cache stands for the
// cluster, since a manager and a wrapper around it share it.
func (k *kind) is(origin backend.Origin) bool {
	ours, theirs := reflect.ValueOf(k.cluster.GetCache()), reflect.ValueOf(origin.(*kind).cluster.GetCache())
	return k.GroupKind() == origin.GroupKind() && ours.Comparable() && ours.Equal(theirs)
}

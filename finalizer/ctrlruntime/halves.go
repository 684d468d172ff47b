package ctrlruntime

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/safereconcile/safereconcile/finalizer/internal/backend"
	"github.com/safereconcile/safereconcile/finalizer/internal/seam"
)

// A half is one controller's part in its relations.
type half struct {
	kind              *kind
	finalizer         string
	parents, children []seam.Relation
	sides             []side
}

// halves holds each controller from Complete until it stops. It belongs to the
// process because two SetupWithManager functions share nothing but their manager.
var halves registry

type registry struct {
	mu  sync.Mutex
	all []*half
}

func (r *registry) add(h *half) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, h)
}

func (r *registry) remove(h *half) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = slices.DeleteFunc(r.all, func(other *half) bool { return other == h })
}

func (r *registry) of(origin backend.Origin) []*half {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.all), func(h *half) bool { return !h.kind.is(origin) })
}

// check compares h with the controllers of the other kind in each of its
// relations. If there are none, they run elsewhere.
func (r *registry) check(h *half) error {
	for _, relation := range h.children {
		children := r.of(relation.Child)
		admits := func(child *half) bool { return includes(child.parents, relation) }
		if relation.Annotation != "" && len(children) > 0 && !slices.ContainsFunc(children, admits) {
			return h.errorf("it waits for children of kind %s, whose finalizer %s does not admit them: give that one the Admit or Release of the relation %q",
				relation.Child.Kind(), children[0].finalizer, relation.Annotation)
		}
	}
	for _, relation := range h.parents {
		parents := r.of(relation.Parent)
		at := slices.IndexFunc(parents, func(parent *half) bool { return parent.finalizer == relation.ParentFinalizer })
		switch {
		case at < 0 && len(parents) > 0:
			return h.errorf("Link.ParentFinalizer of the relation %q is %s, but the finalizer on %s is %s: make them the same",
				relation.Annotation, relation.ParentFinalizer, relation.Parent.Kind(), parents[0].finalizer)
		case at >= 0 && !includes(parents[at].children, relation):
			return h.errorf("it is admitted by parents of kind %s, whose finalizer %s does not wait for it: give that one the WaitForChildren of the relation %q",
				relation.Parent.Kind(), relation.ParentFinalizer, relation.Annotation)
		}
	}
	return r.checkHolds(h)
}

func (r *registry) checkHolds(h *half) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ours := range h.sides {
		clashes := func(s side) bool { return s.Name == ours.Name && s.Hold != ours.Hold && s.kind.is(ours.kind) }
		if at := slices.IndexFunc(r.all, func(other *half) bool { return slices.ContainsFunc(other.sides, clashes) }); at >= 0 {
			return h.errorf("a second hold on %s, for %s, is also named %s, and each would let go of what the other needs: give them different names",
				ours.kind.Kind(), r.all[at].kind.Kind(), ours.Name)
		}
	}
	return nil
}

func (h *half) errorf(format string, args ...any) error {
	return fmt.Errorf("finalizer: %s on %s: %s", h.finalizer, h.kind.Kind(), fmt.Sprintf(format, args...))
}

func includes(relations []seam.Relation, want seam.Relation) bool {
	return slices.ContainsFunc(relations, func(r seam.Relation) bool {
		return r.Annotation == want.Annotation && r.Parent.(*kind).is(want.Parent) && r.Child.(*kind).is(want.Child)
	})
}

// is reports whether both are one kind in one cluster. The cache stands for the
// cluster, since a manager and a wrapper around it share it.
func (k *kind) is(origin backend.Origin) bool {
	other := origin.(*kind)
	ours, theirs := reflect.ValueOf(k.cluster.GetCache()), reflect.ValueOf(other.cluster.GetCache())
	return k.gvk.GroupKind() == other.gvk.GroupKind() && ours.Comparable() && ours.Equal(theirs)
}

package sim

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// A Chore is one write by the garbage collector.
type Chore struct {
	Action string // Reads as "the garbage collector <Action> <object>".
	Kind   string
	Key    types.NamespacedName

	do func()
}

// CollectGarbage runs the garbage collector until it has nothing to do.
func (s *Server) CollectGarbage() {
	for more := true; more; {
		_, more = s.CollectOne(0)
	}
}

// CollectOne makes one of the writes that are open to the garbage collector,
// if there is any. choice picks among them, and may be any number from zero up.
func (s *Server) CollectOne(choice int) (Chore, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.collected == len(s.history) {
		return Chore{}, false
	}
	chores := s.chores()
	if len(chores) == 0 {
		s.collected = len(s.history)
		return Chore{}, false
	}
	chore := chores[choice%len(chores)]
	chore.do()
	return chore, true
}

// graph is what the collector knows of ownership.
type graph struct {
	tables     []*table
	objects    map[types.UID]Object
	dependents map[types.UID][]Object
}

func (s *Server) chores() []Chore {
	g := graph{s.tables, map[types.UID]Object{}, map[types.UID][]Object{}}
	for _, t := range s.tables {
		for _, row := range t.rows {
			g.objects[row.obj.GetUID()] = row.obj
			for _, owner := range row.obj.GetOwnerReferences() {
				g.dependents[owner.UID] = append(g.dependents[owner.UID], row.obj)
			}
		}
	}
	// Dependents come first, as they do in the real collector's queue.
	var chores []Chore
	for _, find := range []func(*table, Object) (string, func()){g.asDependent, g.asOwner} {
		for _, t := range s.tables {
			for _, row := range t.rows {
				if action, do := find(t, row.obj); do != nil {
					chores = append(chores, Chore{action, t.gvk.Kind, row.key, do})
				}
			}
		}
	}
	return chores
}

func carries(obj Object, finalizer string) bool {
	return obj != nil && terminating(obj) && slices.Contains(obj.GetFinalizers(), finalizer)
}

func orphans(obj Object) bool      { return carries(obj, metav1.FinalizerOrphanDependents) }
func inForeground(obj Object) bool { return carries(obj, metav1.FinalizerDeleteDependents) }

// wantsGone reports whether an owner is gone, or waits for its dependents to
// go. One of a kind that the server does not have cannot be shown to be gone.
func (g graph) wantsGone(ref metav1.OwnerReference) bool {
	if owner := g.objects[ref.UID]; owner != nil {
		return inForeground(owner)
	}
	return strings.HasPrefix(string(ref.UID), uidPrefix) ||
		slices.ContainsFunc(g.tables, func(t *table) bool { return t.gvk.Kind == ref.Kind })
}

func (g graph) asDependent(t *table, obj Object) (action string, do func()) {
	owners := obj.GetOwnerReferences()
	orphaning := func(ref metav1.OwnerReference) bool { return orphans(g.objects[ref.UID]) }
	waiting := func(ref metav1.OwnerReference) bool { return inForeground(g.objects[ref.UID]) }
	keeping := func(ref metav1.OwnerReference) bool { return !g.wantsGone(ref) }
	strip := func(which func(metav1.OwnerReference) bool) (string, func()) {
		return "strips an ownerReference from", func() {
			t.rewrite(obj, func(next Object) { next.SetOwnerReferences(slices.DeleteFunc(next.GetOwnerReferences(), which)) })
		}
	}
	switch {
	case slices.ContainsFunc(owners, orphaning):
		return strip(orphaning)
	case !slices.ContainsFunc(owners, g.wantsGone) || terminating(obj):
		return "", nil
	case slices.ContainsFunc(owners, keeping):
		return strip(g.wantsGone)
	}

	var opts metav1.DeleteOptions
	dependents := g.dependents[obj.GetUID()]
	if len(dependents) > 0 && slices.ContainsFunc(owners, waiting) {
		// A dependent that waits too may close a cycle, which must not block.
		if slices.ContainsFunc(dependents, inForeground) && slices.ContainsFunc(owners, blocking) {
			return "unblocks the owners of", func() { t.rewrite(obj, unblock) }
		}
		opts.PropagationPolicy = ptr.To(metav1.DeletePropagationForeground)
	}
	// The object exists and the options are valid, so this cannot fail.
	return "deletes", func() { _ = t.delete(objects.Key(obj), opts) }
}

func blocking(ref metav1.OwnerReference) bool { return ptr.Deref(ref.BlockOwnerDeletion, false) }

func unblock(obj Object) {
	owners := obj.GetOwnerReferences()
	for i := range owners {
		owners[i].BlockOwnerDeletion = ptr.To(false)
	}
	obj.SetOwnerReferences(owners)
}

func (g graph) asOwner(t *table, obj Object) (action string, do func()) {
	dependents := g.dependents[obj.GetUID()]
	blocks := func(dependent Object) bool {
		return slices.ContainsFunc(dependent.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
			return ref.UID == obj.GetUID() && blocking(ref)
		})
	}
	var done string
	switch {
	case orphans(obj) && len(dependents) == 0:
		done = metav1.FinalizerOrphanDependents
	case inForeground(obj) && !slices.ContainsFunc(dependents, blocks):
		done = metav1.FinalizerDeleteDependents
	default:
		return "", nil
	}
	return "removes the finalizer " + done + " from", func() {
		t.rewrite(obj, func(next Object) {
			next.SetFinalizers(slices.DeleteFunc(next.GetFinalizers(), func(name string) bool { return name == done }))
		})
	}
}

// rewrite is for edits that only take away, which the server cannot refuse.
func (t *table) rewrite(obj Object, edit func(Object)) {
	next := objects.Copy(obj)
	edit(next)
	_, _ = t.update(obj, next)
}

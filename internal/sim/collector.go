package sim

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// CollectGarbage runs the garbage collector until it has nothing to do.
func (s *Server) CollectGarbage() {
	for s.CollectOne(0) != "" {
	}
}

// CollectOne makes one of the writes that the garbage collector has to make. choice
// picks among them, and may be any number from zero up. The result fits the sentence
// "the garbage collector <action> the object", and is empty if there was nothing to do.
func (s *Server) CollectOne(choice int) (action string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.collected == len(s.history) {
		return ""
	}
	c := collector{Server: s, objects: map[types.UID]Object{}, dependents: map[types.UID][]Object{}}
	// Dependents come before owners, as in the real collector's queue.
	for _, visit := range []func(*table, Object){c.addToGraph, c.asDependent, c.asOwner} {
		for _, t := range s.tables {
			for _, row := range t.rows {
				visit(t, row.obj)
			}
		}
	}
	if len(c.writes) == 0 {
		s.collected = len(s.history)
		return ""
	}
	write := c.writes[choice%len(c.writes)]
	write.do()
	return write.action
}

// A collector finds the writes that the garbage collector may make next.
type collector struct {
	*Server
	objects    map[types.UID]Object
	dependents map[types.UID][]Object
	writes     []write
}

type write struct {
	action string
	do     func()
}

func (c *collector) addToGraph(_ *table, obj Object) {
	c.objects[obj.GetUID()] = obj
	for _, owner := range obj.GetOwnerReferences() {
		c.dependents[owner.UID] = append(c.dependents[owner.UID], obj)
	}
}

// edit adds a write that only takes something away, which the server cannot refuse.
func (c *collector) edit(t *table, obj Object, action string, owners []metav1.OwnerReference, finalizers []string) {
	c.writes = append(c.writes, write{action, func() {
		next := objects.Copy(obj)
		next.SetOwnerReferences(owners)
		next.SetFinalizers(finalizers)
		_, _ = t.update(obj, next)
	}})
}

func waitsFor(obj Object, finalizer string) bool {
	return obj != nil && terminating(obj) && slices.Contains(obj.GetFinalizers(), finalizer)
}

func inForeground(obj Object) bool { return waitsFor(obj, metav1.FinalizerDeleteDependents) }

// isGoneOrWaiting reports whether an owner is gone, or waits for its dependents to be deleted.
// An owner of a kind that the server does not have cannot be shown to be gone.
func (c *collector) isGoneOrWaiting(ref metav1.OwnerReference) bool {
	if owner := c.objects[ref.UID]; owner != nil {
		return inForeground(owner)
	}
	return strings.HasPrefix(string(ref.UID), uidPrefix) ||
		slices.ContainsFunc(c.tables, func(t *table) bool { return t.gvk.Kind == ref.Kind })
}

func (c *collector) asDependent(t *table, obj Object) {
	owners := obj.GetOwnerReferences()
	kept := slices.DeleteFunc(slices.Clone(owners), func(ref metav1.OwnerReference) bool {
		return waitsFor(c.objects[ref.UID], metav1.FinalizerOrphanDependents)
	})
	if len(kept) == len(owners) && !terminating(obj) {
		if kept = slices.DeleteFunc(kept, c.isGoneOrWaiting); len(kept) == 0 && len(owners) > 0 {
			c.delete(t, obj)
			return
		}
	}
	if len(kept) < len(owners) {
		c.edit(t, obj, "removes an ownerReference from", kept, obj.GetFinalizers())
	}
}

// delete is for an object whose owners are all gone, or wait for it to be deleted.
func (c *collector) delete(t *table, obj Object) {
	var opts metav1.DeleteOptions
	owners, dependents := slices.Clone(obj.GetOwnerReferences()), c.dependents[obj.GetUID()]
	if len(dependents) > 0 && slices.ContainsFunc(owners, func(ref metav1.OwnerReference) bool { return c.objects[ref.UID] != nil }) {
		// If a dependent waits too, the owners may form a cycle, which must not block.
		if slices.ContainsFunc(dependents, inForeground) && slices.ContainsFunc(owners, blocks) {
			for i := range owners {
				owners[i].BlockOwnerDeletion = ptr.To(false)
			}
			c.edit(t, obj, "unblocks the owners of", owners, obj.GetFinalizers())
			return
		}
		opts.PropagationPolicy = ptr.To(metav1.DeletePropagationForeground)
	}
	// The options are valid, so this cannot fail.
	c.writes = append(c.writes, write{"deletes", func() { _ = t.delete(obj, opts) }})
}

func blocks(ref metav1.OwnerReference) bool { return ptr.Deref(ref.BlockOwnerDeletion, false) }

func (c *collector) asOwner(t *table, obj Object) {
	dependents := c.dependents[obj.GetUID()]
	isBlockedBy := func(dependent Object) bool {
		return slices.ContainsFunc(dependent.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
			return ref.UID == obj.GetUID() && blocks(ref)
		})
	}
	// Validation lets an object have only one of the two finalizers.
	if waitsFor(obj, metav1.FinalizerOrphanDependents) && len(dependents) == 0 || inForeground(obj) && !slices.ContainsFunc(dependents, isBlockedBy) {
		c.edit(t, obj, "removes its finalizer from", obj.GetOwnerReferences(), slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), IsCollectorFinalizer))
	}
}

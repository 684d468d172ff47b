package finalizer

import (
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A member is what a parent needs to know about one child.
type member struct {
	ref
	resourceVersion string
	named           []ref // The parents that it points at now.
	recorded        ref   // The parent that it was admitted under, if that must wait for it.
	owners          []types.UID
	// propagation is what its finalizers ask of whoever deletes it.
	propagation metav1.DeletionPropagation

	terminating bool
	outdated    bool  // The server has a newer version.
	lastOwners  bool  // Its other owners are going too.
	deniedTo    []ref // The parents whose request for it the server refused.
}

// waiters returns every parent that must wait for the child.
func (m member) waiters() []ref {
	if m.recorded == (ref{}) || m.names(m.recorded) {
		return m.named
	}
	return append(slices.Clip(m.named), m.recorded)
}

func (m member) names(parent ref) bool { return anyPointsAt(m.named, parent) }

func (m member) blocks(parent ref) bool { return anyPointsAt(m.waiters(), parent) }

func (m member) ownedBy(parent ref) bool { return slices.Contains(m.owners, parent.uid) }

func (m member) sharedBy(parent ref) bool { return m.ownedBy(parent) && len(m.owners) > 1 }

func anyPointsAt(refs []ref, target ref) bool {
	return slices.ContainsFunc(refs, func(r ref) bool { return r.pointsAt(target) })
}

func (m member) sameTies(other member) bool {
	return m.uid == other.uid && m.recorded == other.recorded && slices.Equal(m.named, other.named) && slices.Equal(m.owners, other.owners)
}

// An index finds children by parent. Its zero value is empty and ready, and it
// is safe for concurrent use.
type index struct {
	mu       sync.RWMutex
	byKey    map[types.NamespacedName]*member
	byParent map[types.NamespacedName]*family
}

// A family is the children that tie themselves to one name.
type family struct {
	members map[*member]struct{}
	roll    *roll // Nil until a terminating parent of that name asks.
}

// put stores m in place of the member with its name, and returns the parents
// for which that may end a wait or call for a delete.
func (x *index) put(m member) (affected []ref) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.byKey[m.key]
	if old != nil && old.sameTies(m) {
		m.terminating, m.lastOwners, m.deniedTo = m.terminating || old.terminating, old.lastOwners, old.deniedTo
		m.outdated = old.outdated && m.resourceVersion == old.resourceVersion
		x.rewrite(old, m)
		return nil
	}
	if old != nil {
		affected = x.unlink(old)
	}
	if len(m.waiters()) > 0 && x.byKey == nil {
		x.byKey = map[types.NamespacedName]*member{}
		x.byParent = map[types.NamespacedName]*family{}
	}
	for _, parent := range m.waiters() {
		if x.byParent[parent.key] == nil {
			x.byParent[parent.key] = &family{members: map[*member]struct{}{}}
		}
		f := x.byParent[parent.key]
		x.byKey[m.key], f.members[&m] = &m, struct{}{}
		f.roll.add(&m)
	}
	return affected
}

// rewrite changes a member whose ties stay the same.
func (x *index) rewrite(m *member, next member) {
	for _, parent := range m.waiters() {
		x.byParent[parent.key].roll.remove(m)
	}
	*m = next
	for _, parent := range m.waiters() {
		x.byParent[parent.key].roll.add(m)
	}
}

// remove drops the member with the name, and returns the parents it blocked.
func (x *index) remove(key types.NamespacedName) []ref {
	x.mu.Lock()
	defer x.mu.Unlock()
	if old := x.byKey[key]; old != nil {
		return x.unlink(old)
	}
	return nil
}

func (x *index) unlink(m *member) []ref {
	delete(x.byKey, m.key)
	for _, parent := range m.waiters() {
		f := x.byParent[parent.key]
		if f == nil {
			continue // Two owners had one name.
		}
		f.roll.remove(m)
		if delete(f.members, m); len(f.members) == 0 {
			delete(x.byParent, parent.key)
		}
	}
	if len(x.byKey) == 0 {
		x.byKey, x.byParent = nil, nil // Maps never give back their buckets.
	}
	return m.waiters()
}

// replace makes children the only members, and keeps what is known of those that stay.
func (x *index) replace(children []member) {
	stays := map[types.NamespacedName]bool{}
	for _, child := range children {
		x.put(child)
		stays[child.key] = true
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for key, m := range x.byKey {
		if !stays[key] {
			x.unlink(m)
		} else if next := *m; m.outdated {
			next.outdated = false
			x.rewrite(m, next)
		}
	}
}

// mark notes what a request has shown of a child, unless an event has since
// changed its ties. That spares a second request while the informer catches up.
func (x *index) mark(child member, note func(*member)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if m := x.byKey[child.key]; m != nil && m.sameTies(child) {
		next := *m
		note(&next)
		x.rewrite(m, next)
	}
}

// withRoll calls use, under the lock, with the roll of a terminating parent.
func (x *index) withRoll(parent ref, judge func(child member, parent ref) fate, use func(*roll)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f := x.byParent[parent.key]
	if f == nil {
		use(&roll{})
		return
	}
	if f.roll == nil || f.roll.parent != parent {
		f.roll = newRoll(parent, judge, f.members)
	}
	use(f.roll)
}

// strandedBy returns the children that were admitted under an earlier object of parent's name.
func (x *index) strandedBy(parent ref) (children []types.NamespacedName) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if f := x.byParent[parent.key]; f != nil {
		for m := range f.members {
			if m.recorded.key == parent.key && m.recorded.uid != parent.uid {
				children = append(children, m.key)
			}
		}
	}
	return children
}

func (x *index) get(key types.NamespacedName) (member, bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if m := x.byKey[key]; m != nil {
		return *m, true
	}
	return member{}, false
}

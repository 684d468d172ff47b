package finalizer

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// A member is what a parent needs to know about one child.
type member struct {
	ref
	resourceVersion string
	terminating     bool
	waiters         []ref
	owners          []types.UID
}

func (l Link[C]) member(child C) member {
	m := member{
		ref:             refTo(child),
		resourceVersion: child.GetResourceVersion(),
		terminating:     isTerminating(child),
		waiters:         l.waiters(child),
	}
	for _, owner := range child.GetOwnerReferences() {
		m.owners = append(m.owners, owner.UID)
	}
	return m
}

func (m member) blocks(parent ref) bool {
	return slices.ContainsFunc(m.waiters, func(r ref) bool { return r.pointsAt(parent) })
}

// An index finds children by parent. Its zero value is empty and ready, and it
// is safe for concurrent use.
type index struct {
	mu       sync.RWMutex
	byKey    map[types.NamespacedName]*member
	byParent map[types.NamespacedName]map[*member]struct{}
}

// put stores m in place of the member with its name, and returns the parents
// for which that may end a wait or call for a delete.
func (x *index) put(m member) (affected []ref) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if old := x.byKey[m.key]; old != nil {
		if old.uid == m.uid && slices.Equal(old.waiters, m.waiters) && slices.Equal(old.owners, m.owners) {
			old.resourceVersion, old.terminating = m.resourceVersion, old.terminating || m.terminating
			return nil
		}
		affected = x.unlink(old)
	}
	if len(m.waiters) == 0 {
		return affected
	}
	if x.byKey == nil {
		x.byKey = map[types.NamespacedName]*member{}
		x.byParent = map[types.NamespacedName]map[*member]struct{}{}
	}
	x.byKey[m.key] = &m
	for _, parent := range m.waiters {
		if x.byParent[parent.key] == nil {
			x.byParent[parent.key] = map[*member]struct{}{}
		}
		x.byParent[parent.key][&m] = struct{}{}
	}
	return affected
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
	for _, parent := range m.waiters {
		delete(x.byParent[parent.key], m)
		if len(x.byParent[parent.key]) == 0 {
			delete(x.byParent, parent.key)
		}
	}
	if len(x.byKey) == 0 {
		x.byKey, x.byParent = nil, nil // Maps never give back their buckets.
	}
	return m.waiters
}

// markTerminating spares a second delete while the informer catches up.
func (x *index) markTerminating(child ref) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if m := x.byKey[child.key]; m != nil && m.uid == child.uid {
		m.terminating = true
	}
}

func (x *index) childrenOf(parent ref) []member {
	x.mu.RLock()
	defer x.mu.RUnlock()
	children := make([]member, 0, len(x.byParent[parent.key]))
	for m := range x.byParent[parent.key] {
		if m.blocks(parent) {
			children = append(children, *m)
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

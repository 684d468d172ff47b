package finalizer

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/internal/objects"
)

// ParentHandler returns an event handler for the parents' informer, which wakes
// the children that wait for a parent when it is created or gets its finalizer.
// enqueue must add to the children's queue. The informer may hold metadata only.
//
//	parentInformer.AddEventHandler(rel.ParentHandler(childQueue.Add))
//
// With it, a waiting child reads its parent every five minutes, which is also how
// long it can take to notice a parent that the informer does not cover. Without
// it, that is every ten seconds.
func (r *Relation[P, C]) ParentHandler(enqueue func(child types.NamespacedName)) cache.ResourceEventHandlerFuncs {
	if !usableHandler(r.check(), enqueue) {
		return cache.ResourceEventHandlerFuncs{}
	}
	r.lobby.open(enqueue)
	see := func(key types.NamespacedName, now sighting) {
		before, children := r.lobby.see(key, now, r.clock.Now())
		if now.exists && now != before {
			children = append(children, r.cached.strandedBy(ref{key, now.uid})...)
		}
		r.lobby.wake(children...)
	}
	put := onEvent(func(parent Object) { see(objects.Key(parent), r.sight(parent)) })
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, parent any) { put(parent) },
		DeleteFunc: onEvent(func(parent Object) { see(objects.Key(parent), sighting{}) }),
	}
}

// A sighting is all that decides whether the object with some name takes children.
type sighting struct {
	uid                        types.UID
	exists, ready, terminating bool
}

func (r *Relation[P, C]) sight(parent Object) sighting {
	return sighting{parent.GetUID(), true, hasFinalizer(parent, r.link.ParentFinalizer), isTerminating(parent)}
}

// maxReconciled bounds the parents that are remembered without ParentHandler,
// when nothing tells of one that is removed by force.
const maxReconciled = 4096

// sawParent is told of each parent that this process reconciles.
func (r *Relation[P, C]) sawParent(parent ref) {
	if _, wired := r.lobby.seenAs(parent.key); !wired && r.link.Annotation != "" {
		r.reconciled.Add(parent.key, parent.uid)
	}
}

// seemsReplaced sends nothing, and may be out of date either way.
func (r *Relation[P, C]) seemsReplaced(parent ref) bool {
	if seen, wired := r.lobby.seenAs(parent.key); wired {
		return seen.exists && seen.uid != parent.uid
	}
	uid, known := r.reconciled.Get(parent.key)
	return known && uid != parent.uid
}

// A lobby holds the children that a parent has turned away, and what
// ParentHandler has seen of parents. It is safe for concurrent use.
type lobby struct {
	mu       sync.Mutex
	enqueue  []func(types.NamespacedName)
	seen     map[types.NamespacedName]sighting
	waiting  map[ref]*turnedAway                       // By child.
	byParent map[types.NamespacedName]map[ref]struct{} // The keys of waiting.
	swept    time.Time
}

// turnedAway is why one child waits.
type turnedAway struct {
	asked   question
	parent  types.NamespacedName // The one whose change may end the wait.
	saw     sighting             // What a live read showed of it.
	at      time.Time
	reason  Reason
	message string
}

func (l *lobby) open(enqueue func(types.NamespacedName)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enqueue = append(slices.Clip(l.enqueue), enqueue)
}

func (l *lobby) wake(children ...types.NamespacedName) {
	l.mu.Lock()
	queues := l.enqueue
	l.mu.Unlock()
	for _, enqueue := range queues {
		for _, child := range children {
			enqueue(child)
		}
	}
}

func (l *lobby) seenAs(parent types.NamespacedName) (seen sighting, wired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen[parent], len(l.enqueue) > 0
}

// see notes an event, and returns the children for which it is news.
func (l *lobby) see(parent types.NamespacedName, seen sighting, now time.Time) (before sighting, children []types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep(now)
	if before = l.seen[parent]; seen == before {
		return before, nil
	}
	if l.seen == nil {
		l.seen = map[types.NamespacedName]sighting{}
	}
	if l.seen[parent] = seen; !seen.exists {
		delete(l.seen, parent)
	}
	if len(l.seen) == 0 {
		l.seen = nil // Maps never give back their buckets.
	}
	for child := range l.byParent[parent] {
		children = append(children, child.key)
	}
	return before, children
}

// enter returns what the handler has seen of the parent. Any later change wakes the child.
func (l *lobby) enter(child ref, t *turnedAway) (seen sighting, wired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweep(t.at)
	l.drop(child)
	if l.waiting == nil {
		l.waiting, l.byParent = map[ref]*turnedAway{}, map[types.NamespacedName]map[ref]struct{}{}
	}
	if l.byParent[t.parent] == nil {
		l.byParent[t.parent] = map[ref]struct{}{}
	}
	l.waiting[child], l.byParent[t.parent][child] = t, struct{}{}
	return l.seen[t.parent], len(l.enqueue) > 0
}

func (l *lobby) find(child ref) *turnedAway {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting[child]
}

func (l *lobby) leave(child ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(child)
}

func (l *lobby) drop(child ref) {
	t := l.waiting[child]
	if t == nil {
		return
	}
	delete(l.waiting, child)
	if delete(l.byParent[t.parent], child); len(l.byParent[t.parent]) == 0 {
		delete(l.byParent, t.parent)
	}
	if len(l.waiting) == 0 {
		l.waiting, l.byParent = nil, nil
	}
}

// sweep forgets the children that have stopped asking, such as those removed by force.
func (l *lobby) sweep(now time.Time) {
	if now.Sub(l.swept) < wiredPollInterval {
		return
	}
	l.swept = now
	for child, t := range l.waiting {
		if now.Sub(t.at) > 2*wiredPollInterval {
			l.drop(child)
		}
	}
}

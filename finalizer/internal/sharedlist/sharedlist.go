// Package sharedlist lets many objects share one consistent list, when each has
// to know which others still depend on it.
//
// An object asks only after it has stopped accepting new dependents, as when a parent is
// terminating. So any list that began after it asked shows all that it must wait for.
// One list can therefore answer every object that has asked.
//
// After a large list, the next one is delayed, so that a bulk delete needs few lists.
// The constants below give the rule.
package sharedlist

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// A list of more objects or bytes than these is costly enough to be spaced out.
	largeObjects = 100
	largeBytes   = 128 << 10
	// After a large list, the next waits this many times as long as it took,
	// so that listing takes a bounded share of the API server's time.
	pauseFactor = 6
	// The factor grows by one for every objectsPerFactor objects. A longer list transfers more
	// bytes a second, so the total bytes would otherwise grow faster than the objects.
	objectsPerFactor = 250
	// A pause is at most maxPause, or pausePerObject for each listed object if that is longer.
	maxPause       = 5 * time.Second
	pausePerObject = time.Millisecond
)

// A Lister shares the lists of dependents of type V. It is safe for concurrent use.
type Lister[V any] struct {
	// List makes one consistent list of a scope, such as a namespace, and adds every object to found.
	List func(ctx context.Context, scope string, found *Found[V]) error
	Now  func() time.Time

	mu     sync.Mutex
	scopes map[string]*scope[V]
}

type scope[V any] struct {
	// turn is a lock that a context can interrupt. It is held to list or to read an answer.
	turn chan struct{}
	// The Lister's lock guards questions. Writing notBefore needs both that lock and the turn.
	questions map[types.NamespacedName]*question[V]
	notBefore time.Time
}

type question[V any] struct {
	state  string
	answer *Found[V] // Nil until a list has ended that began after the question was asked.
}

// Found is the result of one list.
type Found[V any] struct {
	// ByName has the dependents under the name of each object that they refer to.
	ByName         map[string][]V
	objects, bytes int
}

// Add counts a listed object, and stores its value under the name of each object that it refers to.
func (f *Found[V]) Add(obj any, value V, targets []types.NamespacedName) {
	f.objects++
	if !f.isLarge() {
		encoded, _ := json.Marshal(obj) // This cannot fail, since the object was just decoded.
		f.bytes += len(encoded)
	}
	names := sets.New[string]()
	for _, target := range targets {
		names.Insert(target.Name)
	}
	for name := range names {
		f.ByName[name] = append(f.ByName[name], value)
	}
}

func (f *Found[V]) isLarge() bool { return f.objects > largeObjects || f.bytes > largeBytes }

// Ask returns the dependents of all objects with key's name, whatever their namespace,
// from a list that began after the first Ask with this key and state. Each answer is
// given once, and the caller must not change it.
//
// If pause is not zero, ask again after that time. Meanwhile the caller's workers
// ask for other objects, and one list then answers them all.
func (l *Lister[V]) Ask(ctx context.Context, name string, key types.NamespacedName, state string) (dependents []V, pause time.Duration, err error) {
	s, q := l.register(name, key, state)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	if q.answer == nil {
		if pause, err = l.list(ctx, name, s, q); pause > 0 {
			return nil, pause, nil
		}
	}
	l.Forget(name, key)
	if err != nil {
		return nil, 0, err
	}
	return q.answer.ByName[key.Name], 0, nil
}

func (l *Lister[V]) register(name string, key types.NamespacedName, state string) (*scope[V], *question[V]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.Now()
	maps.DeleteFunc(l.scopes, func(_ string, s *scope[V]) bool { return len(s.questions) == 0 && !now.Before(s.notBefore) })
	if len(l.scopes) == 0 {
		l.scopes = map[string]*scope[V]{}
	}
	s := l.scopes[name]
	if s == nil {
		s = &scope[V]{turn: make(chan struct{}, 1), questions: map[types.NamespacedName]*question[V]{}}
		l.scopes[name] = s
	}
	if q := s.questions[key]; q == nil || q.state != state {
		s.questions[key] = &question[V]{state: state}
	}
	return s, s.questions[key]
}

// list answers q, which may have been forgotten meanwhile, and all other
// questions that were asked before it began. The caller has the scope's turn.
func (l *Lister[V]) list(ctx context.Context, name string, s *scope[V], q *question[V]) (pause time.Duration, err error) {
	began := l.Now()
	if pause := s.notBefore.Sub(began); pause > 0 {
		return pause, nil
	}
	l.mu.Lock()
	asked := append(slices.Collect(maps.Values(s.questions)), q)
	l.mu.Unlock()

	found := &Found[V]{ByName: map[string][]V{}}
	if err := l.List(ctx, name, found); err != nil {
		return 0, err
	}
	for _, q := range asked {
		q.answer = found
	}
	if now := l.Now(); found.isLarge() {
		l.mu.Lock()
		defer l.mu.Unlock()
		objects := time.Duration(found.objects)
		s.notBefore = now.Add(min((pauseFactor+objects/objectsPerFactor)*now.Sub(began), max(maxPause, objects*pausePerObject)))
	}
	return 0, nil
}

// Forget drops a question, so that the next Ask gets a later list. Call it when one
// of the object's dependents is deleted, since an earlier answer may still show that one.
func (l *Lister[V]) Forget(name string, key types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.scopes[name]; s != nil {
		delete(s.questions, key)
	}
}

package main

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/ipam/controller"
)

// foreignFinalizer belongs to another owner, played by the test.
const foreignFinalizer = "other.example.com/hold"

// A recorder watches a namespace from outside the operator and checks what the
// API server stored. It uses nothing of the library.
type recorder struct {
	mu       sync.Mutex
	history  []entry
	present  map[types.UID]entry
	released map[types.UID]bool // The foreign finalizer's owner let these go.
	broken   error
	triggers []func(entry) (fired bool)
}

// An entry is one stored version of a Network or Subnet.
type entry struct {
	client.Object
	controller.PoolStatus
	reserved string
	deleted  bool
	// revision orders entries across kinds. That holds for one etcd, as here,
	// and is nothing for an operator to rely on.
	revision int64
}

func startRecorder(t *testing.T, c client.WithWatch, namespace string) *recorder {
	r := &recorder{present: map[types.UID]entry{}, released: map[types.UID]bool{}}
	for _, list := range []client.ObjectList{&controller.NetworkList{}, &controller.SubnetList{}} {
		w, err := c.Watch(t.Context(), list, client.InNamespace(namespace))
		expect.NoError(t, err)
		go func() {
			for event := range w.ResultChan() {
				r.record(event)
			}
		}()
	}
	return r
}

func (r *recorder) record(event watch.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := entry{deleted: event.Type == watch.Deleted}
	switch obj := event.Object.(type) {
	case *controller.Network:
		e.Object, e.PoolStatus = obj, obj.Status
	case *controller.Subnet:
		e.Object, e.PoolStatus, e.reserved = obj, obj.Status.PoolStatus, obj.Status.Reserved
	default:
		r.broken = fmt.Errorf("the recorder's watch failed: %v", obj)
		return
	}
	var err error
	if e.revision, err = strconv.ParseInt(e.GetResourceVersion(), 10, 64); err != nil {
		r.broken = err
	}
	r.history = append(r.history, e)
	r.triggers = slices.DeleteFunc(r.triggers, func(trigger func(entry) bool) bool { return trigger(e) })
	if r.present[e.GetUID()] = e; e.deleted {
		delete(r.present, e.GetUID())
	}
}

// when returns a channel that is closed once the object of that name, which does
// not exist yet, satisfies the condition.
func (r *recorder) when(name string, condition func(entry) bool) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	reached := make(chan struct{})
	if condition(entry{}) {
		close(reached)
		return reached
	}
	r.triggers = append(r.triggers, func(e entry) bool {
		if e.GetName() != name || !condition(e) {
			return false
		}
		close(reached)
		return true
	})
	return reached
}

// now returns the objects that exist, by name.
func (r *recorder) now() map[string]entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	byName := map[string]entry{}
	for _, e := range r.present {
		byName[e.GetName()] = e
	}
	return byName
}

func (r *recorder) all() []entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(r.history), func(a, b entry) int { return int(a.revision - b.revision) })
}

func (r *recorder) release(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.released[uid] = true
}

// violations replays the history in the server's order.
func (r *recorder) violations() []string {
	history := r.all()
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []string
	violate := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	if r.broken != nil {
		violate("%v", r.broken)
	}

	state := map[types.UID]entry{}
	takers := map[types.UID]map[types.UID]bool{} // Every child that ever took from a parent.
	for _, e := range history {
		uid, before := e.GetUID(), state[e.GetUID()]
		lost := func(name string) bool {
			return before.Object != nil && slices.Contains(before.GetFinalizers(), name) && (e.deleted || !slices.Contains(e.GetFinalizers(), name))
		}
		if takers[uid] == nil {
			takers[uid] = map[types.UID]bool{}
		}
		for child := range e.Allocations {
			takers[uid][child] = true
		}
		if problem := checkRanges(e); problem != "" {
			violate("ranges: in %s, %s", e.GetName(), problem)
		}
		if lost(foreignFinalizer) && !r.released[uid] {
			violate("foreign finalizer: %s lost it", e.GetName())
		}
		if lost(controller.Finalizer) {
			for child := range takers[uid] {
				if alive, ok := state[child]; ok {
					violate("order: %s was let go before its child %s", e.GetName(), alive.GetName())
				}
			}
			for _, allocation := range e.Allocations {
				violate("leak: %s was let go while it recorded %s for %s", e.GetName(), allocation.CIDR, allocation.Name)
			}
		}
		if state[uid] = e; e.deleted {
			delete(state, uid)
		}
	}
	for _, parent := range state {
		for child, allocation := range parent.Allocations {
			if _, ok := state[child]; !ok {
				violate("leak: %s records %s for %s, which is gone", parent.GetName(), allocation.CIDR, allocation.Name)
			}
		}
	}
	return found
}

func checkRanges(parent entry) string {
	var seen []netip.Prefix
	for allocation := range maps.Values(parent.Allocations) {
		taken := netip.MustParsePrefix(allocation.CIDR)
		if slices.ContainsFunc(seen, taken.Overlaps) {
			return fmt.Sprintf("%s overlaps a sibling", taken)
		}
		if own, err := netip.ParsePrefix(parent.reserved); err == nil && (own.Bits() > taken.Bits() || !own.Contains(taken.Addr())) {
			return fmt.Sprintf("%s is outside %s", taken, own)
		}
		seen = append(seen, taken)
	}
	return ""
}

func TestRecorderCatchesEachKindOfViolation(t *testing.T) {
	subnet := func(name string, finalizers []string, ranges ...string) *controller.Subnet {
		s := &controller.Subnet{}
		s.Name, s.UID, s.Finalizers = name, types.UID(name), finalizers
		s.Status.Allocations = map[types.UID]controller.Allocation{}
		for i, cidr := range ranges {
			s.Status.Allocations[types.UID("child"+strconv.Itoa(i))] = controller.Allocation{CIDR: cidr}
		}
		return s
	}
	ours := []string{controller.Finalizer}
	for want, versions := range map[string][]*controller.Subnet{
		"order":             {subnet("child0", ours), subnet("p", ours, "10.0.0.0/24"), subnet("p", nil)},
		"leak":              {subnet("p", ours, "10.0.0.0/24")},
		"ranges":            {subnet("child0", ours), subnet("child1", ours), subnet("p", ours, "10.0.0.0/24", "10.0.0.0/25")},
		"foreign finalizer": {subnet("p", []string{foreignFinalizer}), subnet("p", nil)},
	} {
		r := &recorder{present: map[types.UID]entry{}}
		for i, version := range versions {
			version.ResourceVersion = strconv.Itoa(i)
			r.record(watch.Event{Type: watch.Modified, Object: version})
		}
		if got := r.violations(); len(got) != 1 || !strings.HasPrefix(got[0], want+":") {
			t.Errorf("got %q, want one violation of kind %q", got, want)
		}
	}
}

package converge

import (
	"reflect"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// list keeps the entries of others in their places, and fills the remaining
// places with want's, in want's order.
func (w *walker) list(p place, s sides) ([]any, paths) {
	live := s.live.([]any)
	want, _ := s.want.([]any)
	wantedAt := p.find(s.now, live)
	setAt := wantedAt
	if s.last != s.now {
		setAt = p.find(s.last, live)
	}

	var changed paths
	entries, exists := make([]sides, len(want)), make([]bool, len(want)) // by position in want
	for i, at := range wantedAt {
		if at >= 0 {
			entries[at].live, exists[at] = live[i], true
			if setAt[i] >= 0 {
				entries[at].last = s.last.Entries[setAt[i]].Set
			}
		}
	}
	next := make([]any, 0, max(len(live), len(want)))
	emit := func(at int) {
		entry := entries[at]
		entry.want, entry.now = want[at], s.now.Entries[at].Set
		value, below := w.value(w.entry(p, entry.want), entry)
		if next = append(next, value); len(below) > 0 {
			changed = append(changed, below.under(p.entryStep(entry.want, at))...)
		}
	}

	displaced, emitted, reordered := p.displacedBy(want), 0, false
	for i, at := range wantedAt {
		switch {
		case at >= 0 && p.is(plan.Set):
			next = append(next, live[i]) // A set has no order.
		case at >= 0:
			for ; !exists[emitted]; emitted++ {
				emit(emitted)
			}
			reordered = reordered || emitted != at
			emit(emitted)
			emitted++
		case at == applied.Surplus || setAt[i] != applied.Foreign || displaced(live[i]):
			changed = append(changed, p.entryStep(live[i], i))
		default:
			next = append(next, live[i])
		}
	}
	for ; emitted < len(want); emitted++ {
		if !exists[emitted] {
			emit(emitted)
		}
	}
	if reordered {
		changed = append(changed, "")
	}
	return next, changed
}

// find is [applied.Set.Find] for a set that may not describe a list.
func (p place) find(s *applied.Set, list []any) []int {
	if !s.Is(applied.List) {
		return slices.Repeat([]int{applied.Foreign}, len(list))
	}
	// Kubernetes defaults no key of its own types but the protocol.
	builtin := p.is(plan.KeyedList) && isBuiltinType(p.node.Elem.Target().Type)
	return s.Find(list, !builtin)
}

// entryStep shows a name, but no other key, since that could be a secret.
func (p place) entryStep(entry any, index int) string {
	if keys := p.keys(); len(keys) > 0 && (keys[0] == "name" || keys[0] == "metadata.name") {
		if name, ok := applied.Lookup(entry, keys[0]).(string); ok {
			return "[name=" + text.Escaped(name, maxStepBytes) + "]"
		}
	}
	return "[" + strconv.Itoa(index) + "]"
}

// displacedBy returns a test for the entries of others that the server would
// refuse beside want: a port whose number was edited still has its name.
func (p place) displacedBy(want []any) func(entry any) bool {
	type claim struct {
		unique int
		text   string
	}
	claims := func(entry any) (all []claim) {
		for i, u := range p.node.Uniques {
			if text := u.Text(reflect.ValueOf(entry)); u.Identifies && text != "" {
				all = append(all, claim{i, text})
			}
		}
		return all
	}
	taken := sets.New[claim]()
	for _, entry := range want {
		taken.Insert(claims(entry)...)
	}
	return func(entry any) bool {
		return len(want) > 0 && (taken.HasAny(claims(entry)...) || p.node.Named && applied.Lookup(entry, "name") == nil)
	}
}

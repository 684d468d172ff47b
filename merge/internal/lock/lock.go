// Package lock finds the locked values that a layer touched. It compares the
// result with the base, so it does not matter by what means the layer did so.
package lock

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Set is locked paths. It is immutable.
type Set [][]step

// Breach is a locked value that differs.
type Breach struct{ Path, Reason string }

// Breaches returns all of them, in the order of the locks.
func (s Set) Breaches(n *plan.Node, base, result reflect.Value) ([]Breach, error) {
	var breaches []Breach
	reported := map[string]bool{}
	inBase, inResult := map[string]reflect.Value{}, map[string]reflect.Value{}
	for _, steps := range s {
		before, after := finder{unpacked: inBase}, finder{unpacked: inResult}
		if err := cmp.Or(before.find(n, base, steps, place{}), after.find(n, result, steps, place{})); err != nil {
			return nil, err
		}
		for _, at := range slices.Concat(before.places, after.places) {
			if verb := compare(at, before.values, after.values); verb != "" && !reported[at.shown] {
				reported[at.shown] = true
				breaches = append(breaches, Breach{at.path(), "the field is locked, and may not be " + verb + "; leave it out"})
			}
		}
	}
	return breaches, nil
}

func compare(at place, before, after map[string]string) (verb string) {
	was, is := before[at.id], after[at.id]
	switch {
	case was == is, was == "" && is == before[at.twinOf]: // a twin may say the same again
		return ""
	case was == "":
		return "set"
	case is == "":
		return "removed"
	}
	return "changed"
}

// place is where a value stands. Entries of lists go by their keys, since a
// layer may move them.
type place struct {
	id     string
	twinOf string // the id with each twin replaced by the locked field
	shown  string
}

func (p place) path() string { return fault.Shorten(strings.TrimPrefix(p.shown, ".")) }

func (p place) within(id, twinOf, shown string) place {
	return place{p.id + "\x00" + id, p.twinOf + "\x00" + twinOf, p.shown + shown}
}

// finder collects, as JSON, the values that are set at one locked path.
type finder struct {
	places []place
	values map[string]string // by id
	// unpacked holds the data of raw values by id, and serves all paths.
	unpacked map[string]reflect.Value
}

func (f *finder) find(n *plan.Node, v reflect.Value, steps []step, at place) (err error) {
	switch {
	case !v.IsValid() || plan.IsNull(v) || n.Kind == plan.Pointer && v.IsNil():
		return nil
	case n.Kind == plan.Pointer:
		return f.find(n.Elem, v.Elem(), steps, at)
	case n.Kind == plan.Raw:
		if _, done := f.unpacked[at.id]; !done {
			if f.unpacked[at.id], err = plan.Unpack(v); err != nil {
				return err
			}
		}
		return f.find(n.Elem, f.unpacked[at.id], steps, at)
	case n.Kind == plan.Dynamic:
		if n, err = n.Holding(v.Elem().Type()); err != nil {
			return err
		}
		return f.find(n, v.Elem(), steps, at)
	case len(steps) == 0:
		if f.values == nil {
			f.values = map[string]string{}
		}
		f.places = append(f.places, at)
		f.values[at.id], err = plan.Encode(v)
		return err
	case n.Kind == plan.List, n.Kind == plan.KeyedList, n.Kind == plan.Set:
		return f.inEntries(n, v, steps, at)
	case steps[0].isEntries():
		return nil
	}
	name := steps[0].name
	if n.Kind == plan.Map {
		return f.inMap(n, v, steps, at)
	}
	if field := n.Field(name); field != nil && field.Access == shape.Inline {
		return f.find(field.Node, field.In(v), steps, at)
	}
	for _, spelling := range append([]string{name}, n.Twins(name)...) {
		if field := n.Field(spelling); field != nil && !field.Node.Unset(field.In(v)) {
			err = cmp.Or(err, f.find(field.Node, field.In(v), steps[1:], at.within(spelling, name, fault.Step(spelling))))
		}
	}
	return err
}

func (f *finder) inMap(n *plan.Node, v reflect.Value, steps []step, at place) (err error) {
	name := steps[0].name
	spellings := append([]string{name}, n.Twins(name)...)
	keys := map[string]reflect.Value{}
	for it := v.MapRange(); it.Next(); {
		// In any case, since encoding/json reads SecurityContext as securityContext.
		key := fmt.Sprint(it.Key())
		if name == "*" || slices.Contains(spellings, key) || n.Elem.Kind == plan.Dynamic && strings.EqualFold(key, name) {
			keys[key] = it.Key()
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		locked := name
		if name == "*" {
			locked = key
		}
		err = cmp.Or(err, f.find(n.Entry(keys[key]), v.MapIndex(keys[key]), steps[1:], at.within(key, locked, fault.Step(key))))
	}
	return err
}

func (f *finder) inEntries(n *plan.Node, list reflect.Value, steps []step, at place) error {
	var chosen step
	if steps[0].isEntries() {
		chosen, steps = steps[0], steps[1:]
	}
	seen := map[string]int{}
	for i := range list.Len() {
		entry := list.Index(i)
		if chosen.key != "" && plan.ObjectOf(entry).Text(chosen.key) != chosen.value {
			continue
		}
		id, shown := "", fmt.Sprintf("[%d]", i)
		if n.Kind != plan.List {
			var err error
			if id, _, err = n.Identity(entry); err != nil {
				return err
			}
		}
		key := chosen.key
		if key == "" && n.Kind == plan.KeyedList {
			key = n.Keys[0].Name
		}
		if key != "" {
			shown = fault.Entry(key, plan.ObjectOf(entry).Text(key))
		}
		seen[id]++
		id = fmt.Sprint(chosen, seen[id], "#", id) // the count is among the chosen entries
		if err := f.find(n.Elem, entry, steps, at.within(id, id, shown)); err != nil {
			return err
		}
	}
	return nil
}

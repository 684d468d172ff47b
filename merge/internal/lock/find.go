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

// finder collects, as JSON, the values that are set at one locked path.
type finder struct {
	places []place
	values map[string]string // by id
	// unpacked holds the data of raw values by id, and serves all paths.
	unpacked map[string]reflect.Value
}

func newFinder(unpacked map[string]reflect.Value) *finder {
	return &finder{values: map[string]string{}, unpacked: unpacked}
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
		text, err := plan.Encode(v)
		f.record(at, text)
		return err
	case n.Kind == plan.List, n.Kind == plan.KeyedList, n.Kind == plan.Set:
		return f.inEntries(n, v, steps, at)
	case steps[0].isEntries():
		return nil
	case n.Kind == plan.Map:
		return f.inMap(n, v, steps, at)
	}
	name := steps[0].name
	if field := n.Field(name); field != nil && field.Access == shape.Inline {
		return f.find(field.Node, field.In(v), steps, at)
	}
	for _, spelling := range n.Spellings(name) {
		if field := n.Field(spelling); field != nil && !field.Node.Unset(field.In(v)) {
			err = cmp.Or(err, f.find(field.Node, field.In(v), steps[1:], at.field(v, spelling, name)))
		}
	}
	return err
}

func (f *finder) record(at place, value string) {
	f.places, f.values[at.id] = append(f.places, at), value
}

func (f *finder) inMap(n *plan.Node, v reflect.Value, steps []step, at place) (err error) {
	name := steps[0].name
	spellings := n.Spellings(name)
	mayBeStruct := n.Elem.Kind == plan.Dynamic && (n.Twin == nil || n.Twin.Kind != plan.Map)
	keys := map[string]reflect.Value{}
	for it := v.MapRange(); it.Next(); {
		key := fmt.Sprint(it.Key())
		spells := func(spelling string) bool { return key == spelling || mayBeStruct && strings.EqualFold(key, spelling) }
		if name == "*" || slices.ContainsFunc(spellings, spells) {
			keys[key] = it.Key()
		}
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch entry := v.MapIndex(keys[key]); {
		case n.AsIfAbsent(key, entry):
		case name == "*":
			err = cmp.Or(err, f.find(n.Entry(keys[key]), entry, steps[1:], at.field(v, key, key)))
		case slices.Contains(spellings, key):
			err = cmp.Or(err, f.find(n.Entry(keys[key]), entry, steps[1:], at.field(v, key, name)))
		default:
			// To encoding/json, securitycontext is securityContext, and even as null replaces all of it.
			text, failed := plan.Encode(entry)
			f.record(at.field(v, key, name), text)
			err = cmp.Or(err, failed)
		}
	}
	return err
}

func (f *finder) inEntries(n *plan.Node, list reflect.Value, steps []step, at place) error {
	var chosen step
	if steps[0].isEntries() {
		chosen, steps = steps[0], steps[1:]
	}
	var bare []place
	seen, start := map[string]int{}, len(f.places)
	for i := range list.Len() {
		entry := list.Index(i)
		if !chosen.admits(n, entry) {
			continue
		}
		id, shown, err := identify(n, entry, chosen.key)
		if err != nil {
			return err
		}
		seen[id]++
		id = fmt.Sprint(chosen, seen[id], "#", id) // the count is among the chosen entries
		here, found := at.within(id, id, cmp.Or(shown, fmt.Sprintf("[%d]", i))), len(f.places)
		if err := f.find(n.Elem, entry, steps, here); err != nil {
			return err
		}
		if chosen.key != "" && len(f.places) == found {
			bare = append(bare, here)
		}
	}
	if len(f.places) > start {
		// A second variable or mount of that name could stand in for the one with the value.
		for _, here := range bare {
			f.record(here, "without the value")
		}
	}
	return nil
}

// identify returns what tells an entry from the others, and how a path shows it
// by key. In a list that is replaced whole, its name stands for a key.
func identify(n *plan.Node, entry reflect.Value, key string) (id, shown string, err error) {
	if n.Kind != plan.List {
		id, _, err = n.Identity(entry)
		key = cmp.Or(key, n.Keys[0].Name)
	} else if id = plan.ObjectOf(entry).Text("name"); id != "" {
		key = cmp.Or(key, "name")
	}
	if key != "" {
		shown = fault.Entry(key, keyText(n, entry, key))
	}
	return id, shown, err
}

// admits reports whether entry is one of those that s chooses, by a key in any case.
func (s step) admits(n *plan.Node, entry reflect.Value) bool {
	if s.key == "" || keyText(n, entry, s.key) == s.value {
		return true
	}
	object := plan.ObjectOf(entry)
	return slices.ContainsFunc(object.MapKeys(), func(key string) bool { return strings.EqualFold(key, s.key) && object.Text(key) == s.value })
}

// keyText knows that a port without a protocol is TCP.
func keyText(n *plan.Node, entry reflect.Value, name string) string {
	text := plan.ObjectOf(entry).Text(name)
	for _, key := range n.Keys {
		if key.Name == name {
			return cmp.Or(text, key.Default)
		}
	}
	return text
}

package apply

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// entry is an entry of the layer's list.
type entry struct {
	*tree.Node
	id    string // its identity
	index int    // its position in the layer
	group *group
}

// slot is an entry of the merged list: the layer's entry laid over the base's.
type slot struct {
	node  *tree.Node // the base's entry and then the merged one; nil if there is none yet
	layer *entry     // It is unlisted if the layer does not list the entry.
	id    string
	place int // the position in the base, or last for a new entry

	rekeyed bool // The layer's entry found the base's by another field than its key.
	dropped bool
}

const last = math.MaxInt

var unlisted = &entry{}

func (s slot) isListed() bool  { return s.layer.Node != nil }
func (s slot) isDropped() bool { return s.dropped }

// keyedList merges a list that has keys, or a set.
func (w *walker) keyedList(s *schema.Schema, merged, layer, order *tree.Node) error {
	entries, err := w.readEntries(s, merged, layer, order)
	if err != nil {
		return err
	}
	slots, repeats, err := w.pair(s, merged.Items, entries)
	if err != nil {
		return err
	}
	onlyPorts := len(merged.Items) == 1 && len(entries) == 1 && s.Elem.Is("core.ServicePort")
	for _, u := range s.Uniques {
		if u.Identifies {
			rekey(slots, u, onlyPorts)
		}
	}
	if slots = slices.DeleteFunc(slots, slot.isDropped); s.Ordered || repeats {
		slots = inLayerOrder(slots)
	}
	for i := range slots {
		// A patch that strategicpatch generated omits what is unchanged. It is known by its $setElementOrder.
		if err := w.mergeSlot(s, &slots[i], order != nil); err != nil {
			return fieldpath.In(err, fieldpath.Index(slots[i].layer.index))
		}
	}
	slots = keepUnique(s, slots, len(merged.Items), len(entries))
	if order != nil {
		if slots, err = w.inElementOrder(s, slots, order); err != nil {
			return fieldpath.InField(err, orderDirective)
		}
	} else if s.Env {
		slots = orderEnv(slots, repeats)
	}
	merged.Items = slices.Grow(merged.Items[:0], len(slots))
	for _, slot := range slots {
		merged.Items = append(merged.Items, slot.node)
	}
	return nil
}

// group is the entries of both sides that have one key.
type group struct {
	base          []int // their positions
	listed, found int   // how many of them the layer has, and how many of those have a slot
	first         int   // the position of the layer's first
}

// pair returns a slot for each of the base's entries, followed by those for the layer's
// new ones. It also reports whether the layer repeats a key.
func (w *walker) pair(s *schema.Schema, base []*tree.Node, entries []entry) (slots []slot, repeats bool, err error) {
	slots = make([]slot, len(base), len(base)+len(entries))
	groups := make(map[string]*group, len(entries))
	all := make([]group, len(entries))
	for i := range entries {
		e := &entries[i]
		if e.group = groups[e.id]; e.group == nil {
			e.group, groups[e.id], all[i].first = &all[i], &all[i], e.index
		} else if w.document && !s.Repeats && !s.IsSet() {
			err = e.Errorf("duplicate key: entry %d has the same %s; join the two", e.group.first, s.Keys[0].Name)
			return nil, false, fieldpath.In(err, fieldpath.Index(e.index))
		}
		e.group.listed++
	}
	for i, node := range base {
		slots[i] = slot{node: node, layer: unlisted, id: tree.Identity(s, node), place: i}
		if g := groups[slots[i].id]; g != nil {
			g.base = append(g.base, i)
		}
	}
	for i := range entries {
		e := &entries[i]
		g := e.group
		places := g.base
		switch g.found++; {
		case g.found > 1 && s.IsSet():
			continue
		case g.listed > 1 && !s.IsSet():
			// They go in as written. The last takes the base's last place, so that later variables see the final value.
			repeats, places = true, nil
			for i := 0; g.found == 1 && i < len(g.base); i++ {
				slots[g.base[i]].dropped = true
			}
			if at := len(g.base) - g.listed + g.found - 1; at >= 0 {
				places = g.base[at : at+1]
			}
		case len(places) > 1:
			places = chooseAmongRepeats(s, base, places, e)
			if err := w.budget.Spend(e.Node, len(places)*e.Size()); err != nil {
				return nil, false, err
			}
		}
		for _, at := range places {
			slots[at].layer, slots[at].dropped = e, false
		}
		if len(places) == 0 {
			slots = append(slots, slot{layer: e, id: e.id, place: last})
		}
	}
	return slots, repeats, nil
}

// chooseAmongRepeats returns which of the base's entries with its key e is laid over.
// That is all of them, unless e has a field that tells them apart, such as a port's name.
func chooseAmongRepeats(s *schema.Schema, base []*tree.Node, places []int, e *entry) []int {
	if s.Env && strings.Contains(e.TextOf("value"), "$("+e.id+")") {
		return places[len(places)-1:] // It would extend the variable again at each place.
	}
	chosen := places
	for _, hint := range s.Hints {
		if text := UniqueText(hint, e.Node); text != "" {
			if at := slices.IndexFunc(places, func(at int) bool { return UniqueText(hint, base[at]) == text }); at >= 0 {
				return places[at : at+1]
			}
			chosen = nil
		}
	}
	return chosen
}

func (w *walker) mergeSlot(s *schema.Schema, slot *slot, generated bool) (err error) {
	if !slot.isListed() {
		return nil
	}
	if slot.layer.group.listed > 1 {
		slot.node = nil // Entries whose key the layer repeats go in as written.
	}
	// A mount's other fields concern its volume, so a mount of another volume inherits none.
	if s.Elem.Is("core.VolumeMount") && !generated && slot.layer.Has("name") && slot.node.Has("name") && slot.node.TextOf("name") != slot.layer.TextOf("name") {
		slot.node.DeleteFunc(func(field *tree.Node) bool { return field.Name != "mountPath" })
	}
	for i := 0; slot.rekeyed && i < len(s.Keys); i++ {
		// What the layer leaves out of a new key is the default, and not the base's.
		if key := s.Keys[i]; key.Default != "" && slot.node.TextOf(key.Name) != key.Default {
			slot.node.Delete(key.Name)
		}
	}
	slot.node, err = w.value(s.Elem, slot.node, slot.layer.Node, nil)
	return err
}

// inLayerOrder lists the layer's entries as it does. A new one goes just before the
// next one that the base has, or last.
func inLayerOrder(slots []slot) []slot {
	var listed, others []slot
	for _, s := range slots {
		if s.isListed() {
			listed = append(listed, s)
		} else {
			others = append(others, s)
		}
	}
	slices.SortStableFunc(listed, func(a, b slot) int { return cmp.Compare(a.layer.index, b.layer.index) })
	places, next := make([]int, len(listed)), last
	for i, s := range slices.Backward(listed) {
		if s.place != last {
			next = s.place
		}
		places[i] = next
	}
	return interleave(listed, places, others)
}

// interleave puts each of the others ahead of the first listed slot that has a later place.
func interleave(listed []slot, places []int, others []slot) []slot {
	slots := make([]slot, 0, len(listed)+len(others))
	for i, s := range listed {
		for len(others) > 0 && others[0].place < places[i] {
			slots, others = append(slots, others[0]), others[1:]
		}
		slots = append(slots, s)
	}
	return append(slots, others...)
}

// inElementOrder carries out a $setElementOrder as strategic merge patch does.
func (w *walker) inElementOrder(s *schema.Schema, slots []slot, order *tree.Node) ([]slot, error) {
	nodes, byID := make([]*tree.Node, len(slots)), map[string][]int{}
	for i, slot := range slots {
		id := tree.Identity(s, slot.node)
		nodes[i], byID[id] = slot.node, append(byID[id], i)
	}
	keys := newKeyReader(w, s, nodes)
	var named []slot
	var places []int
	for i, item := range order.Items {
		id, _, err := keys.target(item)
		if err != nil {
			return nil, order.In(err, "", i)
		}
		for _, at := range byID[id] {
			named, places = append(named, slots[at]), append(places, slots[at].place%last) // Nothing moves ahead of a new entry.
			slots[at].dropped = true
		}
		delete(byID, id)
	}
	return interleave(named, places, slices.DeleteFunc(slots, slot.isDropped)), nil
}

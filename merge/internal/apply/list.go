package apply

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// slot is an entry of the merged list: the layer's entry laid over the base's.
type slot struct {
	node  *tree.Node // first the base's entry or nil, and later the merged entry
	layer *tree.Node // nil if the layer does not list the entry
	id    string     // the identity that the entry's key gives it
	place int        // the position in the base, or last for a new entry

	repeated bool // The layer lists this key more than once.
	rekeyed  bool // The layer's entry matches the base's by another field than its key.
	dropped  bool
}

const last = math.MaxInt

func (s slot) isListed() bool  { return s.layer != nil }
func (s slot) isDropped() bool { return s.dropped }

// keyedList merges a list that has keys, or a set.
func (w *walker) keyedList(s *schema.Schema, merged, layer *tree.Node) {
	order := w.orderOf(layer)
	entries := w.readEntries(s, merged, layer, order)
	slots, repeats := w.pair(s, merged.Items, entries)
	if w.Err != nil {
		return
	}
	onlyPorts := len(merged.Items) == 1 && len(entries) == 1 && s.Elem.Is("core.ServicePort")
	for _, u := range s.Uniques {
		if u.Identifies {
			rekey(slots, u, onlyPorts)
		}
	}
	slots = slices.DeleteFunc(slots, slot.isDropped)
	if s.Ordered || repeats {
		slots = inLayerOrder(slots)
	}
	for i, slot := range slots {
		if slot.isListed() {
			// Only a patch that strategicpatch generated is likely to have a $setElementOrder.
			slots[i].node = w.value(s.Elem, inheritedBy(s, slot, order != nil), slot.layer)
		}
	}
	slots = keepUnique(s, slots, len(merged.Items), len(entries))
	if order != nil {
		slots = w.inElementOrder(s, slots, order)
	} else if s.Env {
		slots = orderEnv(slots, repeats)
	}
	merged.Items = slices.Grow(merged.Items[:0], len(slots))
	for _, slot := range slots {
		merged.Items = append(merged.Items, slot.node)
	}
}

// group is the entries of both sides that have the same key.
type group struct {
	base           []int // the positions of the base's entries
	listed, paired int   // how many entries the layer has, and how many of those have a slot
	first          int32 // the position of the layer's first entry
}

// pair returns a slot for each of the base's entries, followed by a slot for each of the
// layer's new entries. It also reports whether the layer repeats a key.
func (w *walker) pair(s *schema.Schema, base []*tree.Node, entries []slot) (slots []slot, repeats bool) {
	slots = make([]slot, len(base), len(base)+len(entries))
	groups, all := make(map[string]*group, len(entries)), make([]group, len(entries))
	for i, e := range entries {
		switch g := groups[e.id]; {
		case g == nil:
			all[i], groups[e.id] = group{listed: 1, first: e.layer.Position}, &all[i]
		case s.IsSet():
		case w.document && !s.Repeats:
			w.Failf(e.layer, "duplicate key: entry %d has the same %s; join the two", g.first, s.Keys[0].Name)
		default:
			g.listed++
		}
	}
	for i, node := range base {
		slots[i] = slot{node: node, id: tree.Identity(s, node), place: i}
		if g := groups[slots[i].id]; g != nil {
			g.base, slots[i].dropped = append(g.base, i), g.listed > 1
		}
	}
	for _, e := range entries {
		g := groups[e.id]
		places := g.base
		switch g.paired++; {
		case g.paired > g.listed:
			continue // A set has each value once.
		case g.listed > 1:
			// These entries replace the base's. The last one takes the base's last position,
			// so that later variables see the final value.
			repeats, e.repeated, places = true, true, nil
			if at := len(g.base) - g.listed + g.paired - 1; at >= 0 {
				places = g.base[at : at+1]
			}
		case len(places) > 1:
			places = chooseAmongRepeats(s, base, places, e)
			if w.document {
				w.Spend(e.layer, len(places)*e.layer.Size())
			}
		}
		for _, at := range places {
			slots[at].layer, slots[at].repeated, slots[at].dropped = e.layer, e.repeated, false
		}
		if len(places) == 0 {
			slots = append(slots, e)
		}
	}
	return slots, repeats
}

// chooseAmongRepeats returns the places that e is laid over, if the base has e's key at several.
// Those are all of them, unless e has a field that tells them apart, such as a port's name.
func chooseAmongRepeats(s *schema.Schema, base []*tree.Node, places []int, e slot) []int {
	if s.Env && strings.Contains(e.layer.TextOf("value"), "$("+e.id+")") {
		return places[len(places)-1:] // Otherwise the variable would be extended again at each place.
	}
	chosen := places
	for _, hint := range s.Hints {
		if text := UniqueText(hint, e.layer); text != "" {
			if at := slices.IndexFunc(places, func(at int) bool { return UniqueText(hint, base[at]) == text }); at >= 0 {
				return places[at : at+1]
			}
			chosen = nil
		}
	}
	return chosen
}

// inheritedBy returns what the layer's entry in a slot inherits from the base's entry, or nil.
// generated says that the layer omits all that is unchanged, as strategicpatch's patches do.
func inheritedBy(s *schema.Schema, slot slot, generated bool) *tree.Node {
	if slot.repeated {
		return nil
	}
	// A mount's other fields are about its volume, so a mount of another volume inherits none of them.
	if s.Elem.Is("core.VolumeMount") && !generated && slot.layer.Has("name") && slot.node.Has("name") && slot.node.TextOf("name") != slot.layer.TextOf("name") {
		slot.node.DeleteFunc(func(field *tree.Node) bool { return field.Name != "mountPath" })
	}
	for _, key := range s.Keys {
		// If the layer leaves out part of a new key, it means the default and not the base's value.
		if slot.rekeyed && key.Default != "" && slot.node.TextOf(key.Name) != key.Default {
			slot.node.Delete(key.Name)
		}
	}
	return slot.node
}

// inLayerOrder puts the layer's entries in the layer's order. A new entry goes just before
// the next listed entry that the base has, or else last.
func inLayerOrder(slots []slot) []slot {
	listed := slices.DeleteFunc(slices.Clone(slots), func(s slot) bool { return !s.isListed() })
	slices.SortStableFunc(listed, func(a, b slot) int { return cmp.Compare(a.layer.Position, b.layer.Position) })
	places, next := make([]int, len(listed)), last
	for i, s := range slices.Backward(listed) {
		if s.place != last {
			next = s.place
		}
		places[i] = next
	}
	return interleave(listed, places, slices.DeleteFunc(slots, slot.isListed))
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

// inElementOrder applies a $setElementOrder as strategic merge patch does.
func (w *walker) inElementOrder(s *schema.Schema, slots []slot, order *tree.Node) []slot {
	nodes, byID := make([]*tree.Node, len(slots)), map[string][]int{}
	for i, slot := range slots {
		id := tree.Identity(s, slot.node)
		nodes[i], byID[id] = slot.node, append(byID[id], i)
	}
	keys := w.keysOf(s, nodes)
	var named []slot
	var places []int
	for _, item := range order.Items {
		// Generated orders give only the first part of a key, so a later part may be ambiguous.
		id, missing := keys.target(item)
		if missing != "" && missing == s.Keys[0].Name {
			w.Failf(item, lacksKey, missing)
		}
		for _, at := range byID[id] {
			named, places = append(named, slots[at]), append(places, slots[at].place%last) // Nothing moves ahead of a new entry.
			slots[at].dropped = true
		}
		delete(byID, id)
	}
	return interleave(named, places, slices.DeleteFunc(slots, slot.isDropped))
}

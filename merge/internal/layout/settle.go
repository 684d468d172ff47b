package layout

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Settle returns the merged list without what its entries may no longer inherit
// from the base, because it is unique and another entry has it (rule 5).
func (l Lists) Settle(merged reflect.Value, slots []Slot) reflect.Value {
	if len(l.Plan.Uniques) == 0 {
		return merged
	}
	for i, s := range slots {
		for _, key := range l.Plan.Keys {
			// What the layer left out of a key is the default, not the base's.
			if s.rekeyed && key.Default != "" && key.String(l.Layer.Index(int(s.Source))) == "" && key.String(merged.Index(i)) != key.Default {
				plan.ObjectOf(merged.Index(i)).Clear(key.Name)
			}
		}
	}
	dropped := make([]bool, len(slots))
	for _, u := range l.Plan.Uniques {
		l.keepUnique(u, merged, slots, dropped)
	}
	var kept []int
	for i := range slots {
		if !dropped[i] {
			kept = append(kept, i)
		}
	}
	for _, i := range kept {
		wasAlone := slots[i].Base != None && l.Base.Len() == 1 || slots[i].Base == None && l.Layer.Len() == 1
		if l.Plan.Named && len(kept) > 1 && wasAlone {
			namePort(plan.ObjectOf(merged.Index(i)))
		}
	}
	if len(kept) < len(slots) {
		return plan.Permuted(merged, kept)
	}
	return merged
}

// The claims that an entry can have on a unique value, from the weakest.
const (
	broughtAlong = iota // inherited from under another key
	inherited
	written // by the layer
)

// keepUnique leaves each value of u to the entries with the best claim. Equal
// claims come from an input that is not valid, which passes through.
func (l Lists) keepUnique(u plan.Unique, merged reflect.Value, slots []Slot, dropped []bool) {
	claim := func(s Slot) int {
		switch {
		case s.Source != None && u.Text(l.Layer.Index(int(s.Source))) != "":
			return written
		case s.rekeyed:
			return broughtAlong
		}
		return inherited
	}
	best := map[string]int{}
	for i, s := range slots {
		if text := u.Text(merged.Index(i)); text != "" && !dropped[i] {
			best[text] = max(best[text], claim(s))
		}
	}
	for i, s := range slots {
		switch {
		case claim(s) >= best[u.Text(merged.Index(i))]:
		case s.Source == None && u.Identifies:
			dropped[i] = true
		default:
			plan.ObjectOf(merged.Index(i)).Clear(u.Fields[0])
		}
	}
}

// namePort avoids prefixes like tcp-, by which service meshes pick a protocol.
func namePort(port plan.Object) {
	if port.Text("name") == "" {
		protocol := strings.ToLower(port.Text("protocol"))
		port.SetText("name", strings.TrimSuffix("port-"+port.Text("port")+"-"+cmp.Or(protocol, "tcp"), "-tcp"))
	}
}

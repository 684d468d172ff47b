package layout

import (
	"cmp"
	"reflect"
	"slices"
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
		if again := l.keepUnique(u, merged, slots, dropped); again {
			l.keepUnique(u, merged, slots, dropped)
		}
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
	broughtAlong = iota // inherited, and changed in part by the layer
	inherited
	completed // written by the layer, and inherited in part
	written
)

// keepUnique leaves each value of u to the entries with the best claim. Equal
// claims by one input mean that it is not valid, which passes through. It reports
// whether an entry fell back on the layer's own value, which another may have.
func (l Lists) keepUnique(u plan.Unique, merged reflect.Value, slots []Slot, dropped []bool) (fellBack bool) {
	texts, claims := make([]string, len(slots)), make([]int, len(slots))
	best := map[string]int{} // the first entry with the best claim
	for i, s := range slots {
		if texts[i] = u.Text(merged.Index(i)); texts[i] == "" || dropped[i] {
			continue
		}
		claims[i] = l.claim(u, s, texts[i])
		if rival, taken := best[texts[i]]; !taken || claims[i] > claims[rival] {
			best[texts[i]] = i
		}
	}
	for i, s := range slots {
		switch winner, taken := best[texts[i]]; {
		case !taken, i == winner:
		case claims[i] == claims[winner] && (claims[i] == inherited || claims[i] == written && s.Source != slots[winner].Source):
		case s.Source == None && u.Identifies:
			dropped[i] = true
		case claims[i] == completed:
			plan.ObjectOf(merged.Index(i)).Clear(slices.DeleteFunc(slices.Clone(u.Fields), plan.ObjectOf(l.Layer.Index(int(s.Source))).Sets)...)
			fellBack = true
		default:
			plan.ObjectOf(merged.Index(i)).Clear(u.Fields[0])
		}
	}
	return fellBack
}

func (l Lists) claim(u plan.Unique, s Slot, text string) int {
	if s.Source == None {
		return inherited
	}
	entry := l.Layer.Index(int(s.Source))
	changes := func(field string) bool {
		return plan.ObjectOf(entry).Sets(field) && !slices.ContainsFunc(l.Plan.Keys, func(key plan.Key) bool { return key.Name == field })
	}
	switch own := u.Text(entry); {
	case own == text:
		return written
	case own != "":
		return completed
	case s.rekeyed, slices.ContainsFunc(u.Fields, changes):
		return broughtAlong
	}
	return inherited
}

// namePort avoids prefixes like tcp-, by which service meshes pick a protocol.
func namePort(port plan.Object) {
	if port.Text("name") == "" {
		protocol := strings.ToLower(port.Text("protocol"))
		port.SetText("name", strings.TrimSuffix("port-"+port.Text("port")+"-"+cmp.Or(protocol, "tcp"), "-tcp"))
	}
}

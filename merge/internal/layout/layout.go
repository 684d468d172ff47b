// Package layout decides, for Overlay and Patch alike, which of a layer's
// entries meets which of the base's in a keyed list, and where each ends up.
package layout

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// None stands for a position that a Slot lacks.
const None = -1

// Slot is an entry of the merged list: the layer's entry at Source, laid over
// the base's at Base.
type Slot struct {
	Base, Source int32
	lead         int32 // how far ahead of Source the layer first has the key, in env
	Replaces     bool  // the base's entry gives only its place
	rekeyed      bool  // it was found by another field than its key
}

// Inherits reports whether the entry starts out as the base's.
func (s Slot) Inherits() bool { return s.Base != None && !s.Replaces }

// Lists is the two sides of a merge. Layer may be invalid unless ReadsEntries.
type Lists struct {
	Plan        *plan.Node
	Base, Layer reflect.Value
}

// ReadsEntries reports whether the keys alone do not decide the layout.
func ReadsEntries(n *plan.Node, repeats bool) bool { return repeats && n.Repeats || len(n.Uniques) > 0 }

// Refine corrects what Pair made of keys, where Kubernetes or an option says more.
func (l Lists) Refine(slots []Slot, keys []Key, repeats bool) (_ []Slot, err error) {
	if repeats && l.Plan.EnvValue != nil {
		slots, err = l.repeatEnv(slots, keys)
	} else if repeats && l.Plan.Repeats {
		slots, err = l.repeat(keys)
	}
	if err != nil {
		return nil, err
	}
	for _, u := range l.Plan.Uniques {
		if u.Identifies {
			slots = l.rekey(slots, u)
		}
	}
	if l.Plan.Ordered {
		slots = inLayerOrder(slots)
	}
	return slots, nil
}

// rekey puts a new entry in the place of the base's with the same u, as when a
// named port gets another number.
func (l Lists) rekey(slots []Slot, u plan.Unique) []Slot {
	identity := func(entry reflect.Value) string {
		text := u.Text(entry)
		if text == "" && l.Plan.Named && l.Base.Len() == 1 && l.Layer.Len() == 1 {
			// A port without a name is the only one, so the two are the same port.
			return "only " + cmp.Or(plan.ObjectOf(entry).Text("protocol"), "TCP")
		}
		return text
	}
	free := map[string]int{}
	kept := slots[:0]
	for _, s := range slots { // the base's come first
		if s.Source == None {
			free[identity(l.Base.Index(int(s.Base)))] = len(kept)
		} else if s.Base == None {
			text := identity(l.Layer.Index(int(s.Source)))
			if at, found := free[text]; found && text != "" {
				kept[at].Source, kept[at].rekeyed = s.Source, true
				delete(free, text)
				continue
			}
		}
		kept = append(kept, s)
	}
	return kept
}

// inLayerOrder lists the layer's entries as it does. A new one goes just before
// the next that the base has, or last. The base's others stay ahead of what they
// were ahead of.
func inLayerOrder(slots []Slot) []Slot {
	others := slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return s.Source != None })
	listed := slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return s.Source == None })
	slices.SortStableFunc(listed, func(a, b Slot) int { return cmp.Compare(a.Source, b.Source) })
	places, next := make([]int32, len(listed)), int32(math.MaxInt32)
	for i, s := range slices.Backward(listed) {
		if s.Base != None {
			next = s.Base
		}
		places[i] = next
	}
	ordered := make([]Slot, 0, len(slots))
	for i, s := range listed {
		for len(others) > 0 && others[0].Base < places[i] {
			ordered, others = append(ordered, others[0]), others[1:]
		}
		ordered = append(ordered, s)
	}
	return append(ordered, others...)
}

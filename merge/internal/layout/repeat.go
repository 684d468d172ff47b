package layout

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// group is the positions of the entries with one key.
type group struct{ base, layer []int32 }

// table is a layout in the making: a slot for each of the base's entries, and
// for each position in the layer, the entry that is added there.
type table struct{ base, added []Slot }

func (l Lists) groups(keys []Key) ([]group, table) {
	baseLen := l.Base.Len()
	first := make([]int32, len(keys))
	findFirsts(keys, first)
	groups, slots := make([]group, len(keys)), make([]Slot, len(keys))
	for i, at := range first {
		if slots[i] = (Slot{Base: None, Source: None}); i < baseLen {
			slots[i].Base = int32(i)
			groups[at].base = append(groups[at].base, int32(i))
		} else {
			groups[at].layer = append(groups[at].layer, int32(i-baseLen))
		}
	}
	return slices.DeleteFunc(groups, func(g group) bool { return g.layer == nil }), table{slots[:baseLen], slots[baseLen:]}
}

func (t table) slots() []Slot {
	return slices.DeleteFunc(slices.Concat(t.base, t.added), func(s Slot) bool { return s.Base == None && s.Source == None })
}

// repeat lays out a list whose entries may share a key, so that none of the
// layer's is lost (rule 5).
func (l Lists) repeat(keys []Key) ([]Slot, error) {
	groups, t := l.groups(keys)
	for _, g := range groups {
		place := g.layer[0]
		if covered, err := l.lastCovers(g.layer); err != nil {
			return nil, err
		} else if covered {
			g.layer = g.layer[len(g.layer)-1:]
		}
		var err error
		switch source := g.layer[0]; {
		case len(g.layer) == 1 && len(g.base) == 0:
			t.added[place].Source = source
		case len(g.layer) == 1 && len(g.base) == 1:
			t.base[g.base[0]].Source = source
		default:
			err = l.pairUp(g, t)
		}
		if err != nil {
			return nil, err
		}
	}
	return t.slots(), nil
}

// pairUp pairs entries that are alike, and then the rest in their order. An entry
// that is alone in the layer and has nothing to tell it by meets all of the base's.
func (l Lists) pairUp(g group, t table) error {
	alone := len(g.layer) == 1
	general := alone && !slices.ContainsFunc(l.Plan.Hints, func(hint plan.Unique) bool { return hint.Text(l.Layer.Index(int(g.layer[0]))) != "" })
	var likenesses []func(reflect.Value) (string, error)
	if !general || !l.onlyAdds(g) {
		likenesses = append(likenesses, plan.Encode)
	}
	for _, hint := range l.Plan.Hints {
		likenesses = append(likenesses, func(entry reflect.Value) (string, error) { return hint.Text(entry), nil })
	}
	for _, likeness := range likenesses {
		if err := l.pairAlike(&g, t, likeness); err != nil {
			return err
		}
	}
	for i, source := range g.layer {
		switch {
		case general:
			for _, at := range g.base {
				t.base[at].Source = source
			}
		case !alone && i < len(g.base):
			t.base[g.base[i]].Source, t.base[g.base[i]].Replaces = source, !l.Plan.Additive
		default:
			t.added[source].Source = source
		}
	}
	return nil
}

// onlyAdds reports whether the layer's one entry takes nothing from any of the base's.
func (l Lists) onlyAdds(g group) bool {
	said, err := l.statements(l.Layer.Index(int(g.layer[0])))
	return err == nil && (len(said) == 0 || !slices.ContainsFunc(g.base, func(at int32) bool {
		theirs, err := l.statements(l.Base.Index(int(at)))
		return err != nil || !said.IsSuperset(theirs)
	}))
}

// pairAlike takes the entries that it pairs out of g.
func (l Lists) pairAlike(g *group, t table, likeness func(reflect.Value) (string, error)) error {
	if len(g.base) == 0 {
		return nil
	}
	waiting := map[string][]int32{}
	for _, at := range g.base {
		text, err := likeness(l.Base.Index(int(at)))
		if err != nil {
			return fault.InIndex(err, int(at))
		}
		waiting[text] = append(waiting[text], at)
	}
	unpaired := g.layer[:0]
	for _, source := range g.layer {
		text, err := likeness(l.Layer.Index(int(source)))
		if err != nil {
			return fault.InIndex(err, int(source))
		}
		if alike := waiting[text]; text != "" && len(alike) > 0 {
			t.base[alike[0]].Source, waiting[text] = source, alike[1:]
		} else {
			unpaired = append(unpaired, source)
		}
	}
	g.layer, g.base = unpaired, slices.DeleteFunc(g.base, func(at int32) bool { return t.base[at].Source != None })
	return nil
}

// lastCovers reports whether the last of the layer's entries says all that the others say.
func (l Lists) lastCovers(sources []int32) (bool, error) {
	if len(sources) == 1 {
		return true, nil
	}
	var last sets.Set[string]
	for _, source := range slices.Backward(sources) {
		said, err := l.statements(l.Layer.Index(int(source)))
		if err != nil {
			return false, fault.InIndex(err, int(source))
		}
		if last == nil {
			last = said
		} else if !last.IsSuperset(said) {
			return false, nil
		}
	}
	return true, nil
}

// statements has one for each value of an additive entry, and else one in all.
func (l Lists) statements(entry reflect.Value) (sets.Set[string], error) {
	text, err := plan.Encode(entry)
	var fields map[string]any
	if !l.Plan.Additive || err != nil || json.Unmarshal([]byte(text), &fields) != nil {
		return sets.New(text), err
	}
	for _, key := range l.Plan.Keys {
		delete(fields, key.Name)
	}
	said := sets.New[string]()
	for name, field := range fields {
		values, isList := field.([]any)
		if !isList {
			values = []any{field}
		}
		for _, value := range values {
			said.Insert(fmt.Sprint(name, "=", value))
		}
	}
	return said, nil
}

package layout

import (
	"encoding/json"
	"fmt"
	"maps"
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
		if err := l.place(g, t); err != nil {
			return nil, err
		}
	}
	return t.slots(), nil
}

// place lays the last of the layer's entries over all of the base's, as in any
// list, unless that would lose or repeat something.
func (l Lists) place(g group, t table) error {
	first, last := g.layer[0], g.layer[len(g.layer)-1]
	if len(g.layer) > 1 || len(g.base) > 1 {
		layer, err := l.readings(l.Layer, g.layer)
		if err != nil {
			return err
		}
		if layer[len(layer)-1].coversAll(layer) {
			g.layer = []int32{last}
		}
		if (len(g.layer) > 1 || len(g.base) > 1) && !l.baseMakesUp(g, layer) {
			return l.pairUp(g, t)
		}
	}
	for _, at := range g.base {
		t.base[at].Source = last
	}
	if len(g.base) == 0 {
		t.added[first].Source = last
	}
	return nil
}

// baseMakesUp reports whether the base's entries, with the last of the layer's
// laid over each, say all that the layer says and can still be told apart.
func (l Lists) baseMakesUp(g group, layer []reading) bool {
	// With several on both sides, each is meant for one, unless the last changes none.
	bare := len(layer[len(layer)-1]) == 0 && !plan.ObjectOf(l.Layer.Index(int(g.layer[len(g.layer)-1]))).Sets("protocol")
	if !l.Plan.Additive || len(g.base) > 1 && len(g.layer) > 1 && (!bare || len(g.base) > Short) {
		return false
	}
	base, err := l.readings(l.Base, g.base)
	last, merged := layer[len(layer)-1], make([]reading, len(base))
	picksOne := len(base) > 1 && slices.ContainsFunc(base, func(was reading) bool { return reflect.DeepEqual(was, last) })
	told := sets.New[string]()
	for i, was := range base {
		merged[i] = maps.Clone(was)
		maps.Copy(merged[i], last)
		if picksOne && !merged[i].covers(was) {
			return false
		}
		for _, hint := range l.Plan.Hints {
			text := merged[i].text(hint)
			if text != "" && (told.Has(text) || len(g.layer) > 1 && last.text(hint) == "" && was.text(hint) != text) {
				return false
			}
			told.Insert(text)
		}
	}
	return err == nil && !slices.ContainsFunc(layer, func(entry reading) bool {
		return !slices.ContainsFunc(merged, func(m reading) bool { return m.covers(entry) })
	})
}

// pairUp pairs entries that are alike, and then the rest in their order. An entry
// that is alone in the layer and has nothing to tell it by meets all of the base's.
func (l Lists) pairUp(g group, t table) error {
	alone := len(g.layer) == 1
	general := alone && !slices.ContainsFunc(l.Plan.Hints, func(hint plan.Unique) bool { return hint.Text(l.Layer.Index(int(g.layer[0]))) != "" })
	likenesses := []func(reflect.Value) (string, error){plan.Encode}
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

// reading is what an entry says beside its key: the fields of an additive entry,
// with lists as sets, and else its whole text as one field.
type reading map[string]any

func (l Lists) readings(list reflect.Value, positions []int32) ([]reading, error) {
	readings := make([]reading, len(positions))
	for i, at := range positions {
		text, err := plan.Encode(list.Index(int(at)))
		if err != nil {
			return nil, fault.InIndex(err, int(at))
		}
		if !l.Plan.Additive || json.Unmarshal([]byte(text), &readings[i]) != nil || readings[i] == nil {
			readings[i] = reading{"": text}
		}
		for _, key := range l.Plan.Keys {
			delete(readings[i], key.Name)
		}
		for name, field := range readings[i] {
			if values, isList := field.([]any); isList {
				set := sets.New[string]()
				for _, value := range values {
					set.Insert(fmt.Sprint(value))
				}
				readings[i][name] = set
			}
		}
	}
	return readings, nil
}

func (r reading) text(u plan.Unique) string { return u.Text(reflect.ValueOf(r)) }

func (r reading) covers(other reading) bool {
	for name, field := range other {
		own, _ := r[name].(sets.Set[string])
		if values, isList := field.(sets.Set[string]); isList && !own.IsSuperset(values) || !isList && !reflect.DeepEqual(r[name], field) {
			return false
		}
	}
	return true
}

func (r reading) coversAll(others []reading) bool {
	return !slices.ContainsFunc(others, func(other reading) bool { return !r.covers(other) })
}

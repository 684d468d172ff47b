package layout

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/envorder"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// OrderEnv moves the variables of a merged list ahead of the layer's references
// to them (rule 6). value returns the value of the layer's entry.
func OrderEnv(n *plan.Node, merged reflect.Value, slots []Slot, value func(source int) string) {
	overridden := func(s Slot) bool { return s.Source != None && envorder.HasReference(value(int(s.Source))) }
	if !slices.ContainsFunc(slots, overridden) {
		return
	}
	vars := make([]envorder.Var, len(slots))
	for i, s := range slots {
		entry := merged.Index(i)
		vars[i] = envorder.Var{Name: n.Keys[0].String(entry), Value: n.EnvValue.String(entry), Overridden: overridden(s)}
		vars[i].Listed, vars[i].FirstListed = int(s.Source), int(s.Source-s.lead)
	}
	merged.Set(plan.Permuted(merged, envorder.Sort(vars)))
}

// envLists is the two sides of an env list.
type envLists struct{ base, layer []envorder.Var }

// repeatEnv lays out an env list in which a side repeats a name (rule 5). It
// returns collapsed, which has the last of the layer's for each name, unless that
// would give one of the layer's variables another value.
func (l Lists) repeatEnv(collapsed []Slot, keys []Key) ([]Slot, error) {
	base, baseErr := l.vars(l.Base)
	layer, layerErr := l.vars(l.Layer)
	if err := cmp.Or(baseErr, layerErr); err != nil {
		return nil, err
	}
	groups, t := l.groups(keys)
	atRisk := func(g group) bool { return len(g.layer) > 1 || len(g.base) > 1 && refers(layer[g.layer[0]]) }
	if !slices.ContainsFunc(layer, refers) || !slices.ContainsFunc(groups, atRisk) {
		return collapsed, nil
	}
	asWritten, lead := make([]Slot, len(layer)), make([]int32, len(layer))
	for _, g := range groups {
		t.alignEnds(g)
		for _, source := range g.layer {
			asWritten[source], lead[source] = Slot{Base: None, Source: source}, source-g.layer[0]
		}
	}
	alone, _ := Pair(keys[len(base):], 0, nil)
	alone, led := withLeads(alone, lead), withLeads(collapsed, lead)
	e, slots := envLists{base, layer}, led
	switch {
	case !e.alike(alone, asWritten): // without the base, so that a second application decides the same
		slots = e.keepAll(t.slots(), groups, asWritten)
	case e.alike(led, asWritten):
	case slices.Equal(base, layer):
		slots = t.slots()
	default:
		slots = e.extendOnce(led)
	}
	if !slices.ContainsFunc(groups, func(g group) bool { return len(g.base) > 1 }) && e.alike(collapsed, slots) {
		return collapsed, nil
	}
	return slots, nil
}

// withLeads lets the last of the layer's repeats count as listed where the first is.
func withLeads(slots []Slot, lead []int32) []Slot {
	slots = slices.Clone(slots)
	for i, s := range slots {
		if s.Source != None {
			slots[i].lead = lead[s.Source]
		}
	}
	return slots
}

func refers(v envorder.Var) bool { return envorder.HasReference(v.Value) }

// keepAll puts slots in the layer's order, unless the base's will do. Then what
// rule 6 moved in an earlier application stays where it is.
func (e envLists) keepAll(slots []Slot, groups []group, asWritten []Slot) []Slot {
	others := slices.DeleteFunc(slices.Clone(slots), func(s Slot) bool { return s.Source != None })
	lacksPlaces := func(g group) bool { return len(g.base) > 0 && len(g.base) < len(g.layer) }
	if !slices.ContainsFunc(groups, lacksPlaces) && e.alike(slots, slices.Concat(asWritten, others)) {
		return slots
	}
	return inLayerOrder(slots)
}

// extendOnce drops the base's repeats if laying a value like $(P):b over each of
// them would extend P more than once.
func (e envLists) extendOnce(collapsed []Slot) []Slot {
	seen := make([]bool, len(e.layer))
	once := slices.DeleteFunc(slices.Clone(collapsed), func(s Slot) (again bool) {
		if s.Source != None && refers(e.layer[s.Source]) {
			again, seen[s.Source] = seen[s.Source], true
		}
		return again
	})
	if e.alike(collapsed, once) {
		return collapsed
	}
	return once
}

// alike reports whether two layouts give the layer's variables the same values.
func (e envLists) alike(a, b []Slot) bool {
	ofA, ofB := e.expand(a), e.expand(b)
	return !slices.ContainsFunc(e.layer, func(v envorder.Var) bool { return ofA[v.Name] != ofB[v.Name] })
}

// alignEnds gives the layer's entries of g the last places of the base's, so that
// later variables see the final value, and drops the base's others.
func (t table) alignEnds(g group) {
	surplus := len(g.base) - len(g.layer)
	for _, at := range g.base[:max(surplus, 0)] {
		t.base[at].Base = None
	}
	for i, source := range g.layer {
		if i+surplus < 0 {
			t.added[source].Source = source
		} else {
			s := &t.base[g.base[i+surplus]]
			s.Source, s.Replaces = source, i < len(g.layer)-1
		}
	}
}

// vars gives a variable with a valueFrom a value that stands for that source.
func (l Lists) vars(list reflect.Value) ([]envorder.Var, error) {
	vars := make([]envorder.Var, list.Len())
	for i := range vars {
		entry := list.Index(i)
		vars[i] = envorder.Var{Name: l.Plan.Keys[0].String(entry), Value: l.Plan.EnvValue.String(entry)}
		if vars[i].Value == "" && plan.ObjectOf(entry).Sets("valueFrom") {
			text, err := plan.Encode(entry)
			if err != nil {
				return nil, fault.InIndex(err, i)
			}
			vars[i].Value = text
		}
	}
	return vars, nil
}

func (e envLists) expand(slots []Slot) map[string]envorder.Digest {
	vars := make([]envorder.Var, len(slots))
	for i, s := range slots {
		if s.Source != None && (e.layer[s.Source].Value != "" || !s.Inherits()) {
			vars[i] = e.layer[s.Source]
			vars[i].Overridden = true
		} else {
			vars[i] = e.base[s.Base]
		}
		vars[i].Listed, vars[i].FirstListed = int(s.Source), int(s.Source-s.lead)
	}
	return envorder.Expand(vars)
}

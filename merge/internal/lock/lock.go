// Package lock finds the locked values that a layer touched. It compares the
// result with the base, so it does not matter by what means the layer did so.
package lock

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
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
		before, after := newFinder(inBase), newFinder(inResult)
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

// field is the place of the object's field that is, or is a twin of, the locked one.
func (p place) field(object reflect.Value, name, locked string) place {
	if plan.ObjectOf(object).Text(name) == "" {
		locked = name // only plain twins read alike: the same text in data and stringData does not
	}
	return p.within(name, locked, fault.Step(name))
}

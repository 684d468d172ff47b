// Package envorder keeps $(VAR) references working in a merged env list. The
// kubelet expands a reference only if VAR stands earlier.
package envorder

import (
	"slices"
	"strings"
)

// Var is an entry of the merged list.
type Var struct {
	Name, Value string
	Listed      int  // its position in the overlay, or -1
	FirstListed int  // that of the first of the repeats which it stands for
	Overridden  bool // Value comes from the overlay
}

// HasReference is a quick test that spares most lists a call to Sort.
func HasReference(value string) bool { return strings.Contains(value, "$(") }

// NextReference returns the first name that value refers to, and the text after it.
func NextReference(value string) (name, rest string, found bool) {
	for {
		at := strings.IndexByte(value, '$')
		switch value = value[at+1:]; {
		case at < 0:
			return "", "", false
		case strings.HasPrefix(value, "$"):
			value = value[1:]
		case strings.HasPrefix(value, "("):
			return strings.Cut(value[1:], ")")
		}
	}
}

// Sort returns the positions of vars in their final order.
func Sort(vars []Var) []int {
	s := sorter{
		needs:  dependencies(vars),
		states: make([]state, len(vars)),
		order:  make([]int, 0, len(vars)),
	}
	var moved []int
	for user, v := range vars {
		moved = moved[:0]
		for _, needed := range s.needs[user] {
			if v.Overridden && vars[needed].FirstListed < v.Listed && !s.reachesCycle(needed) {
				moved = s.gather(moved, needed)
			}
		}
		slices.Sort(moved)
		for _, i := range moved {
			s.placeAfterNeeds(i)
		}
		s.place(user)
	}
	return s.order
}

// dependencies lists, for each variable, the positions of those it refers to.
func dependencies(vars []Var) [][]int {
	first := make(map[string]int, len(vars))
	for i, v := range slices.Backward(vars) {
		first[v.Name] = i
	}
	needs := make([][]int, len(vars))
	lastUser := make([]int, len(vars)) // a position plus one
	for i, v := range vars {
		for name, rest, ok := NextReference(v.Value); ok; name, rest, ok = NextReference(rest) {
			if at, defined := first[name]; defined && name != v.Name && lastUser[at] != i+1 {
				needs[i], lastUser[at] = append(needs[i], at), i+1
			}
		}
		slices.Sort(needs[i])
	}
	return needs
}

type state struct{ visited, acyclic, gathered, placed bool }

type sorter struct {
	needs  [][]int
	states []state
	order  []int
}

func (s *sorter) reachesCycle(i int) bool {
	if st := &s.states[i]; !st.visited {
		st.visited = true // until acyclic is set, meeting i again is a cycle
		st.acyclic = !slices.ContainsFunc(s.needs[i], s.reachesCycle)
	}
	return !s.states[i].acyclic
}

// gather adds i and all it depends on, as far as they still stand later.
func (s *sorter) gather(moved []int, i int) []int {
	if s.states[i].gathered || s.states[i].placed {
		return moved
	}
	s.states[i].gathered = true
	for _, needed := range s.needs[i] {
		moved = s.gather(moved, needed)
	}
	return append(moved, i)
}

func (s *sorter) placeAfterNeeds(i int) {
	if s.states[i].placed {
		return
	}
	for _, needed := range s.needs[i] {
		s.placeAfterNeeds(needed)
	}
	s.place(i)
}

func (s *sorter) place(i int) {
	if !s.states[i].placed {
		s.states[i].placed = true
		s.order = append(s.order, i)
	}
}

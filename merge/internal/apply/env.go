package apply

import (
	"slices"
	"strings"
)

// orderEnv moves each variable ahead of the layer's references to it, since the kubelet expands
// $(VAR) only if VAR comes earlier. With pinned, the variables that the layer lists do not move.
func orderEnv(slots []slot, pinned bool) []slot {
	refers := func(s slot) bool { return strings.Contains(s.layer.TextOf("value"), "$(") }
	if !slices.ContainsFunc(slots, refers) {
		return slots
	}
	sorter := envSorter{slots: slots, vars: make([]variable, len(slots)), sorted: make([]slot, 0, len(slots))}
	sorter.findNeeds(pinned)
	for user, s := range slots {
		var moved []int
		for _, needed := range sorter.vars[user].needs {
			listedLater := s.isListed() && slots[needed].isListed() && slots[needed].layer.Position >= s.layer.Position
			if s.layer.Has("value") && !listedLater && !sorter.reachesCycle(needed) {
				moved = sorter.gather(moved, needed)
			}
		}
		slices.Sort(moved)
		for _, i := range moved {
			sorter.placeAfterNeeds(i)
		}
		sorter.place(user)
	}
	return sorter.sorted
}

type envSorter struct {
	slots, sorted []slot
	vars          []variable // one for each of slots
}

type variable struct {
	needs []int // the positions of the variables that it refers to

	visited, acyclic, gathered, placed bool
}

func (s *envSorter) findNeeds(pinned bool) {
	first := make(map[string]int, len(s.slots))
	for i, slot := range slices.Backward(s.slots) {
		first[slot.id] = i
	}
	for i, slot := range s.slots {
		var needs []int
		for name, rest := nextReference(slot.node.TextOf("value")); rest != ""; name, rest = nextReference(rest) {
			if at, defined := first[name]; defined && name != slot.id && (!pinned || !s.slots[at].isListed()) {
				needs = append(needs, at)
			}
		}
		slices.Sort(needs)
		s.vars[i].needs = slices.Compact(needs)
	}
}

// nextReference returns the first name that value refers to, and the text from its
// closing parenthesis on. $$ is an escaped dollar sign.
func nextReference(value string) (name, rest string) {
	for {
		_, after, found := strings.Cut(value, "$")
		if !found {
			return "", ""
		}
		if strings.HasPrefix(after, "(") {
			name, _, _ = strings.Cut(after[1:], ")")
			return name, after[1+len(name):]
		}
		value = strings.TrimPrefix(after, "$")
	}
}

func (s *envSorter) reachesCycle(i int) bool {
	v := &s.vars[i]
	if !v.visited {
		v.visited = true // Until acyclic is set, meeting i again is a cycle.
		v.acyclic = !slices.ContainsFunc(v.needs, s.reachesCycle)
	}
	return !v.acyclic
}

// gather adds i and all that it depends on to moved, except for what is placed already.
func (s *envSorter) gather(moved []int, i int) []int {
	v := &s.vars[i]
	if v.gathered || v.placed {
		return moved
	}
	v.gathered = true
	for _, needed := range v.needs {
		moved = s.gather(moved, needed)
	}
	return append(moved, i)
}

func (s *envSorter) placeAfterNeeds(i int) {
	if !s.vars[i].placed {
		for _, needed := range s.vars[i].needs {
			s.placeAfterNeeds(needed)
		}
		s.place(i)
	}
}

func (s *envSorter) place(i int) {
	if !s.vars[i].placed {
		s.vars[i].placed, s.sorted = true, append(s.sorted, s.slots[i])
	}
}

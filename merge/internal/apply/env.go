package apply

import (
	"slices"
	"strings"
)

// variable is an environment variable of the merged list.
type variable struct {
	*slot
	index int         // its position before the list is ordered
	needs []*variable // the variables that it refers to, by index

	visited, acyclic, gathered, placed bool
}

func byIndex(a, b *variable) int { return a.index - b.index }

// orderEnv moves each variable ahead of the layer's references to it, since the kubelet expands
// $(VAR) only if VAR comes earlier. With pinned, the variables that the layer lists do not move.
func orderEnv(slots []slot, pinned bool) []slot {
	refers := func(s slot) bool { return strings.Contains(s.layer.TextOf("value"), "$(") }
	if !slices.ContainsFunc(slots, refers) {
		return slots
	}
	ordered := make([]slot, 0, len(slots))
	for _, user := range readVariables(slots, pinned) {
		var moved []*variable
		for _, needed := range user.needs {
			// If the layer lists the needed variable later, that order is the layer's choice.
			if user.layer.Has("value") && (!needed.isListed() || needed.layer.Position < user.layer.Position) && !needed.reachesCycle() {
				moved = needed.gather(moved)
			}
		}
		slices.SortFunc(moved, byIndex)
		ordered = user.place(ordered, moved)
	}
	return ordered
}

// readVariables returns a variable for each slot. A reference means the first variable of that name.
func readVariables(slots []slot, pinned bool) []*variable {
	vars, first := make([]*variable, len(slots)), make(map[string]*variable, len(slots))
	for i := range slices.Backward(slots) {
		vars[i] = &variable{slot: &slots[i], index: i}
		first[slots[i].id] = vars[i]
	}
	for _, v := range vars {
		for name, rest := nextReference(v.node.TextOf("value")); rest != ""; name, rest = nextReference(rest) {
			if needed := first[name]; needed != nil && name != v.id && (!pinned || !needed.isListed()) {
				v.needs = append(v.needs, needed)
			}
		}
		slices.SortFunc(v.needs, byIndex)
	}
	return vars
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

func (v *variable) reachesCycle() bool {
	if !v.visited {
		v.visited = true // Until acyclic is set, meeting v again is a cycle.
		v.acyclic = !slices.ContainsFunc(v.needs, (*variable).reachesCycle)
	}
	return !v.acyclic
}

// gather adds v and all that it depends on to moved, except for what is placed already.
func (v *variable) gather(moved []*variable) []*variable {
	if v.gathered || v.placed {
		return moved
	}
	v.gathered = true
	for _, needed := range v.needs {
		moved = needed.gather(moved)
	}
	return append(moved, v)
}

// place appends the variables in ahead, each after all that it needs, and then v. It skips those that are placed already.
func (v *variable) place(ordered []slot, ahead []*variable) []slot {
	if v.placed {
		return ordered
	}
	v.placed = true
	for _, needed := range ahead {
		ordered = needed.place(ordered, needed.needs)
	}
	return append(ordered, *v.slot)
}

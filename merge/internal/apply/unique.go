package apply

import (
	"cmp"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// UniqueText returns the values of u in an entry, or "" if the entry lacks the first.
func UniqueText(u schema.Unique, entry *tree.Node) string {
	parts := make([]string, len(u.Fields))
	for i, name := range u.Fields {
		field := entry.Get(strings.Split(name, ".")...)
		if i == 0 && (field == nil || isBlank(field)) {
			return ""
		}
		parts[i] = cmp.Or(field.Text(), schema.KeyDefault(name, i))
	}
	return tree.JoinKey(parts)
}

// rekey pairs a new entry with the base's entry that has the same values of u, as when a
// named port gets another number. onlyPorts says that each side has one port of a Service.
// Such a port needs no name, so two unnamed ports are taken to be the same port.
func rekey(slots []slot, u schema.Unique, onlyPorts bool) {
	identity := func(entry *tree.Node) string {
		text := UniqueText(u, entry)
		if text == "" && onlyPorts {
			return "only " + cmp.Or(entry.TextOf("protocol"), "TCP")
		}
		return text
	}
	free := map[string]*slot{}
	for i := range slots { // The base's entries come first.
		switch s := &slots[i]; {
		case s.dropped:
		case !s.isListed():
			free[identity(s.node)] = s
		case s.place == last:
			if text := identity(s.layer); text != "" && free[text] != nil {
				free[text].layer, free[text].repeated = s.layer, s.repeated
				free[text].rekeyed, s.dropped = true, true
				delete(free, text)
			}
		}
	}
}

// keepUnique removes an inherited value from a merged entry if the value must be unique
// and another entry has it. It also names a Service's port that is no longer the only one.
func keepUnique(s *schema.Schema, slots []slot, baseLen, layerLen int) []slot {
	for _, u := range s.Uniques {
		if again := settleClaims(s, u, slots); again {
			settleClaims(s, u, slots)
		}
	}
	slots = slices.DeleteFunc(slots, slot.isDropped)
	if len(slots) < 2 || !s.Elem.Is("core.ServicePort") {
		return slots
	}
	for _, port := range slots {
		// A port that was alone needs a name now. The name has no prefix like tcp-, since service meshes choose a protocol by it.
		if wasAlone := port.place != last && baseLen == 1 || port.place == last && layerLen == 1; wasAlone && port.node.TextOf("name") == "" {
			name := "port-" + port.node.TextOf("port") + "-" + strings.ToLower(cmp.Or(port.node.TextOf("protocol"), "TCP"))
			port.node.Set("name", tree.NewLeaf(strings.TrimSuffix(name, "-tcp")))
		}
	}
	return slots
}

// The claims that an entry can have on a unique value, from the weakest.
const (
	altered = iota // inherited, and changed in part by the layer
	inherited
	completed // written by the layer, and inherited in part
	written
)

func claimOn(list *schema.Schema, u schema.Unique, s slot, text string) int {
	changes := func(field string) bool {
		return s.layer.Has(field) && !slices.ContainsFunc(list.Keys, func(key schema.Key) bool { return key.Name == field })
	}
	switch own := UniqueText(u, s.layer); {
	case own == text:
		return written
	case own != "":
		return completed
	case s.rekeyed, slices.ContainsFunc(u.Fields, changes):
		return altered
	}
	return inherited
}

// settleClaims leaves each value of u to the entry with the strongest claim. If one input
// has a value twice, that input is invalid, and both entries stay for the API server to refuse.
// It reports whether an entry lost only its inherited part, since the remaining value may clash too.
func settleClaims(list *schema.Schema, u schema.Unique, slots []slot) (fellBack bool) {
	texts, claims := make([]string, len(slots)), make([]int, len(slots))
	best := map[string]int{} // the first entry with the best claim
	for i, s := range slots {
		if texts[i] = UniqueText(u, s.node); texts[i] == "" || s.dropped {
			continue
		}
		claims[i] = claimOn(list, u, s, texts[i])
		if rival, taken := best[texts[i]]; !taken || claims[i] > claims[rival] {
			best[texts[i]] = i
		}
	}
	for i, s := range slots {
		switch winner, taken := best[texts[i]]; {
		case !taken, i == winner:
		case claims[i] == claims[winner] && (claims[i] == inherited || claims[i] == written && s.layer != slots[winner].layer):
		case !s.isListed() && u.Identifies:
			slots[i].dropped = true
		case claims[i] == completed:
			s.node.Delete(slices.DeleteFunc(slices.Clone(u.Fields), s.layer.Has)...)
			fellBack = true
		default:
			s.node.Delete(u.Fields[0])
		}
	}
	return fellBack
}

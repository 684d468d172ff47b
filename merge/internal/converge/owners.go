package converge

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// owners is what metadata.managedFields says about one value.
type owners struct {
	// known is false if the object came without managedFields, and within a value
	// that the server tracks as a whole.
	known  bool
	claims []*claim
}

// claim is the part of one field manager's fieldsV1 that is about one value. A claim without
// items is a claim on the value itself. The name of an item has one of these forms:
//
//	f:<name>  a field
//	k:<keys>  an entry of a keyed list
//	v:<value> an entry of a set
//	.         the value itself
type claim struct {
	*tree.Node
	ours   bool
	parent *claim
}

// readOwners returns the owners of the whole object, and the names of our field managers.
// Every manager that has written the annotation is ours. The argument managers holds the earlier ones.
func readOwners(managed *tree.Node, annotation string, adopting bool, managers []string) (owners, []string) {
	all := owners{}
	for _, entry := range managed.Children() {
		manager, fields := entry.Get("manager").Text(), child(entry, "fieldsV1")
		if !adopting && fields.Get("f:metadata", "f:annotations", "f:"+annotation) != nil && !slices.Contains(managers, manager) {
			managers = append(managers, manager)
		}
	}
	// If no manager is known to be ours, our writes cannot be distinguished from those of others.
	if adopting || managers != nil {
		for _, entry := range managed.Children() {
			ours := !entry.Has("subresource") && slices.Contains(managers, entry.Get("manager").Text())
			all.known, all.claims = true, append(all.claims, &claim{Node: entry.Get("fieldsV1"), ours: ours})
		}
	}
	return all, managers
}

func (o owners) child(name string) owners {
	child := owners{known: o.known && !o.trackedWhole()}
	for _, c := range o.claims {
		if below := c.Get(name); below != nil {
			child.claims = append(child.claims, &claim{below, c.ours, c})
		}
	}
	return child
}

// listKeys returns the sorted key fields that the server has for a list, or nil if no
// manager owns an entry.
func (o owners) listKeys() []string {
	names := map[string]any{}
	for _, c := range o.claims {
		for _, item := range c.Items {
			if text, ok := strings.CutPrefix(item.Name, "k:"); ok {
				_ = json.Unmarshal([]byte(text), &names) // The server has parsed it before.
			} else if strings.HasPrefix(item.Name, "v:") {
				names[""] = nil
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// entry returns the owners of a list's entry, given the result of listKeys.
func (o owners) entry(keys []string, entry *tree.Node) owners {
	if slices.Contains(keys, "") {
		return o.child("v:" + encode(entry))
	}
	values := newObject()
	for _, key := range keys {
		if value := get(entry, key); value != nil {
			values.Set(key, value)
		}
	}
	return o.child("k:" + encode(values))
}

// trackedByPart reports whether the server tracks the value's fields or entries one by one.
func (o owners) trackedByPart() bool {
	return slices.ContainsFunc(o.claims, func(c *claim) bool { return len(c.Items) > 0 })
}

func (o owners) trackedWhole() bool { return o.claims != nil && !o.trackedByPart() }

// These are the arguments of include and revoke.
const us, others = true, false

// include reports whether we, or other writers, own the value or a part of it.
func (o owners) include(who bool) bool {
	return slices.ContainsFunc(o.claims, func(c *claim) bool { return c.ours == who })
}

// othersAdded reports whether another writer owns the value itself.
func (o owners) othersAdded() bool {
	return slices.ContainsFunc(o.claims, func(c *claim) bool { return !c.ours && (len(c.Items) == 0 || c.Has(".")) })
}

// revoke removes our claims on the value, or those of other writers, as a forced apply
// would. An update does that only for a value that it changes.
func (o owners) revoke(who bool) {
	for _, c := range o.claims {
		// A parent without items would be a claim on its own value, so it is removed too.
		for remove := c.ours == who; remove && c.parent != nil; c = c.parent {
			c.parent.Delete(c.Name)
			remove = len(c.parent.Items) == 0
		}
	}
}

package converge

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// syncEntries merges a list by key. The entries of want keep want's order. The entries of
// other writers go where server-side apply would put them.
func (p place) syncEntries(s versions) (changed changes) {
	want, at := s.want.Children(), p.entry()
	isUnnamed := func(entry *tree.Node) bool { return !entry.Has("name") }
	if p.keys == nil && (slices.ContainsFunc(want, isUnnamed) || len(want) == 0 && slices.ContainsFunc(s.live.Items, isUnnamed)) {
		return p.syncUnnamed(s)
	}
	serverKeys, live := s.owners.listKeys(), make([]versions, len(s.live.Items))
	for i, entry := range s.live.Items {
		live[i] = versions{live: entry, owners: s.owners.entry(serverKeys, entry)}
	}
	recorded, asRecorded := recordedEntries(s.last), p
	if s.isSummary() {
		recorded, asRecorded.keys = recordedEntries(s.recorded), byName
	}
	for i, j := range asRecorded.find(recorded, live) {
		if j >= 0 {
			live[i].last, live[i].recorded = recorded[j].Node, recorded[j].Node
		}
		if s.isSummary() {
			live[i].last = s.last
		}
	}
	wantedAt, wanted := p.find(identify(p.keysOrName(), s.want), live), make([]versions, len(want))
	for i, j := range wantedAt {
		if j >= 0 {
			wanted[j] = live[i]
		}
	}

	var next []*tree.Node
	add := func(entry versions, index int) {
		value, below := at.sync(entry)
		next, changed = append(next, value), append(changed, below.under(p.step(value, index))...)
	}
	added := 0 // how many entries of want are in next
	addWantedUpTo := func(end int) {
		for ; added < end; added++ {
			wanted[added].want = want[added]
			add(wanted[added], added)
		}
	}
	for i, entry := range live {
		if is(s.recorded, tree.List) && entry.recorded == nil {
			entry.last = nil // Another program may use our field manager's name, so the record must have the entry too.
		}
		wasOurs := entry.last != nil && (!s.isSummary() || entry.owners.include(us))
		switch j := wantedAt[i]; {
		case j >= added && !slices.ContainsFunc(wanted[added:j], func(earlier versions) bool { return earlier.live != nil }):
			addWantedUpTo(j + 1)
		case j >= 0:
			// The entry is out of order. That is no change for finalizers and owner references,
			// since their order has no meaning and several writers share them.
			if p.parentType != "meta.ObjectMeta" {
				changed = append(changed, nil)
			}
		case j == surplus && p.keys != nil, wasOurs && !entry.owners.othersAdded(), p.conflictsWith(entry.live, want):
			changed = append(changed, fieldpath.Path{p.step(entry.live, i)})
		default:
			add(entry, i)
		}
	}
	addWantedUpTo(len(want))
	if changed != nil {
		s.live.Items = next
	}
	return changed
}

// syncUnnamed merges a list whose entries have no name, and whose keys neither the schema
// nor managedFields give. It removes the entries that want lacks only if the list is no
// longer than desired made it last time. In a longer list, any entry may be another writer's.
func (p place) syncUnnamed(s versions) changes {
	want, rest := s.want.Children(), slices.Clone(s.live.Items)
	found, inOrder, previous := 0, true, 0
	for _, wanted := range want {
		if i := slices.IndexFunc(rest, func(entry *tree.Node) bool { return p.entry().matches(entry, wanted, true) }); i >= 0 {
			rest, found, inOrder, previous = slices.Delete(rest, i, i+1), found+1, inOrder && i >= previous, i
		}
	}
	if found == len(want) && inOrder && (s.last == nil || p.setsSameFields(s)) {
		return nil
	}
	if found+len(rest) <= len(recordedEntries(s.last)) {
		rest = nil
	}
	next := newList(slices.Concat(want, rest)...)
	if equal(s.live, next) {
		return nil
	}
	s.live.Items = next.Items
	return here
}

// step returns the path to an entry. It shows a name but no other key, since a key could be a secret.
func (p place) step(entry *tree.Node, index int) fieldpath.Step {
	if key := p.keysOrName()[0]; (key == "name" || key == "metadata.name") && keyOf(entry, key) != nil {
		return fieldpath.Match(key, keyOf(entry, key).Text())
	}
	return fieldpath.Index(index)
}

// keyOf returns one key of an entry, or nil if that is absent or empty. In a set, the entry is its own key.
func keyOf(entry *tree.Node, key string) *tree.Node {
	if key == "" {
		return entry
	}
	// A dot separates the names of a path, unless a field has it in its own name.
	if value := cmp.Or(get(entry, key), get(entry, strings.Split(key, ".")...)); !value.IsString() || value.Text() != "" {
		return value
	}
	return nil
}

// entry is an entry of a list, or the record of one.
type entry struct {
	*tree.Node
	id string
}

// identify gives each entry an ID. The ID is a digest of the keys, since they may be secret.
// The second entry with the same keys has ".1" appended, and so on.
func identify(keys []string, list *tree.Node) (entries []entry) {
	seen := map[string]int{}
	for _, item := range list.Children() {
		id := keyDigest(keys, nil, item)
		entries = append(entries, entry{item, repeatID(id, seen[id])})
		seen[id]++
	}
	return entries
}

func repeatID(id string, earlier int) string {
	if earlier == 0 {
		return id
	}
	return id + "." + strconv.Itoa(earlier)
}

// keyDigest returns the digest that entry would have without the omitted keys.
func keyDigest(keys, omitted []string, entry *tree.Node) string {
	values := newList()
	for i, key := range keys {
		value := keyOf(entry, key)
		if value == nil || slices.Contains(omitted, key) {
			if value = (&tree.Node{}); key == "protocol" && i > 0 {
				value = tree.NewLeaf("TCP")
			}
		}
		values.Items = append(values.Items, value)
	}
	return digest(values)
}

// find returns these in place of a position.
const (
	missing = -1 // No entry has these keys.
	surplus = -2 // live repeats these keys more often than entries does.
)

// find returns, for each entry of live, its position in entries.
//
// If one of entries omits a key, live has the server's default for that key. So find first
// matches on all keys, and then once more for each set of keys that some entry omits.
func (p place) find(entries []entry, live []versions) []int {
	keys, positions, omissions := p.keysOrName(), map[string]int{}, [][]string{nil}
	omittedBy := func(e entry) []string {
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return keyOf(e.Node, key) != nil })
	}
	for at, e := range entries {
		positions[e.id] = at
		// In Kubernetes' own types only the protocol has a default, and keyDigest knows that one.
		if omitted := omittedBy(e); p.Elem.Builtin == nil && len(omitted) < len(keys) &&
			!slices.ContainsFunc(omissions, func(o []string) bool { return slices.Equal(o, omitted) }) {
			omissions = append(omissions, omitted)
		}
	}
	found, taken := slices.Repeat([]int{missing}, len(live)), map[string]int{}
	for _, omitted := range omissions {
		// The first pass matches our own entries that omitted these keys last time. They show
		// what the defaults are. The second pass matches other entries that have those defaults.
		// If no default is known, it accepts any value but UDP.
		defaults := sets.New[string]()
		for _, first := range []bool{true, false} {
			for i, entry := range live {
				filledIn, byDefault := "", entry.owners.include(us) || !entry.owners.known
				for _, key := range omitted {
					filledIn, byDefault = filledIn+keyOf(entry.live, key).Text(), byDefault && keyOf(entry.recorded, key) == nil
				}
				if found[i] != missing || first != byDefault || !first && omitted != nil && !defaults.Has(filledIn) && (len(defaults) > 0 || filledIn == "UDP") {
					continue
				}
				id := keyDigest(keys, omitted, entry.live)
				if at, ok := positions[repeatID(id, taken[id])]; ok && (omitted == nil || slices.Equal(omitted, omittedBy(entries[at]))) {
					found[i] = at
					taken[id]++
					if first {
						defaults.Insert(filledIn)
					}
				} else if omitted == nil && taken[id] > 0 {
					found[i] = surplus
				}
			}
		}
	}
	return found
}

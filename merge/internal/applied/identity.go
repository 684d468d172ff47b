package applied

import (
	"strconv"
	"strings"
)

// IDs identifies each entry of a list by a digest of its keys, which may be
// secret. The second entry with the same keys has ".1" appended, and so on.
func IDs(keys []string, list []any) []string {
	ids, seen := make([]string, len(list)), make(map[string]int, len(list))
	for i, entry := range list {
		id := Digest(keyValues(keys, entry))
		if ids[i] = id; seen[id] > 0 {
			ids[i] += "." + strconv.Itoa(seen[id])
		}
		seen[id]++
	}
	return ids
}

// keyValues has nil for a key that is absent or empty.
func keyValues(keys []string, entry any) []any {
	if len(keys) == 0 {
		return []any{entry}
	}
	values := make([]any, len(keys))
	for i, key := range keys {
		if value := Lookup(entry, key); value != nil && value != "" {
			values[i] = value
		} else if key == "protocol" && i > 0 {
			values[i] = "TCP"
		}
	}
	return values
}

// Lookup returns the value at a path like metadata.name, or nil.
func Lookup(tree any, path string) any {
	for more := true; more; {
		var step string
		step, path, more = strings.Cut(path, ".")
		object, _ := tree.(map[string]any)
		tree = object[step]
	}
	return tree
}

// What Find returns in place of a position.
const (
	Foreign = -1 // no entry of the Set has these keys
	Surplus = -2 // the Set has fewer entries with these keys
)

// maxOptionalKeys bounds the search among keys that the server filled in.
const maxOptionalKeys = 6

// Find returns, for each entry of list, its position in the List s. With
// defaultedKeys, an entry that left a key out may have come back with a value for it.
func (s *Set) Find(list []any, defaultedKeys bool) []int {
	positions := make(map[string]int, len(s.Entries))
	for at, e := range s.Entries {
		positions[e.ID] = at
	}
	found, taken, missing := make([]int, len(list)), make([]bool, len(s.Entries)), len(s.Entries)
	take := func(i int, id string) bool {
		at, ok := positions[id]
		if ok = ok && !taken[at]; ok {
			found[i], taken[at] = at, true
			missing--
		}
		return ok
	}
	for i, id := range IDs(s.Keys, list) {
		if !take(i, id) {
			found[i] = Foreign
			first, _, _ := strings.Cut(id, ".")
			if _, ok := positions[first]; ok {
				found[i] = Surplus
			}
		}
	}
	if !defaultedKeys {
		return found
	}
	optional := min(len(s.Keys), maxOptionalKeys)
	for leftOut := 1; leftOut < 1<<optional; leftOut++ {
		for i := 0; i < len(list) && missing > 0; i++ {
			if found[i] != Foreign {
				continue
			}
			values := keyValues(s.Keys, list[i])
			for k := range optional {
				if leftOut>>k&1 == 1 {
					values[k] = nil
				}
			}
			take(i, Digest(values))
		}
	}
	return found
}

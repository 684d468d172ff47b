package applied

import (
	"slices"
	"strconv"
	"strings"
)

// IDs identifies each entry of a list by a digest of its keys, which may be
// secret. The second entry with the same keys has ".1" appended, and so on.
func IDs(keys []string, list []any) []string {
	ids, seen := make([]string, len(list)), make(map[string]int, len(list))
	for i, entry := range list {
		digest := Digest(keyValues(keys, nil, entry))
		ids[i] = repeatID(digest, seen[digest])
		seen[digest]++
	}
	return ids
}

func repeatID(digest string, earlier int) string {
	if earlier == 0 {
		return digest
	}
	return digest + "." + strconv.Itoa(earlier)
}

// keyValues has nil for a key that is absent, empty or left out.
func keyValues(keys, leftOut []string, entry any) []any {
	if len(keys) == 0 {
		return []any{entry}
	}
	values := make([]any, len(keys))
	for i, key := range keys {
		if value := Lookup(entry, key); value != nil && value != "" && !slices.Contains(leftOut, key) {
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
	found, taken, missing := slices.Repeat([]int{Foreign}, len(list)), make(map[string]int, len(s.Entries)), len(s.Entries)
	// take gives list[i] the next entry that has its keys, but for those left out.
	take := func(i int, leftOut []string) {
		digest := Digest(keyValues(s.Keys, leftOut, list[i]))
		at, ok := positions[repeatID(digest, taken[digest])]
		if ok && !slices.ContainsFunc(leftOut, func(key string) bool { return key == "protocol" && s.Entries[at].Field(key) != nil }) {
			found[i] = at
			taken[digest]++
			missing--
		} else if leftOut == nil && taken[digest] > 0 {
			found[i] = Surplus
		}
	}
	for i := range list {
		take(i, nil)
	}
	optional := s.Keys[:min(len(s.Keys), maxOptionalKeys)]
	for subset := 1; defaultedKeys && subset < 1<<len(optional); subset++ {
		var leftOut []string
		for k, key := range optional {
			if subset>>k&1 == 1 {
				leftOut = append(leftOut, key)
			}
		}
		for i := 0; i < len(list) && missing > 0; i++ {
			if found[i] == Foreign {
				take(i, leftOut)
			}
		}
	}
	return found
}

package overlay

import (
	"hash/maphash"
	"math/bits"
	"slices"
)

const (
	// shortList is how many keys, of base and overlay together, fit on the stack.
	shortList = 64
	// tinyList is how many keys are compared faster than they are hashed.
	tinyList = 8
	none     = -1
)

// key identifies a list's entry. The number spares ports a conversion to text.
type key struct {
	text   string
	number int64
}

// pair lays out a merged list by rule 5. It is given the base's keys followed by the
// overlay's, and appends to sources, for each entry of the result, the position
// of the overlay's last entry with that key, or none.
func pair(keys []key, baseLen int, sources []int32) []int32 {
	var firstBuffer, lastBuffer [shortList]int32
	first := slices.Grow(firstBuffer[:0], len(keys))[:len(keys)]
	last := slices.Grow(lastBuffer[:0], len(keys))[:len(keys)]
	findFirsts(keys, first)
	for i := range keys {
		last[i] = none
		if i >= baseLen {
			last[first[i]] = int32(i - baseLen)
		}
	}
	sources = slices.Grow(sources, len(keys))
	for i, at := range first {
		if i < baseLen || int(at) == i {
			sources = append(sources, last[at])
		}
	}
	return sources
}

var seed = maphash.MakeSeed()

// findFirsts sets first[i] to where keys[i] first occurs. It has its own hash
// table because building a Go map costs more than the rest of a list's merge.
func findFirsts(keys []key, first []int32) {
	if len(keys) <= tinyList {
		for i, k := range keys {
			first[i] = int32(slices.Index(keys, k))
		}
		return
	}
	var tableBuffer [4 * shortList]int32 // a position plus one; 0 is free
	width := bits.Len(uint(2 * len(keys)))
	table := slices.Grow(tableBuffer[:0], 1<<width)[:1<<width]
	for i, k := range keys {
		const goldenRatio = 0x9e3779b97f4a7c15
		slot := int((maphash.String(seed, k.text) ^ uint64(k.number)) * goldenRatio >> (64 - width))
		for table[slot] != 0 && keys[table[slot]-1] != k {
			slot = (slot + 1) & (len(table) - 1)
		}
		if table[slot] == 0 {
			table[slot] = int32(i + 1)
		}
		first[i] = table[slot] - 1
	}
}

package layout

import (
	"hash/maphash"
	"math/bits"
	"slices"
)

const (
	// Short is how many keys, of base and layer together, fit on the stack.
	Short = 64
	// Tiny is how many keys are compared faster than they are hashed.
	Tiny = 8
)

// Key identifies a list's entry. The number spares ports a conversion to text.
type Key struct {
	Text   string
	Number int64
}

// Pair lays out a merged list by its keys (rule 5): the base's, followed by the
// layer's. It appends to slots, and reports whether either side repeats a key.
func Pair(keys []Key, baseLen int, slots []Slot) (_ []Slot, repeats bool) {
	var firstBuffer, lastBuffer [Short]int32
	first := slices.Grow(firstBuffer[:0], len(keys))[:len(keys)]
	last := slices.Grow(lastBuffer[:0], len(keys))[:len(keys)]
	findFirsts(keys, first)
	for i, at := range first {
		last[i] = None
		if i >= baseLen {
			repeats = repeats || last[at] != None
			last[at] = int32(i - baseLen)
		}
	}
	slots = slices.Grow(slots, len(keys))
	for i, at := range first {
		if i < baseLen {
			repeats = repeats || int(at) != i
			slots = append(slots, Slot{Base: int32(i), Source: last[at]})
		} else if int(at) == i {
			slots = append(slots, Slot{Base: None, Source: last[at]})
		}
	}
	return slots, repeats
}

var seed = maphash.MakeSeed()

// findFirsts sets first[i] to where keys[i] first occurs. It has its own hash
// table because building a Go map costs more than the rest of a list's merge.
func findFirsts(keys []Key, first []int32) {
	if len(keys) <= Tiny {
		for i, k := range keys {
			first[i] = int32(slices.Index(keys, k))
		}
		return
	}
	var tableBuffer [4 * Short]int32 // a position plus one; 0 is free
	width := bits.Len(uint(2 * len(keys)))
	table := slices.Grow(tableBuffer[:0], 1<<width)[:1<<width]
	for i, k := range keys {
		const goldenRatio = 0x9e3779b97f4a7c15
		slot := int((maphash.String(seed, k.Text) ^ uint64(k.Number)) * goldenRatio >> (64 - width))
		for table[slot] != 0 && keys[table[slot]-1] != k {
			slot = (slot + 1) & (len(table) - 1)
		}
		if table[slot] == 0 {
			table[slot] = int32(i + 1)
		}
		first[i] = table[slot] - 1
	}
}

package tree

import (
	"sync"
)

// Arena holds the nodes of the trees of one call. Allocating them anew would take
// a third of a merge's time. The zero Arena is ready to use.
type Arena struct {
	blocks  []*block
	free    []Node  // the rest of the last block
	items   []*Node // room for the items of further nodes
	pending []*Node // the items of all the objects and lists that are being read
}

type block [64]Node

var blocks = sync.Pool{New: func() any { return new(block) }}

// Release lets later calls reuse the nodes. No tree of the Arena may be used afterwards.
func (a *Arena) Release() {
	for _, b := range a.blocks {
		clear(b[:])
		blocks.Put(b)
	}
}

// NewNode returns a node that is Null.
func (a *Arena) NewNode() *Node {
	if len(a.free) == 0 {
		b := blocks.Get().(*block)
		a.blocks, a.free = append(a.blocks, b), b[:]
	}
	n := &a.free[0]
	a.free = a.free[1:]
	return n
}

// NewItems returns an empty slice with room for count items.
func (a *Arena) NewItems(count int) []*Node {
	const batch = 128
	if count > len(a.items) {
		a.items = make([]*Node, max(count, batch))
	}
	items := a.items[:0:count]
	a.items = a.items[count:]
	return items
}

// take removes and returns the pending items from start on.
func (a *Arena) take(start int) []*Node {
	items := append(a.NewItems(len(a.pending)-start), a.pending[start:]...)
	a.pending = a.pending[:start]
	return items
}

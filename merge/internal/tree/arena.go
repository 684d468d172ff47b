package tree

import (
	"reflect"
	"sync"
)

// Arena allocates the nodes of one call, and reuses those of earlier calls. Without it,
// a merge takes half as long again. The zero Arena is ready to use.
type Arena struct {
	blocks []*block
	free   []Node // the unused part of the last block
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

// newNode returns a Null node. It does not add the node to the parent's items.
func (a *Arena) newNode(parent *Node, name string) *Node {
	if len(a.free) == 0 {
		b := blocks.Get().(*block)
		a.blocks, a.free = append(a.blocks, b), b[:]
	}
	n := &a.free[0]
	a.free = a.free[1:]
	n.Parent, n.Name, n.Position, n.Items = parent, name, int32(len(parent.Children())), n.firstItems[:0]
	return n
}

// newItem adds a Null node to the parent's items, and returns it.
func (a *Arena) newItem(parent *Node, name string) *Node {
	n := a.newNode(parent, name)
	parent.add(n)
	return n
}

// EmptyLike returns a node without items that has the kind, the type and the path of n.
func (a *Arena) EmptyLike(n *Node) *Node {
	empty := a.newNode(n.Parent, n.Name)
	empty.Kind, empty.Hidden, empty.Position = n.Kind, n.Hidden, n.Position
	if n.Value.IsValid() {
		empty.Value = reflect.Zero(n.Value.Type())
	}
	return empty
}

package tree

import (
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// Walk is the state of one pass over a tree. It keeps the first error, as bufio.Scanner
// does, so the functions of a pass return no errors. After an error, they may return
// any node, and the caller discards the tree.
type Walk struct {
	*Arena
	Err   error
	spent int // how many bytes the document has expanded to
}

// Check records err with the path and line of n, unless the walk has failed already.
// It reports whether the walk is still without an error.
func (w *Walk) Check(n *Node, err error) bool {
	if w.Err != nil || err == nil {
		return w.Err == nil
	}
	e := fieldpath.AsError(err)
	for e.Line, w.Err = int(n.Line), e; n.Parent != nil; n = n.Parent {
		w.Err = fieldpath.In(e, n.step())
	}
	return false
}

// Failf records an error at n, unless the walk has failed already.
func (w *Walk) Failf(n *Node, format string, args ...any) {
	if w.Err == nil {
		w.Check(n, fieldpath.Errorf(format, args...))
	}
}

// step returns the step from the node's parent to the node.
func (n *Node) step() fieldpath.Step {
	if n.Parent.Kind == List {
		return fieldpath.Index(int(n.Position))
	}
	// A missing space, as in {password:hunter2}, makes a value part of a document's key.
	// Errors must not quote that value.
	if end := strings.IndexAny(n.Name, ":= \t\r\n"); end >= 0 && n.Parent.Line > 0 {
		return fieldpath.Field(n.Name[:end+1] + "...")
	}
	return fieldpath.Field(n.Name)
}

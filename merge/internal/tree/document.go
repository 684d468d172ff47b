package tree

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"

	"github.com/safereconcile/safereconcile/internal/text"
)

const (
	// maxBytes is above the 3 MiB that the API server takes in one request.
	maxBytes = 4 << 20

	// maxExpansion limits the memory that a document needs. A few bytes can need much:
	// an alias can stand for a long list, and {} for a struct of a kilobyte.
	maxExpansion = 64 << 20
	// These estimate the memory of an object, of any other value and of one byte of text, with all their copies.
	bytesPerObject = 1024
	bytesPerValue  = 320
	bytesPerByte   = 8

	tooLarge = "the document expands past the limit of %d MiB; write fewer values, aliases and comments, and put long text in quotes"
)

// Spend counts bytes against the limit on a document's expansion. Past the limit, it records an error at n.
func (w *Walk) Spend(n *Node, bytes int) {
	w.spent += bytes
	if w.spent > maxExpansion {
		w.Failf(n, tooLarge, maxExpansion>>20)
	}
}

func (n *Node) ownSize() int {
	length := len(n.Name)
	if n.Value.Kind() == reflect.String {
		length += n.Value.Len()
	}
	if n.Kind == Object {
		return bytesPerObject + bytesPerByte*length
	}
	return bytesPerValue + bytesPerByte*length
}

// Size returns how many bytes n and everything in it count against the limit on expansion.
func (n *Node) Size() int {
	size := n.ownSize()
	for _, item := range n.Items {
		size += item.Size()
	}
	return size
}

// framing matches the comment lines and document markers that may surround JSON.
var framing = regexp.MustCompile(`^(?:\s|---|\.\.\.|#.*\n)*$`)

// Parse reads one JSON or YAML document, or returns nil after an error. An empty document
// is Null. Each leaf holds a string, a bool or a json.Number. Errors quote no value.
func (w *Walk) Parse(data []byte) *Node {
	root := new(Node)
	if len(data) > maxBytes {
		w.Failf(root, "the document is larger than the limit of %d MiB; leave out what it does not change", maxBytes>>20)
		return nil
	}
	data, ok := text.Decode(data)
	doc := string(data) + "\n"
	switch start, end := strings.IndexByte(doc, '{'), strings.LastIndexByte(doc, '}')+1; {
	case !ok || strings.Contains(doc, "\x00"):
		w.Failf(root, "the document is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")
	case 0 <= start && start < end && json.Valid(data[start:end]) && framing.MatchString(doc[:start]) && framing.MatchString(doc[end:]):
		// JSON has its own reader, because YAML parsers refuse or alter some valid JSON.
		root.Line = int32(1 + strings.Count(doc[:start], "\n"))
		(&jsonReader{w, doc[start:end], root.Line}).read(root)
	default:
		w.parseYAML(root, doc[:len(data)])
	}
	if w.Err != nil {
		return nil
	}
	return root
}

// newItemOnLine is newItem for parsed text. In a document, a key must not occur twice.
// In other JSON, which has no lines, the last one wins, as it does in encoding/json.
func (w *Walk) newItemOnLine(parent *Node, name string, line int32) *Node {
	item, before := w.newNode(parent, name), len(parent.Items)
	item.Line = line
	parent.Set(name, item)
	if len(parent.Items) == before && line > 0 {
		w.Failf(item, "duplicate key; keep one of them")
	}
	return item
}

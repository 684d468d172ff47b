package tree

import (
	"bytes"
	"encoding/json"
	"reflect"
	"regexp"
	"strings"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

const (
	// maxBytes is above the 3 MiB that the API server takes in one request.
	maxBytes = 4 << 20

	// maxExpansion bounds the memory that a document stands for. A few bytes can stand
	// for much: an alias for a long list, or {} for a struct of a kilobyte.
	maxExpansion = 64 << 20
	// A value and a byte of text count about as much as one copy of them in each form takes.
	bytesPerValue = 320
	bytesPerByte  = 8
)

// Budget counts what a document has expanded to. A nil Budget has no limit.
type Budget struct{ spent int }

// Spend adds to the count, and returns an error at n once it is past the limit.
func (b *Budget) Spend(n *Node, bytes int) error {
	if b == nil {
		return nil
	}
	if b.spent += bytes; b.spent > maxExpansion {
		return tooLarge(int(n.Line))
	}
	return nil
}

func tooLarge(line int) error {
	return fieldpath.OnLine(line, "the document expands past the limit of %d MiB; write fewer values, aliases and comments", maxExpansion>>20)
}

func (n *Node) ownSize() int {
	length := len(n.Name)
	if n.Value.Kind() == reflect.String {
		length += n.Value.Len()
	}
	return bytesPerValue + bytesPerByte*length
}

// Size returns what n and all that is in it count against a Budget.
func (n *Node) Size() int {
	size := n.ownSize()
	for _, item := range n.Items {
		size += item.Size()
	}
	return size
}

// framing matches the comment lines and document markers that may surround JSON.
var framing = regexp.MustCompile(`^(?:\s|---|\.\.\.|#.*\n)*$`)

// Parse reads one JSON or YAML document. An empty one is Null. Its leaves hold a
// string, a bool or a json.Number. It refuses what is ambiguous, and quotes no value.
func (a *Arena) Parse(data []byte, budget *Budget) (*Node, error) {
	if len(data) > maxBytes {
		return nil, fieldpath.Errorf("the document is larger than the limit of %d MiB; leave out what it does not change", maxBytes>>20)
	}
	data, ok := text.Decode(data)
	if !ok || bytes.IndexByte(data, 0) >= 0 {
		return nil, fieldpath.Errorf("the document is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")
	}
	// YAML parsers refuse or alter some valid JSON.
	doc := string(data) + "\n"
	start, end := strings.IndexByte(doc, '{'), strings.LastIndexByte(doc, '}')+1
	if 0 <= start && start < end && json.Valid(data[start:end]) && framing.MatchString(doc[:start]) && framing.MatchString(doc[end:]) {
		r := jsonReader{Arena: a, budget: budget, rest: doc[start:end], line: int32(1 + strings.Count(doc[:start], "\n"))}
		return r.node("")
	}
	return a.parseYAML(doc[:len(data)], budget)
}

// checkUnique refuses an object that has a key twice.
func (n *Node) checkUnique() error {
	for i, item := range n.Items {
		if n.Kind == Object && n.find(item.Name) != i {
			return n.In(item.Errorf("duplicate key; keep one of them"), item.Name, i)
		}
	}
	return nil
}

// In records that err arose in a field or an entry of n.
func (n *Node) In(err error, name string, index int) error {
	if n.Kind == List {
		return fieldpath.In(err, fieldpath.Index(index))
	}
	if n.Line > 0 {
		// A missing space, as in {password:hunter2}, makes a value part of a key.
		if end := strings.IndexAny(name, ":= \t\r\n"); end >= 0 {
			name = name[:end+1] + "..."
		}
	}
	return fieldpath.InField(err, name)
}

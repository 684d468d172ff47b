// Package document reads a JSON or YAML patch into one kind of tree. It refuses
// what is ambiguous, and its errors quote no values.
package document

import (
	"bytes"
	"encoding/json"

	"github.com/safereconcile/safereconcile/internal/text"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Kind is a JSON type.
type Kind uint8

const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "a list", "a map"}[k]
}

// Node is a value in a document. Nodes may share their Items, and are read-only.
type Node struct {
	Kind Kind
	// Respelled marks unquoted YAML that may have been meant as text, because it
	// reads back differently: no, 1.10, 0755.
	Respelled bool
	Line      int32
	Key       string // if the node is in a Map
	Text      string // a String's value; a Bool or Number as JSON
	Items     []Node
}

// Get returns the entry of a Map, or nil.
func (n *Node) Get(key string) *Node {
	if n.Kind == Map {
		for i := range n.Items {
			if n.Items[i].Key == key {
				return &n.Items[i]
			}
		}
	}
	return nil
}

// Errorf returns an error on the node's line.
func (n *Node) Errorf(format string, args ...any) error {
	return fault.OnLine(int(n.Line), format, args...)
}

// JSON encodes the node.
func (n *Node) JSON() []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	n.writeJSON(&out, func(s string) {
		_ = encoder.Encode(s)       // a string into a buffer cannot fail
		out.Truncate(out.Len() - 1) // the encoder's newline
	})
	return out.Bytes()
}

func (n *Node) writeJSON(out *bytes.Buffer, writeString func(string)) {
	switch n.Kind {
	case Null:
		out.WriteString("null")
	case String:
		writeString(n.Text)
	case Bool, Number:
		out.WriteString(n.Text)
	case List, Map:
		brackets := "[]"
		if n.Kind == Map {
			brackets = "{}"
		}
		out.WriteByte(brackets[0])
		for i := range n.Items {
			if i > 0 {
				out.WriteByte(',')
			}
			if n.Kind == Map {
				writeString(n.Items[i].Key)
				out.WriteByte(':')
			}
			n.Items[i].writeJSON(out, writeString)
		}
		out.WriteByte(brackets[1])
	}
}

// Parse reads one document. An empty one is Null.
func Parse(data []byte) (Node, error) {
	if len(data) > MaxBytes {
		return Node{}, fault.New("the document is larger than the limit of %d MiB; leave out what it does not change", MaxBytes>>20)
	}
	data, ok := text.Decode(data)
	if !ok || bytes.IndexByte(data, 0) >= 0 {
		return Node{}, fault.New("the document is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")
	}
	// YAML parsers refuse some JSON, and are many times slower.
	if body, line := withoutFraming(data); json.Valid(body) {
		return parseJSON(body, line)
	}
	return parseYAML(data)
}

// withoutFraming drops the comment lines and document markers around a body, and
// returns the line it starts on.
func withoutFraming(data []byte) (body []byte, line int32) {
	isFraming := func(line []byte) bool {
		line = bytes.TrimRight(line, " \t\r")
		return len(line) == 0 || line[0] == '#' || string(line) == "---" || string(line) == "..."
	}
	for line = 1; ; line++ {
		first, rest, found := bytes.Cut(data, []byte("\n"))
		if !found || !isFraming(first) {
			break
		}
		data = rest
	}
	for {
		i := bytes.LastIndexByte(data, '\n')
		if i < 0 || !isFraming(data[i+1:]) {
			return data, line
		}
		data = data[:i]
	}
}

// checkUnique refuses a map that has a key twice.
func checkUnique(entries []Node) error {
	const compareUpTo = 12
	var seen map[string]struct{}
	if len(entries) > compareUpTo {
		seen = make(map[string]struct{}, len(entries))
	}
	for i := range entries {
		e := &entries[i]
		var repeated bool
		if seen == nil {
			repeated = (&Node{Kind: Map, Items: entries[:i]}).Get(e.Key) != nil
		} else {
			_, repeated = seen[e.Key]
			seen[e.Key] = struct{}{}
		}
		if repeated {
			return fault.InField(e.Errorf("duplicate key; keep one of them"), Name(e.Key))
		}
	}
	return nil
}

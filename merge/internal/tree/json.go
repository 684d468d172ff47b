package tree

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// JSON encodes the node. Keys come out sorted, unless the node is a document's own.
// The error does not repeat a marshal method's, which may quote the value.
func (n *Node) JSON() ([]byte, error) {
	var w jsonWriter
	w.encoder = json.NewEncoder(&w.Buffer)
	w.encoder.SetEscapeHTML(false)
	err := w.node(n)
	return w.Bytes(), err
}

type jsonWriter struct {
	bytes.Buffer
	encoder *json.Encoder
}

func (w *jsonWriter) node(n *Node) error {
	items, brackets := n.Items, "[]"
	switch n.Kind {
	case Null:
		w.WriteString("null")
		return nil
	case Leaf:
		return w.leaf(n.Indirect())
	case Object:
		if brackets = "{}"; n.Line == 0 {
			items = slices.SortedFunc(slices.Values(items), byName)
		}
	}
	w.WriteByte(brackets[0])
	for i, item := range items {
		if i > 0 {
			w.WriteByte(',')
		}
		if n.Kind == Object {
			_ = w.leaf(reflect.ValueOf(item.Name)) // A string can always be encoded.
			w.WriteByte(':')
		}
		if err := w.node(item); err != nil {
			return err
		}
	}
	return w.WriteByte(brackets[1])
}

func (w *jsonWriter) leaf(v reflect.Value) (err error) {
	defer fieldpath.Recover(&err, v.Type(), "marshal")
	pointer := reflect.New(v.Type()) // The marshal method may need one.
	pointer.Elem().Set(v)
	if w.encoder.Encode(pointer.Interface()) != nil {
		return fieldpath.Errorf("this %s has no valid JSON form to compare or merge it by; correct the value or the option", v.Type())
	}
	w.Truncate(w.Len() - len("\n"))
	return nil
}

// jsonReader reads text that json.Valid has accepted, which also bounds its depth.
// Decoding into a map would lose repeated keys and lines, and json.Decoder's tokens
// cost more than all the rest of a patch.
type jsonReader struct {
	*Arena
	budget *Budget
	rest   string
	line   int32
}

// ParseJSON reads a JSON object that is known to be valid, with no limit on its size.
func (a *Arena) ParseJSON(object string) (*Node, error) {
	return (&jsonReader{Arena: a, rest: object, line: 1}).node("")
}

// skip moves past spaces and separators, and returns the next byte.
func (r *jsonReader) skip() byte {
	for ; r.rest[0] <= ' ' || r.rest[0] == ',' || r.rest[0] == ':'; r.rest = r.rest[1:] {
		if r.rest[0] == '\n' {
			r.line++
		}
	}
	return r.rest[0]
}

func (r *jsonReader) string() string {
	end := 1 + strings.IndexByte(r.rest[1:], '"')
	text := r.rest[1:end]
	if strings.Contains(text, `\`) {
		for end = 1; r.rest[end] != '"'; end++ {
			if r.rest[end] == '\\' {
				end++
			}
		}
		var unescaped string
		_ = json.Unmarshal([]byte(r.rest[:end+1]), &unescaped) // The text is valid.
		text = unescaped
	}
	r.rest = r.rest[end+1:]
	return text
}

func (r *jsonReader) node(name string) (n *Node, err error) {
	first, n := r.skip(), r.NewNode()
	n.Kind, n.Name, n.Line = Leaf, name, r.line
	switch first {
	case '{', '[':
		err = r.items(n, first)
	case '"':
		n.Value = reflect.ValueOf(r.string())
	default:
		word := r.rest[:strings.IndexAny(r.rest, ",]} \t\r\n")]
		switch r.rest = r.rest[len(word):]; word {
		case "null":
			n.Kind = Null
		case "true", "false":
			n.Value = reflect.ValueOf(word == "true")
		default:
			n.Value = reflect.ValueOf(json.Number(word))
		}
	}
	if err != nil {
		return nil, err
	}
	return n, r.budget.Spend(n, n.ownSize())
}

func (r *jsonReader) items(n *Node, bracket byte) error {
	if n.Kind, r.rest = List, r.rest[1:]; bracket == '{' {
		n.Kind = Object
	}
	start := len(r.pending)
	for next := r.skip(); next != '}' && next != ']'; next = r.skip() {
		name, line := "", r.line
		if n.Kind == Object {
			name = r.string()
		}
		item, err := r.node(name)
		if err != nil {
			return n.In(err, name, len(r.pending)-start)
		}
		item.Line, r.pending = line, append(r.pending, item)
	}
	n.Items, r.rest = r.take(start), r.rest[1:]
	return n.checkUnique()
}

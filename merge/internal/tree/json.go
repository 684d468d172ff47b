package tree

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
)

// JSON encodes the node. Keys are sorted, except in an object that a document wrote.
// The error of a marshal method is left out, since it may quote the value.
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

// jsonReader reads text that json.Valid has accepted, which also limits its depth.
// encoding/json cannot do this job. Decoding into a map loses lines and duplicate keys,
// and reading json.Decoder's tokens takes longer than all the rest of a patch.
type jsonReader struct {
	*Walk
	rest string
	line int32
}

// ParseJSON reads a JSON object that is known to be valid, with no limit on its size.
func (a *Arena) ParseJSON(object string) (*Node, error) {
	r, n := jsonReader{a.unlimited(), object, 1}, &Node{Line: 1}
	r.read(n)
	return n, r.Err
}

// unlimited returns a walk that never reaches the limit on expansion.
func (a *Arena) unlimited() *Walk { return &Walk{Arena: a, spent: math.MinInt} }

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
	quoted := r.rest[:quotedLength(r.rest)]
	r.rest = r.rest[len(quoted):]
	if !strings.Contains(quoted, `\`) {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal([]byte(quoted), &text) // The text is valid.
	return text
}

// quotedLength returns the length of the double-quoted string that text starts with, with its quotes.
func quotedLength(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}

// read fills n from the next value.
func (r *jsonReader) read(n *Node) {
	n.Kind = Leaf
	switch r.skip() {
	case '{':
		r.items(n, Object)
	case '[':
		r.items(n, List)
	case '"':
		n.Value = reflect.ValueOf(r.string())
	default:
		word := r.rest[:strings.IndexAny(r.rest, ",]} \t\r\n")]
		switch r.rest = r.rest[len(word):]; word {
		case "null":
			n.Kind, n.Zero = Null, true
		case "true", "false":
			n.Value = reflect.ValueOf(word == "true")
		default:
			n.Value = reflect.ValueOf(json.Number(word))
		}
	}
	r.Spend(n, n.ownSize())
}

func (r *jsonReader) items(n *Node, kind Kind) {
	n.Kind, r.rest = kind, r.rest[1:]
	for r.Err == nil && r.skip() != '}' && r.rest[0] != ']' {
		name := ""
		if kind == Object {
			name = r.string()
		}
		r.read(r.newItemOnLine(n, name, r.line))
	}
	r.rest = r.rest[1:]
}

package document

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// jsonReader builds the tree of text that json.Valid has accepted, which also
// bounds its depth. Decoding into a map would lose duplicate keys and lines.
type jsonReader struct {
	*json.Decoder
	text    []byte
	counted int64 // how much of text is in line
	line    int32
	values  int
	pending []Node // the items of all open lists and maps
}

func parseJSON(text []byte, line int32) (Node, error) {
	r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: line}
	r.UseNumber()
	return r.value()
}

func (r *jsonReader) value() (Node, error) {
	token, err := r.Token()
	r.line += int32(bytes.Count(r.text[r.counted:r.InputOffset()], []byte("\n")))
	r.counted = r.InputOffset()
	n := Node{Line: r.line}
	if r.values++; r.values > MaxValues {
		return n, tooManyValues(r.line)
	}
	switch token := token.(type) {
	case string:
		n.Kind, n.Text = String, token
	case json.Number:
		n.Kind, n.Text = Number, string(token)
	case bool:
		n.Kind, n.Text = Bool, strconv.FormatBool(token)
	case json.Delim:
		if n.Kind = List; token == '{' {
			n.Kind = Map
		}
		if n.Items, err = r.items(n.Kind); err == nil && n.Kind == Map {
			err = checkUnique(n.Items)
		}
	}
	return n, err
}

func (r *jsonReader) items(of Kind) ([]Node, error) {
	start := len(r.pending)
	for r.More() {
		item, err := r.value()
		if err != nil {
			return nil, fault.InIndex(err, len(r.pending)-start)
		}
		if key := item; of == Map {
			if item, err = r.value(); err != nil {
				return nil, fault.InField(err, key.Text)
			}
			item.Key, item.Line = key.Text, key.Line
		}
		if len(r.pending) == cap(r.pending) {
			r.pending = slices.Grow(r.pending, len(r.pending)) // append grows a long slice by a quarter
		}
		r.pending = append(r.pending, item)
	}
	items := slices.Clone(r.pending[start:])
	r.pending = r.pending[:start]
	_, err := r.Token() // the closing bracket
	return items, err
}

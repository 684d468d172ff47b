package document

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// jsonReader splits text that json.Valid has accepted, which also bounds its
// depth. Decoding into a map would lose duplicate keys and lines, and
// json.Decoder's tokens cost more than the whole patch otherwise does.
type jsonReader struct {
	text    string
	at      int
	line    int32
	pending []Node // the items of all open lists and maps
}

func parseJSON(text string, line int32) (Node, error) {
	r := jsonReader{text: text, line: line, pending: make([]Node, 0, 32)}
	return r.value()
}

// next skips to the next value or closing bracket, and returns its first byte.
func (r *jsonReader) next() byte {
	for ; ; r.at++ {
		switch c := r.text[r.at]; c {
		case '\n':
			r.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return c
		}
	}
}

func (r *jsonReader) value() (n Node, err error) {
	first := r.next()
	n.Line = r.line
	switch first {
	case '{':
		n.Kind = Map
		if n.Items, err = r.items('}'); err == nil {
			err = checkUnique(n.Items)
		}
		return n, err
	case '[':
		n.Kind = List
		n.Items, err = r.items(']')
		return n, err
	case '"':
		n.Kind = String
		n.Text, err = r.quoted()
		return n, err
	case 't', 'f':
		n.Kind = Bool
	case 'n':
		n.Kind = Null
	default:
		n.Kind = Number
	}
	n.Text = r.text[r.at:]
	if end := strings.IndexAny(n.Text, ",]} \t\r\n"); end >= 0 {
		n.Text = n.Text[:end]
	}
	r.at += len(n.Text)
	return n, nil
}

func (r *jsonReader) items(closing byte) (items []Node, err error) {
	start := len(r.pending)
	for r.at++; r.next() != closing; {
		key, line := "", r.line
		if closing == '}' {
			if key, err = r.quoted(); err != nil {
				return nil, err
			}
		}
		item, err := r.value()
		if err != nil && closing == '}' {
			return nil, fault.InField(err, key)
		} else if err != nil {
			return nil, fault.InIndex(err, len(r.pending)-start)
		}
		item.Key, item.Line = key, line
		r.pending = append(r.pending, item)
	}
	r.at++
	items = slices.Clone(r.pending[start:])
	r.pending = r.pending[:start]
	return items, nil
}

func (r *jsonReader) quoted() (string, error) {
	start, escaped := r.at, false
	for r.at++; r.text[r.at] != '"'; r.at++ {
		if r.text[r.at] == '\\' {
			escaped = true
			r.at++
		}
	}
	r.at++
	if !escaped {
		return r.text[start+1 : r.at-1], nil
	}
	var s string
	if json.Unmarshal([]byte(r.text[start:r.at]), &s) != nil {
		return "", fault.OnLine(int(r.line), "a string has a bad escape; correct it")
	}
	return s, nil
}

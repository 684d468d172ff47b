package document

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"

	// Whoever imports k8s.io/api links this already, and encoding/json's tokens
	// cost more than all the rest of a patch.
	jsoniter "github.com/json-iterator/go"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// jsonReader builds the tree of text that json.Valid has accepted, which also
// bounds its depth. Decoding into a map would lose duplicate keys and lines.
type jsonReader struct {
	tokens  *jsoniter.Iterator
	source  *lineReader
	values  int
	pending []Node // the items of all open lists and maps
}

func parseJSON(text []byte, line int32) (Node, error) {
	source := &lineReader{rest: text, next: line}
	r := jsonReader{tokens: jsoniter.Parse(jsoniter.ConfigDefault, source, 4096), source: source}
	n, err := r.value()
	if err == nil && r.tokens.Error != nil && !errors.Is(r.tokens.Error, io.EOF) {
		err = fault.OnLine(int(source.line), "the JSON cannot be read here; write it as YAML") // its own message quotes values
	}
	return n, err
}

func (r *jsonReader) value() (n Node, err error) {
	next := r.tokens.WhatIsNext()
	n.Line = r.source.line
	if r.values++; r.values > MaxValues {
		return n, tooManyValues(n.Line)
	}
	start := len(r.pending)
	switch next {
	case jsoniter.StringValue:
		n.Kind, n.Text = String, r.tokens.ReadString()
	case jsoniter.NumberValue:
		n.Kind, n.Text = Number, string(r.tokens.ReadNumber())
	case jsoniter.BoolValue:
		n.Kind, n.Text = Bool, strconv.FormatBool(r.tokens.ReadBool())
	case jsoniter.ArrayValue:
		n.Kind = List
		r.tokens.ReadArrayCB(func(*jsoniter.Iterator) bool {
			i := len(r.pending) - start
			if _, err = r.item(); err != nil {
				err = fault.InIndex(err, i)
			}
			return err == nil
		})
	case jsoniter.ObjectValue:
		n.Kind = Map
		r.tokens.ReadMapCB(func(_ *jsoniter.Iterator, key string) bool {
			var item *Node
			line := r.source.line
			r.values++
			if item, err = r.item(); err != nil {
				err = fault.InField(err, key)
			}
			item.Key, item.Line = key, line
			return err == nil
		})
	default:
		r.tokens.Skip()
	}
	if err == nil && n.Kind >= List {
		n.Items, r.pending = slices.Clone(r.pending[start:]), r.pending[:start]
	}
	if err == nil && n.Kind == Map {
		err = checkUnique(n.Items)
	}
	return n, err
}

// item adds the next value to pending.
func (r *jsonReader) item() (*Node, error) {
	n, err := r.value()
	if len(r.pending) == cap(r.pending) {
		r.pending = slices.Grow(r.pending, len(r.pending)) // append grows a long slice by a quarter
	}
	r.pending = append(r.pending, n)
	return &r.pending[len(r.pending)-1], err
}

// lineReader gives out at most a line at a time, and so knows which one is being read.
type lineReader struct {
	rest       []byte
	line, next int32
}

func (l *lineReader) Read(buffer []byte) (int, error) {
	if len(l.rest) == 0 {
		return 0, io.EOF
	}
	part := l.rest[:min(len(l.rest), len(buffer))]
	l.line = l.next
	if end := bytes.IndexByte(part, '\n'); end >= 0 {
		part = part[:end+1]
		l.next++
	}
	l.rest = l.rest[len(part):]
	return copy(buffer, part), nil
}

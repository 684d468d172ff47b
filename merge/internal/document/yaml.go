package document

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

const severalDocuments = "there are several documents; keep one, or apply them one at a time"

func parseYAML(data []byte) (Node, error) {
	if err := checkYAMLCost(data); err != nil {
		return Node{}, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var body *yaml.Node
	for {
		var doc yaml.Node
		var err error
		if fault.Contain(reflect.TypeOf(decoder), "Decode", func() { err = decoder.Decode(&doc) }) != nil {
			return Node{}, fault.New("the document is not valid JSON or YAML; correct its syntax")
		}
		switch {
		case errors.Is(err, io.EOF) && body == nil:
			return Node{}, nil
		case errors.Is(err, io.EOF):
			n, _, err := (&yamlReader{anchors: map[*yaml.Node]*anchor{}, meantAsJSON: jsonStart.Match(data)}).node(body, 0)
			return n, err
		case err != nil:
			return Node{}, syntaxError(err, data)
		case len(doc.Content) == 0 || doc.Content[0].Tag == "!!null" && doc.Content[0].Value == "":
			// What a stray --- leaves.
		case body != nil:
			return Node{}, fault.OnLine(doc.Line, severalDocuments)
		default:
			body = doc.Content[0]
		}
	}
}

// yamlReader converts each anchored node once and lets its aliases share the
// result, so an alias bomb is measured and refused without being expanded.
type yamlReader struct {
	anchors     map[*yaml.Node]*anchor // nil while the node is being read
	expanded    extent
	meantAsJSON bool
}

type anchor struct {
	node Node
	extent
}

func (r *yamlReader) expand(by extent, line int) error {
	r.expanded.include(by, "")
	if r.expanded.values > MaxAliasValues || r.expanded.bytes > MaxAliasBytes {
		return fault.OnLine(line, "aliases expand past the limit of %d values or %d MiB; use fewer of them", MaxAliasValues, MaxAliasBytes>>20)
	}
	return nil
}

// extent measures a node with its aliases expanded.
type extent struct{ values, bytes, depth int }

func (e *extent) include(item extent, key string) {
	e.values += item.values
	e.bytes += item.bytes + encodedLength(key)
	e.depth = max(e.depth, item.depth+1)
}

// encodedLength is about the bytes that text takes in JSON.
func encodedLength(text string) int {
	length := len(text)
	for i := range len(text) {
		if text[i] < ' ' && text[i] != '\n' {
			length += len(`u0000`)
		}
	}
	return length
}

func (r *yamlReader) node(y *yaml.Node, depth int) (n Node, size extent, err error) {
	if y.Kind == yaml.AliasNode {
		return r.alias(y, depth)
	}
	if y.Anchor != "" {
		r.anchors[y] = nil
	}
	n, size = Node{Line: int32(y.Line)}, extent{values: 1, bytes: encodedLength(y.Value)}
	switch {
	case r.hasComment(y):
		err = n.Errorf(slashComment)
	case y.Kind == yaml.ScalarNode:
		err = n.readScalar(y)
	case depth >= MaxDepth:
		err = tooDeep(y.Line)
	case y.Kind == yaml.SequenceNode && y.Tag == "!!seq":
		err = r.list(&n, &size, y, depth)
	case y.Kind == yaml.MappingNode && y.Tag == "!!map":
		err = r.mapping(&n, &size, y, depth)
	default:
		err = n.Errorf(unknownTag)
	}
	if y.Anchor != "" {
		r.anchors[y] = &anchor{n, size}
	}
	return n, size, err
}

// hasComment spots a JavaScript comment, which YAML takes for part of a string.
func (r *yamlReader) hasComment(y *yaml.Node) bool {
	return r.meantAsJSON && y.Kind == yaml.ScalarNode && y.Style == 0 && strings.Contains(y.Value, "/") && commentStart.MatchString(y.Value)
}

func (r *yamlReader) alias(y *yaml.Node, depth int) (Node, extent, error) {
	if _, met := r.anchors[y.Alias]; !met { // the anchor is on a key
		if _, _, err := r.node(y.Alias, depth); err != nil {
			return Node{}, extent{}, err
		}
	}
	a := r.anchors[y.Alias]
	if a == nil {
		return Node{}, extent{}, fault.OnLine(y.Line, "an alias stands inside its own anchor; break the cycle")
	}
	if err := r.expand(a.extent, y.Line); err != nil {
		return Node{}, extent{}, err
	}
	if depth+a.depth > MaxDepth {
		return Node{}, extent{}, tooDeep(y.Line)
	}
	return a.node, a.extent, nil
}

func (r *yamlReader) list(n *Node, size *extent, y *yaml.Node, depth int) error {
	n.Kind, n.Items, size.depth = List, make([]Node, len(y.Content)), 1
	for i, content := range y.Content {
		item, itemSize, err := r.node(content, depth+1)
		if err != nil {
			return fault.InIndex(err, i)
		}
		n.Items[i] = item
		size.include(itemSize, "")
	}
	return nil
}

func (r *yamlReader) mapping(n *Node, size *extent, y *yaml.Node, depth int) error {
	n.Kind, n.Items, size.depth = Map, make([]Node, 0, len(y.Content)/2), 1
	var inherited []Node
	for i := 0; i < len(y.Content); i += 2 {
		key, line := y.Content[i], y.Content[i].Line
		if key.Kind == yaml.AliasNode {
			if _, _, err := r.alias(key, depth); err != nil {
				return err
			}
			key = key.Alias
		}
		if key.Kind != yaml.ScalarNode {
			return fault.OnLine(line, "a key is a list or a map; quote a value that starts with {{, or render the template first")
		}
		if r.hasComment(key) {
			return fault.OnLine(line, slashComment)
		}
		if key.Style == 0 && hasNoBreakSpace(key.Value) {
			return fault.OnLine(line, noBreakSpace)
		}
		item, itemSize, err := r.node(y.Content[i+1], depth+1)
		if err != nil {
			return fault.InField(err, Name(key.Value))
		}
		size.include(itemSize, key.Value)
		item.Key, item.Line = key.Value, int32(line)
		switch {
		case key.Tag != "!!merge":
			n.Items = append(n.Items, item)
		case inherited != nil:
			return fault.InField(item.Errorf("duplicate key; write one << with a list of aliases"), key.Value)
		case item.Kind == List:
			inherited = item.Items
		default:
			inherited = []Node{item}
		}
	}
	if err := checkUnique(n.Items); err != nil || len(inherited) == 0 {
		return err
	}
	return r.inherit(n, inherited)
}

// inherit adds the entries of the maps after <<. The map's own come first in
// rank wherever they stand, then those of earlier sources.
func (r *yamlReader) inherit(n *Node, sources []Node) error {
	present := make(map[string]bool, len(n.Items))
	for _, item := range n.Items {
		present[item.Key] = true
	}
	for _, source := range sources {
		if source.Kind != Map {
			return source.Errorf("<< takes a map or a list of maps, not %s", source.Kind)
		}
		for _, item := range source.Items {
			// Counted, since nested << copy the same entries at every level.
			if err := r.expand(extent{values: 1, bytes: len(item.Key)}, int(source.Line)); err != nil {
				return err
			}
			if !present[item.Key] {
				present[item.Key] = true
				n.Items = append(n.Items, item)
			}
		}
	}
	return nil
}

// Name returns the part of a key that is safe to show. A missing space, as in
// {password:hunter2}, makes a value part of a key.
func Name(key string) string {
	if end := strings.IndexAny(key, ":= \t\r\n"); end >= 0 {
		return key[:end+1] + "..."
	}
	return key
}

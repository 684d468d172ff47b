package plan

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

var anyType = reflect.TypeFor[any]()

// holdsJSON reports whether t is a struct like RawExtension.
func holdsJSON(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && shape.IsWhole(t) && shape.DecodesItself(t) && reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]())
}

// withSchema compiles the untyped t to merge as r's schema does.
func (c *compiler) withSchema(t reflect.Type, r *rules) (*Node, error) {
	schema, rest, holder := r.schema, *r, indirect(t)
	rest.schema = nil
	if holder.Kind() == reflect.Slice {
		holder = indirect(holder.Elem())
		if schema.Kind() != reflect.Slice {
			schema = reflect.SliceOf(schema)
		}
	}
	if holder.Kind() != reflect.Interface && holder.Kind() != reflect.Map && holder != shape.Unstructured && !holdsJSON(holder) {
		return nil, fault.New("WithSchema names this %s, which has a type already; name an Unstructured, a map or a RawExtension", t)
	}
	var s strategy
	if schema.Kind() == reflect.Slice {
		s.keys = usualKey(indirect(schema.Elem()))
	}
	twin, err := c.node(schema, s, &rest)
	if err != nil {
		return nil, err
	}
	return c.mirror(t, twin)
}

type mirrorKey struct {
	typ  reflect.Type
	twin *Node
}

// mirror compiles t with the rules of twin, as far as t has the same shape.
func (c *compiler) mirror(t reflect.Type, twin *Node) (n *Node, err error) {
	switch twin = twin.Target(); {
	case twin.Type == t:
		return twin, nil
	case twin.Twin != nil:
		return c.mirror(t, twin.Twin)
	case twin.Kind == Raw:
		return c.mirror(t, twin.Elem)
	case twin.Kind == Dynamic:
		return c.node(t, strategy{}, twin.dynamic.rules.fitting(t))
	}
	if n, ok := c.mirrors[mirrorKey{t, twin}]; ok {
		return n, nil
	}
	n = c.newNode(t, true)
	n.Twin = twin
	c.mirrors[mirrorKey{t, twin}] = n
	isList := twin.Kind == List || twin.Kind == KeyedList || twin.Kind == Set
	switch kind := t.Kind(); {
	case kind == reflect.Interface:
		n.Kind, n.dynamic = Dynamic, &dynamic{compiler: c}
	case kind == reflect.Pointer && !isEndless(t):
		n.Kind = Pointer
		n.Elem, err = c.mirror(t.Elem(), twin)
	case t == shape.Unstructured:
		content := &Field{Field: shape.Fields(t, c.whole)[0]}
		n.Kind, n.Fields = Struct, []*Field{content}
		content.Node, err = c.mirror(content.Type, twin)
	case holdsJSON(t) && (isList || twin.Kind == Struct || twin.Kind == Map),
		kind == reflect.Slice && isList && holdsJSON(indirect(t.Elem())): // as one, since the keys are inside the entries
		n.Kind = Raw
		n.Elem, err = c.mirror(anyType, twin)
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		err = c.mirrorMap(n, twin)
	case kind == reflect.Slice && isList && !c.whole(t):
		n.Kind, n.Entries, n.Ordered, n.Keys = twin.Kind, twin.Entries, twin.Ordered, slices.Clone(twin.Keys)
		for i, key := range n.Keys {
			n.Keys[i] = key.untyped()
		}
		if twin.EnvValue != nil {
			value := twin.EnvValue.untyped()
			n.EnvValue = &value
		}
		n.Elem, err = c.mirror(t.Elem(), twin.Elem)
	default:
		n, err = c.node(t, strategy{}, nil)
		c.mirrors[mirrorKey{t, twin}] = n
	}
	return n, err
}

func (k Key) untyped() Key {
	return Key{Name: k.Name, Path: k.Path, Default: k.Default, Optional: k.Optional, PlainString: true}
}

func (c *compiler) mirrorMap(n, twin *Node) (err error) {
	whole := twin.Kind == Whole
	n.Kind, n.Atomic, n.Replace = Map, twin.Atomic || whole, twin.Replace || whole
	n.entries = map[string]*Node{}
	if twin.Kind == Map {
		n.Elem, err = c.mirror(n.Type.Elem(), twin.Elem)
	} else {
		n.Elem, err = c.node(n.Type.Elem(), strategy{}, nil)
	}
	if err != nil {
		return err
	}
	return c.mirrorFields(n, twin, nil)
}

func (c *compiler) mirrorFields(n, twin *Node, inside []*Node) (err error) {
	n.OneOfs, n.mends = append(n.OneOfs, twin.OneOfs...), append(n.mends, twin.mends...)
	for name, entry := range twin.entries {
		if n.entries[name], err = c.mirror(n.Type.Elem(), entry); err != nil {
			return fault.InField(err, name)
		}
	}
	for _, f := range twin.Fields {
		switch inner := f.Node.Target(); {
		case f.Access == shape.Inline && !slices.Contains(inside, inner):
			err = c.mirrorFields(n, inner, append(inside, inner))
		case f.Access == shape.Named && n.entries[f.Name] == nil:
			n.entries[f.Name], err = c.mirror(n.Type.Elem(), f.Node)
		}
		if err != nil {
			return fault.InField(err, f.Step())
		}
	}
	return nil
}

// Implied reports whether the entry of an untyped overlay is only there because
// the twin's JSON form has the field even when it is zero, like targetPort: 0.
// Rule 1 takes that for unset, as it does in the twin.
func (n *Node) Implied(key, value reflect.Value) bool {
	if n.Twin == nil || n.Twin.byName == nil {
		return false
	}
	f := n.Twin.byName[key.String()]
	if f == nil || f.Node.Kind != Scalar && f.Node.Kind != Whole && !f.Node.Atomic {
		return false
	}
	return (f.Type.Kind() == reflect.Struct || !strings.Contains(f.Tag.Get("json"), ",omitempty")) && isBlank(value, 2)
}

// AsIfAbsent reports whether an untyped entry is one that the twin cannot tell
// from none, like hostNetwork: false or resources: {}.
func (n *Node) AsIfAbsent(key string, value reflect.Value) bool {
	if n.Twin == nil {
		return false
	}
	f := n.Twin.byName[key]
	return f != nil && f.Node.Kind != Pointer && f.Node.Kind != Dynamic && f.Node.Kind != Whole && isBlank(value, 0)
}

func isBlank(v reflect.Value, depth int) bool {
	if v = unwrap(v); v.Kind() != reflect.Map {
		return !isSet(v) || v.Type() == reflect.TypeFor[json.Number]() && v.String() == "0"
	}
	for it := v.MapRange(); it.Next(); {
		if depth == 0 || !isBlank(it.Value(), depth-1) {
			return false
		}
	}
	return true
}

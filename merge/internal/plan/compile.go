package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Compile returns the plan for t: a struct, a map or a pointer to a struct.
// Specialize, if not nil, is asked for each node's Typed.
func Compile(t reflect.Type, options []Rule, specialize func(*Node) TypedOverlay) (*Node, error) {
	root := t
	if t.Kind() == reflect.Pointer {
		root = t.Elem()
	}
	if root.Kind() != reflect.Struct && t.Kind() != reflect.Map {
		return nil, fault.New("cannot merge values of type %s; use a struct, a map or a pointer to a struct", t)
	}
	c := &compiler{specialize: specialize, entered: map[reflect.Type]bool{}, plain: map[plainKey]*Node{}, mirrors: map[mirrorKey]*Node{}}
	c.enterOwn(root)
	var tree *rules
	for _, rule := range options {
		if rule.Name == WithEntered {
			entered := indirect(rule.Type)
			if entered.Kind() != reflect.Struct || !shape.HasExported(entered) {
				return nil, fault.New("WithEntered[%s]: the type has no exported fields to enter; remove the option", rule.Type)
			}
			c.entered[entered] = true
			continue
		}
		if rule.Name == WithSchema {
			c.enterOwn(indirect(rule.Type))
		}
		if tree == nil {
			tree = &rules{}
		}
		if err := tree.add(rule); err != nil {
			return nil, err
		}
	}
	return c.compile(t, tree, nil)
}

// compiler outlives Compile, to serve the plan's Dynamic nodes.
type compiler struct {
	specialize func(*Node) TypedOverlay
	entered    map[reflect.Type]bool

	mu      sync.Mutex
	plain   map[plainKey]*Node // nodes that no option alters
	mirrors map[mirrorKey]*Node
	fresh   []*Node // made by the current call of compile
}

// plainKey includes atomic because that passes through pointers to a struct,
// which may have the same field again.
type plainKey struct {
	typ    reflect.Type
	atomic bool
}

func (c *compiler) compile(t reflect.Type, r *rules, twin *Node) (n *Node, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fresh = nil
	if twin != nil {
		n, err = c.mirror(t, twin)
	} else {
		n, err = c.node(t, strategy{}, r)
	}
	if err != nil {
		clear(c.plain) // some are half built
		clear(c.mirrors)
		return nil, err
	}
	for _, fresh := range c.fresh {
		if c.specialize != nil && !fresh.Custom {
			fresh.Typed = c.specialize(fresh)
		}
	}
	return n, nil
}

// enterOwn enters a type that the user names as a whole object, even if it has
// its own JSON form (rule 2).
func (c *compiler) enterOwn(t reflect.Type) {
	if t.Kind() == reflect.Struct && shape.HasExported(t) && !strings.HasPrefix(t.PkgPath(), "k8s.io/") {
		c.entered[t] = true
	}
}

func (c *compiler) whole(t reflect.Type) bool { return !c.entered[t] && shape.IsWhole(t) }

func (c *compiler) newNode(t reflect.Type, custom bool) *Node {
	n := &Node{
		Type: t, Unbounded: shape.Unbounded(t), Custom: custom,
		Decodes:  shape.DecodesItself(t) && !c.entered[t] && t != shape.Unstructured,
		FromBase: clone.For(t), FromOverlay: clone.WithoutPrivate(t),
	}
	c.fresh = append(c.fresh, n)
	return n
}

// node compiles t. What the options in r say comes before s, from tags and schema.
func (c *compiler) node(t reflect.Type, s strategy, r *rules) (*Node, error) {
	key, plain := plainKey{t, s.atomic}, r == nil && (s.isZero() || s.atomic)
	if n, ok := c.plain[key]; ok && plain {
		return n, nil
	}
	if r != nil && r.schema != nil {
		return c.withSchema(t, r)
	}
	n := c.newNode(t, r != nil)
	if plain {
		c.plain[key] = n
	}
	if r != nil && !r.isZero() {
		s = r.strategy
	}
	if s.granular && c.whole(t) && holdsJSON(t) {
		var err error
		n.Kind = Raw
		n.Elem, err = c.node(anyType, strategy{}, r)
		return n, err
	}
	if s.isZero() && t.Kind() == reflect.Slice {
		s.keys = usualKey(indirect(t.Elem()))
	}
	if err := c.checkFit(t, s, r); err != nil {
		return nil, err
	}
	var err error
	switch kind := t.Kind(); {
	case c.whole(t):
		n.Kind = Whole // rule 2
	case kind == reflect.Interface:
		n.Kind, n.dynamic = Dynamic, &dynamic{compiler: c, rules: r}
	case kind == reflect.Pointer:
		n.Kind = Pointer
		n.Elem, err = c.node(t.Elem(), s, r)
	case kind == reflect.Struct:
		n.Kind, n.Atomic, n.Replace = Struct, s.atomic || !s.granular && isAtomicStruct(t), s.replace
		err = c.structFields(n, r)
	case kind == reflect.Map:
		n.Kind, n.Atomic, n.Replace = Map, s.atomic, s.replace
		err = c.mapEntries(n, r)
	case kind == reflect.Slice, kind == reflect.Array:
		err = c.list(n, s, r)
	}
	return n, err
}

// checkFit refuses rules that cannot apply to t.
func (c *compiler) checkFit(t reflect.Type, s strategy, r *rules) error {
	kind := t.Kind()
	isList := kind == reflect.Slice && !c.whole(t)
	switch {
	case isEndless(t):
		return fault.New("the type %s is made of nothing but itself; use a struct for recursive data", t)
	case kind == reflect.Pointer || kind == reflect.Interface:
		return nil
	case !isList && (s.keys != nil || s.set || r != nil && (r.ordered || !r.entries.isZero())):
		return fault.New("an option or tag treats this %s as a list; correct the path, or remove it", t)
	case s.granular && (c.whole(t) || kind != reflect.Struct && kind != reflect.Map):
		return fault.New("WithGranular names this %s, which has no fields to merge by; for a list, use WithKey or WithSet", t)
	case r.reachesInside() && c.whole(t):
		return fault.New("an option reaches into the whole value %s; add WithEntered for that type, or correct the path", t)
	case r.reachesInside() && kind != reflect.Struct && kind != reflect.Map && !isList:
		return fault.New("an option names a field of this %s, which has none; correct the path", t)
	}
	return nil
}

// isEndless spots types like `type P *P` and `type L []L`.
func isEndless(t reflect.Type) bool {
	var seen []reflect.Type
	for ; t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice; t = t.Elem() {
		if slices.Contains(seen, t) {
			return true
		}
		seen = append(seen, t)
	}
	return false
}

func (c *compiler) structFields(n *Node, r *rules) error {
	n.byName = map[string]*Field{}
	all := shape.Fields(n.Type, c.whole)
	unclaimed := &rules{children: map[string]*rules{}}
	if r != nil {
		maps.Copy(unclaimed.children, r.children)
	}
	for _, sf := range all {
		if sf.Access == shape.Named || sf.Access == shape.Omitted {
			delete(unclaimed.children, sf.Name)
		}
	}
	for _, sf := range all {
		fieldRules := r.child(sf.Name)
		switch sf.Access {
		case shape.Unreachable:
			return fault.New("%s embeds the unexported %s by pointer or under a JSON name, where it cannot be set; export that type, or make it a named field", n.Type, sf.Type)
		case shape.Private, shape.Shadowed:
			n.Skipped = append(n.Skipped, sf.Name) // rule 3
			continue
		case shape.Inline:
			fieldRules = unclaimed.promotedBy(sf.Type)
		}
		if n.Type == shape.Unstructured {
			fieldRules, r = r, nil // its map stands for it
		}
		node, err := c.node(sf.Type, fieldStrategy(sf), fieldRules)
		if err != nil {
			return fault.InField(err, sf.Step())
		}
		f := &Field{Field: sf, Node: node}
		n.Fields = append(n.Fields, f)
		if sf.Access == shape.Named {
			n.byName[sf.Name] = f
		}
	}
	if len(unclaimed.children) > 0 {
		return noSuchField(slices.Min(slices.Collect(maps.Keys(unclaimed.children))), n.Type, n.FieldNames())
	}
	return n.compileOneOfs(r)
}

// promotedBy takes out of r the rules for the fields of the embedded type t.
func (r *rules) promotedBy(t reflect.Type) *rules {
	taken := &rules{children: map[string]*rules{}}
	t = indirect(t)
	for name, child := range r.children {
		if _, ok := namedField(t, name); ok || t.Kind() == reflect.Map || t == shape.Unstructured {
			taken.children[name] = child
			delete(r.children, name)
		}
	}
	if len(taken.children) == 0 {
		return nil
	}
	return taken
}

func noSuchField(name string, t reflect.Type, known []string) error {
	return fault.InField(fault.New("an option or tag names this field, but %s has no such field; %s", t, fault.Suggest(name, known)), name)
}

func (c *compiler) mapEntries(n *Node, r *rules) (err error) {
	if n.Elem, err = c.node(n.Type.Elem(), strategy{}, r.child("*")); err != nil {
		return fault.InField(err, "*")
	}
	if r == nil {
		return nil
	}
	stringKeys := n.Type.Key().Kind() == reflect.String
	n.entries = map[string]*Node{}
	for _, key := range slices.Sorted(maps.Keys(r.children)) {
		if key == "*" {
			continue
		}
		if !stringKeys {
			return fault.InField(fault.New("the keys of %s are not strings; write * for all its entries", n.Type), key)
		}
		if n.entries[key], err = c.node(n.Type.Elem(), strategy{}, r.children[key].over(r.child("*"))); err != nil {
			return fault.InField(err, key)
		}
	}
	if len(r.oneOfs) > 0 && !stringKeys {
		return fault.New("the keys of %s are not strings, so it cannot be a one-of; remove the option", n.Type)
	}
	return n.compileOneOfs(r)
}

func (c *compiler) list(n *Node, s strategy, r *rules) (err error) {
	n.Kind, n.Ordered = List, r != nil && r.ordered
	entryRules := r.forEntries()
	if n.Elem, err = c.node(n.Type.Elem(), strategy{}, entryRules); err != nil {
		return fault.InEntries(err)
	}
	entry := indirect(n.Type.Elem())
	switch {
	case s.keys != nil:
		n.Kind = KeyedList
		return n.compileKeys(s.keys, r)
	case s.set && !canBeKey(entry):
		return fault.New("a list of %s cannot be a set; name its key with a patchMergeKey tag or WithKey, or use WithReplace", entry)
	case entryRules != nil:
		return fault.New("an option reaches into this list, whose entries are never merged; give the list a key with WithKey")
	case n.Ordered && !s.set:
		return fault.New("WithOverlayOrder names a list that is replaced whole; give the list a key with WithKey, or remove the option")
	case s.set:
		n.Kind, n.Keys = Set, []Key{{}}
	}
	return nil
}

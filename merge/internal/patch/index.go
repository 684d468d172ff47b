package patch

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

const none = -1

// reference is the key that a document's item gives.
type reference struct {
	id       string    // with defaults for the parts left out
	parts    []string  // of a key with several
	omitted  []int     // which of them are left out
	required *plan.Key // one that is left out and has no default
}

func lacksKey(item *document.Node, key *plan.Key) error {
	return item.Errorf("the entry lacks its key; add %q", key.Name)
}

func (p *patcher) readReference(n *plan.Node, item *document.Node) (ref reference, err error) {
	if n.Kind == plan.KeyedList && item.Kind != document.Map && item.Kind != document.Null {
		return ref, wrongType(item, "a map of fields")
	}
	if err := p.charge(item, len(n.Keys)*(stepCost+len(item.Items))); err != nil {
		return ref, err
	}
	for i := range n.Keys {
		key := &n.Keys[i]
		text, given, err := p.readKey(n.Elem, key, item)
		switch {
		case err != nil:
			return ref, err
		case !given && i == 0 && !key.Optional:
			return ref, p.explainMissingKey(n, item)
		case len(n.Keys) == 1:
			return reference{id: text}, nil
		case !given:
			ref.omitted = append(ref.omitted, i)
			if !key.Optional {
				ref.required = key
			}
		}
		ref.parts = append(ref.parts, text)
	}
	ref.id = plan.JoinKey(ref.parts)
	return ref, nil
}

// readTarget is readReference for an item of a directive. Nothing else reads its
// fields, and a misspelt protocol would make it mean another port.
func (p *patcher) readTarget(n *plan.Node, item *document.Node) (reference, error) {
	ref, err := p.readReference(n, item)
	if entry := n.Elem.Target(); err == nil && entry.Kind == plan.Struct {
		for i := range item.Items {
			if field := &item.Items[i]; field.Key != patchKey && entry.Field(field.Key) == nil {
				return ref, fault.InField(unknownField(entry, field.Key, field), document.Name(field.Key))
			}
		}
	}
	return ref, err
}

// explainMissingKey prefers the cause, such as a misspelt key, to the symptom.
func (p *patcher) explainMissingKey(n *plan.Node, item *document.Node) error {
	if err := p.applyEntry(n.Elem, reflect.New(n.Elem.Type).Elem(), item); err != nil {
		return err
	}
	return lacksKey(item, &n.Keys[0])
}

func (p *patcher) readKey(entry *plan.Node, key *plan.Key, item *document.Node) (text string, given bool, err error) {
	value := item
	for _, step := range key.Path {
		if value = value.Get(step); value == nil || value.Kind == document.Null {
			return key.Default, false, nil
		}
	}
	p.spent += len(value.Text)
	if value.Kind == document.String && value.Text == "" && key.Path != nil {
		return key.Default, false, nil
	}
	if value.Kind == document.String && key.PlainString {
		return value.Text, true, nil
	}
	// Decoded into an entry, so that it is checked and compared as the base's keys are.
	alone := *value
	for _, step := range slices.Backward(key.Path) {
		alone.Key = step
		alone = document.Node{Kind: document.Map, Line: value.Line, Items: []document.Node{alone}}
	}
	p.spent += int(entry.Type.Size())
	scratch := reflect.New(entry.Type).Elem()
	if err := p.applyEntry(entry, scratch, &alone); err != nil {
		return "", false, err
	}
	text, err = key.Text(scratch)
	return text, true, err
}

// index finds the entries of a list by key.
type index struct {
	ids      []string
	last     map[string]int
	previous []int             // the entry before each that has its key, or none
	families map[string]family // by the first part of a key with several
}

// family is the entries whose keys begin alike, such as the ports with one number.
type family struct {
	size  int
	parts []string // of one of them
}

func newIndex(n *plan.Node, list reflect.Value) (*index, error) {
	size := list.Len()
	idx := &index{ids: make([]string, 0, size), previous: make([]int, 0, size), last: make(map[string]int, size)}
	if len(n.Keys) > 1 {
		idx.families = make(map[string]family, size)
	}
	for i := range list.Len() {
		id, parts, err := n.Identity(list.Index(i))
		if err != nil {
			return nil, fault.InIndex(err, i)
		}
		if parts != nil && idx.find(id) == none {
			idx.families[parts[0]] = family{size: idx.families[parts[0]].size + 1, parts: parts}
		}
		idx.add(id)
	}
	return idx, nil
}

// find returns the position of the last entry with id, or none.
func (x *index) find(id string) int {
	if at, ok := x.last[id]; ok {
		return at
	}
	return none
}

func (x *index) add(id string) {
	x.ids, x.previous = append(x.ids, id), append(x.previous, x.find(id))
	x.last[id] = len(x.ids) - 1
}

// complete fills in what ref leaves out from the only entry that it can mean,
// and otherwise from the defaults.
func (x *index) complete(ref reference) (id string, candidates int) {
	if ref.omitted == nil {
		return ref.id, 1
	}
	f := x.families[ref.parts[0]]
	if f.size != 1 {
		return ref.id, f.size
	}
	parts := slices.Clone(ref.parts)
	for _, i := range ref.omitted {
		parts[i] = f.parts[i]
	}
	return plan.JoinKey(parts), 1
}

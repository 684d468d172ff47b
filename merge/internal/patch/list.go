package patch

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/layout"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

func (p *patcher) applyList(n *plan.Node, dst reflect.Value, c change) error {
	if c.doc != nil && c.doc.Kind != document.List {
		return wrongType(c.doc, "a list")
	}
	if c.remove != nil {
		if err := p.removeScalars(n, dst, c.remove); err != nil {
			return err
		}
	}
	switch {
	case n.Kind != plan.List:
		return p.mergeList(n, dst, c)
	case c.order != nil:
		return c.order.Errorf("$setElementOrder names a list that is replaced whole; write the list in its order instead")
	case c.doc != nil:
		return p.replaceList(n, dst, c.doc)
	}
	return nil
}

// replacesList reports whether item is the entry {$patch: replace} alone.
func replacesList(item document.Node) bool {
	return len(item.Items) == 1 && says(&item, patchReplace)
}

// applyEntry patches one entry of a list, where null cannot mean deletion.
func (p *patcher) applyEntry(n *plan.Node, dst reflect.Value, item *document.Node) error {
	if item.Kind == document.Null && n.Kind != plan.Dynamic {
		return item.Errorf("the list's entry is empty or null; fill it in or remove it")
	}
	return p.apply(n, dst, change{doc: item})
}

func (p *patcher) replaceList(n *plan.Node, dst reflect.Value, doc *document.Node) error {
	if dst.Kind() == reflect.Slice {
		list, err := p.makeList(n, doc, len(doc.Items))
		if err != nil {
			return err
		}
		dst.Set(list)
	} else if dst.SetZero(); len(doc.Items) > dst.Len() {
		return doc.Errorf("the list is too long; write at most %d entries", dst.Len())
	}
	length := 0
	for i := range doc.Items {
		item := &doc.Items[i]
		if replacesList(*item) {
			continue
		}
		if says(item, patchDelete) {
			return fault.InIndex(item.Errorf("this list has no key to delete by, and is replaced whole; write the entries that stay"), i)
		}
		if err := p.applyEntry(n.Elem, dst.Index(length), item); err != nil {
			return fault.InIndex(err, i)
		}
		length++
	}
	if dst.Kind() == reflect.Slice {
		dst.SetLen(length)
	}
	return nil
}

// makeList is charged for the entries of doc, since the base's are not its doing.
func (p *patcher) makeList(n *plan.Node, doc *document.Node, length int) (reflect.Value, error) {
	if err := p.charge(doc, len(doc.Items)*int(n.Elem.Type.Size())); err != nil {
		return reflect.Value{}, err
	}
	return reflect.MakeSlice(n.Type, length, length), nil
}

func (p *patcher) removeScalars(n *plan.Node, dst reflect.Value, values *document.Node) error {
	if kind := n.Elem.Target().Kind; dst.Kind() != reflect.Slice || n.Kind == plan.KeyedList || kind == plan.Struct || kind == plan.Map {
		return values.Errorf("$deleteFromPrimitiveList needs a list of scalars; give the entry's key and $patch: delete instead")
	}
	asSet := &plan.Node{Kind: plan.Set, Elem: n.Elem, Keys: []plan.Key{{}}}
	return p.removeEntries(asSet, dst, values, func(*document.Node) bool { return true })
}

// removeEntries deletes the entries that the chosen items of doc name.
func (p *patcher) removeEntries(n *plan.Node, dst reflect.Value, doc *document.Node, chosen func(*document.Node) bool) error {
	var idx *index
	doomed := map[string]bool{}
	for i := range doc.Items {
		item := &doc.Items[i]
		if !chosen(item) {
			continue
		}
		ref, err := p.readTarget(n, item)
		if err == nil && idx == nil {
			idx, err = newIndex(n, dst)
		}
		if err != nil {
			return fault.InIndex(err, i)
		}
		id, candidates := idx.complete(ref)
		if candidates > 1 && ref.required != nil {
			return fault.InIndex(lacksKey(item, ref.required), i)
		}
		doomed[id] = true
	}
	if idx == nil || dst.Len() == 0 {
		return nil
	}
	var kept []int
	for i, id := range idx.ids {
		if !doomed[id] {
			kept = append(kept, i)
		}
	}
	dst.Set(plan.Permuted(dst, kept))
	return nil
}

// mergeList patches a KeyedList or a Set: deletions, then entries, then order.
func (p *patcher) mergeList(n *plan.Node, dst reflect.Value, c change) error {
	doc := c.doc
	if doc == nil {
		doc = &document.Node{Kind: document.List}
	} else if dst.IsNil() || slices.ContainsFunc(doc.Items, replacesList) {
		dst.Set(reflect.MakeSlice(n.Type, 0, 0))
	}
	if err := p.removeEntries(n, dst, doc, func(item *document.Node) bool { return says(item, patchDelete) }); err != nil {
		return err
	}
	order, err := p.readOrder(n, c.order)
	if err != nil {
		return err
	}
	items, keys, err := p.readItems(n, dst, doc, order)
	if err != nil {
		return err
	}
	baseLen := dst.Len()
	slots, err := p.mergeEntries(n, dst, doc, items, keys)
	switch {
	case err != nil:
		return err
	case c.order != nil:
		return order.arrange(n, dst, baseLen)
	case n.EnvValue != nil:
		layout.OrderEnv(n, dst, slots, func(source int) string {
			return cmp.Or(doc.Items[items[source]].Get(n.EnvValue.Name), &document.Node{}).Text
		})
	}
	return nil
}

// readItems returns the positions of the items of doc that are no directives,
// and the base's keys followed by theirs.
func (p *patcher) readItems(n *plan.Node, base reflect.Value, doc *document.Node, order elementOrder) (items []int, keys []layout.Key, err error) {
	idx, err := newIndex(n, base)
	if err != nil {
		return nil, nil, err
	}
	items, keys = make([]int, 0, len(doc.Items)), make([]layout.Key, 0, len(idx.ids)+len(doc.Items))
	for _, id := range idx.ids {
		keys = append(keys, layout.Key{Text: id})
	}
	for i := range doc.Items {
		if item := &doc.Items[i]; !replacesList(*item) && !says(item, patchDelete) {
			id, err := p.identify(n, idx, item, order)
			if err != nil {
				return nil, nil, fault.InIndex(err, i)
			}
			items, keys = append(items, i), append(keys, layout.Key{Text: id})
		}
	}
	return items, keys, nil
}

func (p *patcher) mergeEntries(n *plan.Node, dst reflect.Value, doc *document.Node, items []int, keys []layout.Key) (_ []layout.Slot, err error) {
	if len(items) == 0 {
		return nil, nil
	}
	applyItem := func(entry reflect.Value, source int) error {
		if err := p.applyEntry(n.Elem, entry, &doc.Items[items[source]]); err != nil {
			return fault.InIndex(err, items[source])
		}
		return nil
	}
	slots, repeats := layout.Pair(keys, dst.Len(), nil)
	if repeats && !n.Repeats && n.Kind == plan.KeyedList {
		if err := refuseRepeats(n, doc, items, keys[dst.Len():]); err != nil {
			return nil, err
		}
	}
	lists := layout.Lists{Plan: n, Base: dst}
	if layout.ReadsEntries(n, repeats) {
		p.spent += wholeCost * len(items)
		if lists.Layer, err = p.makeList(n, doc, len(items)); err != nil {
			return nil, err
		}
		for source := range items {
			if err := applyItem(lists.Layer.Index(source), source); err != nil {
				return nil, err
			}
		}
	}
	if slots, err = lists.Refine(slots, keys, repeats); err != nil {
		return nil, err
	}
	out, err := p.makeList(n, doc, len(slots))
	if err != nil {
		return nil, err
	}
	for i, s := range slots {
		if s.Inherits() {
			out.Index(i).Set(dst.Index(int(s.Base)))
		}
		if s.Source != layout.None {
			if err := applyItem(out.Index(i), int(s.Source)); err != nil {
				return nil, err
			}
		}
	}
	dst.Set(lists.Settle(out, slots))
	return slots, nil
}

func refuseRepeats(n *plan.Node, doc *document.Node, items []int, keys []layout.Key) error {
	first := map[layout.Key]int{}
	for source, i := range items {
		if earlier, seen := first[keys[source]]; seen {
			return fault.InIndex(doc.Items[i].Errorf("duplicate key: entry %d has the same %s; join the two", earlier, n.Keys[0].Name), i)
		}
		first[keys[source]] = i
	}
	return nil
}

// identify finds the entry that an ordinary item means. A port without its
// protocol is TCP, except in a patch that strategicpatch generated: that omits
// whatever is unchanged, and is known by its $setElementOrder.
func (p *patcher) identify(n *plan.Node, idx *index, item *document.Node, order elementOrder) (string, error) {
	ref, err := p.readReference(n, item)
	if err != nil || ref.required == nil && !order.namesLoosely(ref) {
		return ref.id, err
	}
	id, _ := idx.complete(ref)
	if ref.required != nil && idx.find(id) == none {
		return "", lacksKey(item, ref.required)
	}
	return id, nil
}

package patch

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/envorder"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

func applyList(n *plan.Node, dst reflect.Value, c change) error {
	if c.doc != nil && c.doc.Kind != document.List {
		return wrongType(c.doc, "a list")
	}
	if c.remove != nil {
		if err := removeScalars(n, dst, c.remove); err != nil {
			return err
		}
	}
	switch {
	case n.Kind != plan.List:
		return mergeList(n, dst, c)
	case c.order != nil:
		return c.order.Errorf("$setElementOrder names a list that is replaced whole; write the list in its order instead")
	case c.doc != nil:
		return replaceList(n, dst, c.doc)
	}
	return nil
}

// replacesList reports whether item is the entry {$patch: replace} alone.
func replacesList(item document.Node) bool {
	return len(item.Items) == 1 && says(&item, patchReplace)
}

// applyEntry patches one entry of a list, where null cannot mean deletion.
func applyEntry(n *plan.Node, dst reflect.Value, item *document.Node) error {
	if item.Kind == document.Null && n.Kind != plan.Dynamic {
		return item.Errorf("the list's entry is empty or null; fill it in or remove it")
	}
	return apply(n, dst, change{doc: item})
}

func replaceList(n *plan.Node, dst reflect.Value, doc *document.Node) error {
	if dst.Kind() == reflect.Slice {
		dst.Set(reflect.MakeSlice(n.Type, 0, 0))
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
		if dst.Kind() == reflect.Slice {
			extend(dst, len(doc.Items)-i)
		}
		if err := applyEntry(n.Elem, dst.Index(length), item); err != nil {
			return fault.InIndex(err, i)
		}
		length++
	}
	return nil
}

// firstStep is how many entries are allocated before they are known to be valid.
const firstStep = 32

// extend adds a zero entry to list, which may get up to remaining in all. It grows
// in steps, so that a long list of junk is refused before it costs much memory.
func extend(list reflect.Value, remaining int) {
	if list.Len() == list.Cap() {
		list.Grow(min(remaining, max(firstStep, list.Len())))
	}
	list.SetLen(list.Len() + 1)
	list.Index(list.Len() - 1).SetZero()
}

func removeScalars(n *plan.Node, dst reflect.Value, values *document.Node) error {
	if kind := n.Elem.Target().Kind; dst.Kind() != reflect.Slice || n.Kind == plan.KeyedList || kind == plan.Struct || kind == plan.Map {
		return values.Errorf("$deleteFromPrimitiveList needs a list of scalars; give the entry's key and $patch: delete instead")
	}
	asSet := &plan.Node{Kind: plan.Set, Elem: n.Elem, Keys: []plan.Key{{}}}
	return removeEntries(asSet, dst, values, func(*document.Node) bool { return true })
}

// removeEntries deletes the entries that the chosen items of doc name.
func removeEntries(n *plan.Node, dst reflect.Value, doc *document.Node, chosen func(*document.Node) bool) error {
	var idx *index
	doomed := map[string]bool{}
	for i := range doc.Items {
		item := &doc.Items[i]
		if !chosen(item) {
			continue
		}
		ref, err := readTarget(n, item)
		if err == nil && idx == nil {
			idx, err = newIndex(n, dst, 0)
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
	plan.Permute(dst, kept)
	return nil
}

// mergeList patches a KeyedList or a Set: deletions, then entries, then order.
func mergeList(n *plan.Node, dst reflect.Value, c change) error {
	doc := c.doc
	if doc == nil {
		doc = &document.Node{Kind: document.List}
	} else if dst.IsNil() || slices.ContainsFunc(doc.Items, replacesList) {
		dst.Set(reflect.MakeSlice(n.Type, 0, 0))
	}
	if err := removeEntries(n, dst, doc, func(item *document.Node) bool { return says(item, patchDelete) }); err != nil {
		return err
	}
	order, err := readOrder(n, c.order)
	if err != nil {
		return err
	}
	baseLen := dst.Len()
	sources, err := mergeEntries(n, dst, doc, order)
	switch {
	case err != nil:
		return err
	case c.order != nil:
		return order.arrange(n, dst, baseLen)
	case n.EnvValue != nil:
		n.OrderEnv(dst, func(i int) (int, bool) {
			if sources[i] == none {
				return none, false
			}
			value := doc.Items[sources[i]].Get(n.EnvValue.Name)
			return sources[i], value != nil && envorder.HasReference(value.Text)
		})
	}
	return nil
}

// mergeEntries returns, for each entry of the result, the item of doc that
// patched it, or none.
func mergeEntries(n *plan.Node, dst reflect.Value, doc *document.Node, order elementOrder) (sources []int, err error) {
	idx, err := newIndex(n, dst, len(doc.Items))
	if err != nil {
		return nil, err
	}
	sources = make([]int, dst.Len(), dst.Len()+len(doc.Items))
	for i := range sources {
		sources[i] = none
	}
	for i := range doc.Items {
		item := &doc.Items[i]
		if replacesList(*item) || says(item, patchDelete) {
			continue
		}
		id, err := identify(n, idx, item, order)
		if err != nil {
			return nil, fault.InIndex(err, i)
		}
		at := idx.find(id)
		if at == none {
			at = idx.add(id)
			sources = append(sources, none)
			extend(dst, len(doc.Items)-i)
		} else if sources[at] != none && n.Kind == plan.KeyedList {
			return nil, fault.InIndex(item.Errorf("duplicate key: entry %d has the same %s; join the two", sources[at], n.Keys[0].Name), i)
		}
		for ; at != none && sources[at] == none; at = idx.previous[at] {
			sources[at] = i
			if err := applyEntry(n.Elem, dst.Index(at), item); err != nil {
				return nil, fault.InIndex(err, i)
			}
		}
	}
	return sources, nil
}

// identify finds the entry that an ordinary item means. A port without its
// protocol is TCP, except in a patch that strategicpatch generated: that omits
// whatever is unchanged, and is known by its $setElementOrder.
func identify(n *plan.Node, idx *index, item *document.Node, order elementOrder) (string, error) {
	ref, err := readReference(n, item)
	if err != nil || ref.required == nil && !order.namesLoosely(ref) {
		return ref.id, err
	}
	id, _ := idx.complete(ref)
	if ref.required != nil && idx.find(id) == none {
		return "", lacksKey(item, ref.required)
	}
	return id, nil
}

package apply

import (
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// readEntries returns a slot for each entry of the layer's list. Entries that are
// directives get no slot, and are applied to merged instead.
func (w *walker) readEntries(s *schema.Schema, merged, layer, order *tree.Node) []slot {
	if w.document {
		w.deleteEntries(s, merged, layer)
	}
	// A port without its protocol is normally TCP. But a patch that strategicpatch generated
	// omits an unchanged protocol. Its order then names that port once, by number alone.
	abbreviated := map[string]bool{}
	for _, item := range order.Children() {
		first, _ := tree.KeyOf(s, &s.Keys[0], item)
		_, repeated := abbreviated[first]
		_, complete := tree.KeyOf(s, &s.Keys[len(s.Keys)-1], item)
		abbreviated[first] = !repeated && !complete
	}
	keys, entries := w.keysOf(s, merged.Items), make([]slot, 0, len(layer.Items))
	for _, item := range layer.Items {
		if w.document && (replacesList(item) || action(item) == "delete") {
			continue
		}
		id, missing := keys.identify(item, abbreviated)
		if missing != "" {
			w.value(s.Elem, nil, item) // If the key is misspelt, that error tells more.
			w.Failf(item, lacksKey, missing)
		}
		entries = append(entries, slot{layer: item, id: id, place: last})
	}
	return entries
}

const lacksKey = "the entry lacks its key; add %q"

// deleteEntries applies the $patch: replace and $patch: delete entries of a document's list.
func (w *walker) deleteEntries(s *schema.Schema, merged, doc *tree.Node) {
	if slices.ContainsFunc(doc.Items, replacesList) {
		merged.Items = nil
	}
	keys, deleted := w.keysOf(s, merged.Items), map[string]bool{}
	for _, item := range doc.Items {
		if action(item) == "delete" {
			id, missing := keys.target(item)
			if missing != "" {
				w.Failf(item, lacksKey, missing)
			}
			deleted[id] = true
		}
	}
	merged.DeleteFunc(func(entry *tree.Node) bool { return len(deleted) > 0 && deleted[tree.Identity(s, entry)] })
}

// keyReader finds out which entry of a list an entry of the layer refers to.
type keyReader struct {
	*walker
	list *schema.Schema
	// byFirstPart holds the list's entries by the first part of their key, such as a port's
	// number, since a document may leave out the other parts. An ambiguous first part maps to nil.
	byFirstPart map[string]*tree.Node
}

func (w *walker) keysOf(s *schema.Schema, entries []*tree.Node) keyReader {
	r := keyReader{walker: w, list: s}
	if w.document && len(s.Keys) > 1 {
		r.byFirstPart = map[string]*tree.Node{}
		for _, entry := range entries {
			first, _ := tree.KeyOf(s, &s.Keys[0], entry)
			if other, seen := r.byFirstPart[first]; seen && (other == nil || tree.Identity(s, other) != tree.Identity(s, entry)) {
				entry = nil
			}
			r.byFirstPart[first] = entry
		}
	}
	return r
}

// target is identify for an item of a directive. It also checks the item's fields, since
// nothing else reads them. With a misspelt protocol, the item would refer to another port.
func (r keyReader) target(item *tree.Node) (id, missing string) {
	fields := *item
	fields.Items = slices.Clone(item.Items)
	fields.Delete(patchDirective)
	r.value(r.list.Elem, nil, &fields)
	return r.identify(item, nil)
}

// identify returns the identity of item, or else the name of a part of the key that item lacks.
//
// A document may leave out a later part of the key. If only one entry has the same first part,
// the later part comes from that entry. But an optional part takes its default instead, unless
// abbreviated has the first part. abbreviated is nil for a directive, where any key may be short.
func (r keyReader) identify(item *tree.Node, abbreviated map[string]bool) (id, missing string) {
	s := r.list
	first, given := tree.KeyOf(s, &s.Keys[0], item)
	// A struct has its key even if the key is zero.
	if key := &s.Keys[0]; !given && !key.Optional && (r.document || item.Get(key.Path...) == nil && (key.Nullable || s.Loose)) {
		return "", key.Name
	}
	only, known := r.byFirstPart[first]
	parts := append(make([]string, 0, 4), first)
	for _, key := range s.Keys[1:] {
		part, given := tree.KeyOf(s, &key, item)
		switch {
		case given || !r.document:
		case only != nil && (!key.Optional || abbreviated == nil || abbreviated[first]):
			part, _ = tree.KeyOf(s, &key, only)
		case !key.Optional && (known || abbreviated != nil):
			return "", key.Name
		}
		parts = append(parts, part)
	}
	return tree.JoinKey(parts), ""
}

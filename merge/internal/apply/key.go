package apply

import (
	"cmp"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// readEntries returns the entries of the layer's list with their identities. It first
// carries out on merged the entries of a document that are directives.
func (w *walker) readEntries(s *schema.Schema, merged, layer, order *tree.Node) ([]entry, error) {
	if w.document {
		if err := w.deleteEntries(s, merged, layer); err != nil {
			return nil, err
		}
	}
	keys := newKeyReader(w, s, merged.Items)
	// A port without its protocol is TCP. But a patch that strategicpatch generated
	// omits what is unchanged, and its order then names that port once, by number alone.
	byFirstPart := map[string]bool{}
	for _, item := range order.Children() {
		first, _ := tree.KeyOf(s, &s.Keys[0], item)
		_, repeated := byFirstPart[first]
		_, complete := tree.KeyOf(s, &s.Keys[len(s.Keys)-1], item)
		byFirstPart[first] = !repeated && !complete
	}
	entries := make([]entry, 0, len(layer.Items))
	for i, item := range layer.Items {
		if w.document && (replacesList(item) || action(item) == "delete") {
			continue
		}
		id, missing := keys.identify(item, byFirstPart)
		if missing != "" {
			// The cause, such as a misspelt key, tells more than the symptom.
			_, err := w.value(s.Elem, nil, item, nil)
			return nil, layer.In(cmp.Or(err, lacksKey(item, missing)), "", i)
		}
		entries = append(entries, entry{Node: item, id: id, index: i})
	}
	return entries, nil
}

func (w *walker) deleteEntries(s *schema.Schema, merged, doc *tree.Node) error {
	if slices.ContainsFunc(doc.Items, replacesList) {
		merged.Items = nil
	}
	keys, deleted := newKeyReader(w, s, merged.Items), map[string]bool{}
	for i, item := range doc.Items {
		if action(item) == "delete" {
			id, missing, err := keys.target(item)
			if missing != "" {
				err = cmp.Or(err, lacksKey(item, missing))
			}
			if err != nil {
				return doc.In(err, "", i)
			}
			deleted[id] = true
		}
	}
	merged.DeleteFunc(func(entry *tree.Node) bool { return len(deleted) > 0 && deleted[tree.Identity(s, entry)] })
	return nil
}

// keyReader finds out which of a list's entries an entry of the layer means.
type keyReader struct {
	*walker
	list *schema.Schema
	// byFirstPart holds the list's entries by the first part of their key, such as a port's
	// number, if a document may leave out other parts. It has nil where that part is ambiguous.
	byFirstPart map[string]*tree.Node
}

func newKeyReader(w *walker, s *schema.Schema, entries []*tree.Node) keyReader {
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

// target is identify for a directive's item. It checks the item's fields, since nothing
// else reads them, and a misspelt protocol would make it mean another port.
func (r keyReader) target(item *tree.Node) (id, missing string, err error) {
	fields := *item
	fields.Items = slices.Clone(item.Items)
	fields.Delete(patchDirective)
	_, err = r.value(r.list.Elem, nil, &fields, nil)
	if id, missing = r.identify(item, nil); missing == r.list.Keys[0].Name && !r.list.IsSet() {
		err = cmp.Or(err, lacksKey(item, missing))
	}
	return id, missing, err
}

// identify returns the identity of item, or else names the part of the key that it lacks.
// A part that it leaves out comes from the only entry that it can mean, if that part is
// required, or if loosely is nil or has the first part. Otherwise it is the default.
func (r keyReader) identify(item *tree.Node, loosely map[string]bool) (id, missing string) {
	s := r.list
	first, given := tree.KeyOf(s, &s.Keys[0], item)
	// A struct has its key even if that is zero.
	if key := &s.Keys[0]; !given && !key.Optional && (r.document || item.Get(key.Path...) == nil && (key.Nullable || s.Loose)) {
		return "", key.Name
	}
	only, known := r.byFirstPart[first]
	parts := append(make([]string, 0, 4), first)
	for _, key := range s.Keys[1:] {
		part, given := tree.KeyOf(s, &key, item)
		switch {
		case given || !r.document:
		case only != nil && (!key.Optional || loosely == nil || loosely[first]):
			part, _ = tree.KeyOf(s, &key, only)
		case !key.Optional && (known || loosely != nil):
			return "", key.Name
		}
		parts = append(parts, part)
	}
	return tree.JoinKey(parts), ""
}

func lacksKey(item *tree.Node, name string) error {
	return item.Errorf("the entry lacks its key; add %q", name)
}

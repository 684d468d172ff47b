package converge

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// A record says which fields desired sets. It holds none of their values. Records are
// stored in users' clusters, so their format must not change. docs/sync.md describes it.

// parseAnnotation returns the record, and the field managers that wrote earlier
// versions of it. It returns neither if the text is damaged or has an unknown version.
func parseAnnotation(arena *tree.Arena, text string) (record *tree.Node, managers []string) {
	stored := (&tree.Walk{Arena: arena}).Parse([]byte(text))
	if record = stored.Get("v1"); !is(record, tree.Object) || isDamaged(record) {
		return nil, nil
	}
	return record, texts(stored.Get("managers"))
}

func formatAnnotation(record *tree.Node, managers []string) string {
	text := `{"v1":` + encode(record)
	if managers != nil {
		text += `,"managers":` + encode(textList(managers))
	}
	return text + "}"
}

func isDamaged(record *tree.Node) bool {
	if parts := record.Items; record.Kind == tree.List {
		return len(parts) != 2 || !equal(parts[0], textList(texts(parts[0]))) || parts[1].Kind != tree.Object || isDamaged(parts[1])
	}
	return record.Kind == tree.Null || slices.ContainsFunc(record.Items, isDamaged)
}

// record returns the record of a value that desired sets.
func (p place) record(value *tree.Node) *tree.Node {
	switch {
	case value.Kind <= tree.Leaf:
		return p.shape(value)
	case !p.mergesByPart(value):
		return p.recordWhole(value)
	case value.Kind == tree.Object:
		return p.recordFields(value, place.record)
	}
	// Each distinct record is stored once, under the IDs of all entries that have it.
	at, ids, records := p.entry(), map[string][]string{}, map[string]*tree.Node{}
	var text string
	for _, e := range identify(p.keysOrName(), value) {
		if record := at.record(e.Node); !equal(record, records[text]) { // Most entries have the same record as the one before.
			text = encode(record)
			records[text] = record
		}
		ids[text] = append(ids[text], e.id)
	}
	groups := newObject()
	for text, record := range records {
		slices.Sort(ids[text])
		groups.Set(strings.Join(ids[text], " "), record)
	}
	return newList(p.recordKeys(), groups)
}

func (p place) recordKeys() *tree.Node {
	if keys := p.keysOrName(); keys[0] != "" {
		return textList(keys)
	}
	return newList()
}

func (p place) recordWhole(value *tree.Node) *tree.Node { return tree.NewLeaf(digest(p.shape(value))) }

// recordFields leaves out the fields that the server treats as absent.
func (p place) recordFields(object *tree.Node, record func(place, *tree.Node) *tree.Node) *tree.Node {
	fields := newObject()
	for _, value := range object.Items {
		if at := p.field(value.Name); value.Kind != tree.Null && !at.asksForDefault(value) {
			if field := record(at, value); !at.isBuiltinValue() || !isZero(field) {
				fields.Set(value.Name, field)
			}
		}
	}
	return fields
}

// shape returns value with 1 in place of every scalar.
func (p place) shape(value *tree.Node) *tree.Node {
	switch value.Kind {
	case tree.Object:
		return p.recordFields(value, place.shape)
	case tree.List:
		list := newList()
		for _, entry := range value.Items {
			list.Items = append(list.Items, p.entry().shape(entry))
		}
		return list
	default:
		return tree.NewLeaf(json.Number("1"))
	}
}

// recordedEntries returns the entries of a list's record, and none for any other record.
func recordedEntries(record *tree.Node) (entries []entry) {
	if is(record, tree.List) {
		for _, group := range record.Items[1].Items {
			for _, id := range strings.Fields(group.Name) {
				entries = append(entries, entry{group, id})
			}
		}
	}
	return entries
}

// setsSameFields reports whether desired sets the fields that it set last time. The old
// record may be a single digest, if other options or an earlier release wrote it.
func (p place) setsSameFields(s versions) bool {
	return s.last == sameFields || s.want != nil && (equal(s.last, p.record(s.want)) || equal(s.last, p.recordWhole(s.want)))
}

// digest returns the first 48 bits of the SHA-256 of a tree's JSON.
func digest(n *tree.Node) string {
	sum := sha256.Sum256([]byte(encode(n)))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

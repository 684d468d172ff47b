package apply

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// The directives of strategic merge patch.
const (
	patchDirective  = "$patch"
	retainDirective = "$retainKeys"
	orderDirective  = "$setElementOrder"
	removeDirective = "$deleteFromPrimitiveList"
)

var directives = []string{patchDirective, retainDirective, orderDirective, removeDirective}

// action returns the $patch of an object, or "".
func action(n *tree.Node) string { return n.TextOf(patchDirective) }

// deletes reports whether n asks for its field or entry to be removed.
func deletes(n *tree.Node) bool { return n.Kind == tree.Null || action(n) == "delete" }

// replacesList reports whether entry is {$patch: replace} alone.
func replacesList(entry *tree.Node) bool { return len(entry.Items) == 1 && action(entry) == "replace" }

// orderOf returns the $setElementOrder that stands beside a list in a document, or nil.
func (w *walker) orderOf(list *tree.Node) *tree.Node {
	if !w.document {
		return nil
	}
	return list.Parent.Get(orderDirective + "/" + list.Name)
}

func (w *walker) checkAction(n *tree.Node) {
	if directive := n.Get(patchDirective); directive != nil && action(n) != "delete" && action(n) != "replace" {
		w.Failf(directive, "unknown directive; write $patch: delete or $patch: replace")
	}
}

// nullEntry is the error for a null in a list. Only in an object does a null delete.
const nullEntry = "the list's entry is empty or null; fill it in or remove it"

// decodeLeaf returns a document's value for a place where it replaces the base's value.
func (w *walker) decodeLeaf(s *schema.Schema, base, doc *tree.Node) *tree.Node {
	untyped := s.Kind == schema.Any || s.Loose
	switch {
	case untyped && doc.MaybeText && base.IsString():
		w.Expect(doc, tree.AString)
	case s.Kind == schema.Any, doc.Value.IsValid() && doc.Value.Type() == s.Go.Type:
	case doc.Kind == tree.Null:
		w.Failf(doc, nullEntry)
	default:
		w.checkAction(doc)
		doc.Delete(patchDirective)
		if value, err := tree.Decode(s.Go, doc); w.Check(doc, err) && !untyped {
			return value
		}
	}
	return doc
}

// hasShape reports whether doc is the object or list that the place takes. If not, it records an error.
func (w *walker) hasShape(s *schema.Schema, doc *tree.Node) bool {
	switch {
	case s.Kind == schema.Any:
	case doc.Kind == tree.Null:
		w.Failf(doc, nullEntry)
	case s.Kind == schema.List:
		w.Expect(doc, tree.AList)
	default:
		w.Expect(doc, tree.AMap)
		w.Spend(doc, int(s.Go.Size()))
	}
	return w.Err == nil
}

// readDirectives checks the names in a document's object, and applies its directives and
// nulls to merged. It returns an object with the fields that remain to be merged.
func (w *walker) readDirectives(s *schema.Schema, merged, doc *tree.Node) *tree.Node {
	w.checkAction(doc)
	retained, fields := w.retainedKeys(s, doc), w.EmptyLike(doc)
	replace := s.Replace || doc.Get(patchDirective) != nil
	merged.DeleteFunc(func(field *tree.Node) bool {
		written := doc.Get(field.Name)
		return !field.Hidden && (replace || written != nil && deletes(written) || retained != nil && !retained[field.Name])
	})
	if action(doc) == "delete" {
		return fields
	}
	for _, item := range doc.Items {
		switch directive, list, _ := strings.Cut(item.Name, "/"); {
		case w.Err != nil, item.Name == patchDirective, item.Name == retainDirective:
		case list != "" && directive == orderDirective:
			w.setElementOrder(s, merged, list, item)
		case list != "" && directive == removeDirective:
			w.deleteFromPrimitiveList(s, merged.Get(list), list, item)
		case strings.HasPrefix(item.Name, "$") && s.Fields[item.Name] == nil && (!s.Untyped && !s.Loose || fieldpath.Nearest(directive, directives) != ""):
			// Untyped data may have keys like $ref, unless they look like a misspelt directive.
			w.Failf(item, "unknown directive; use $patch, $retainKeys, $setElementOrder/FIELD or $deleteFromPrimitiveList/FIELD")
		case deletes(item):
			w.checkName(s, item.Name, item)
		case retained != nil && !retained[item.Name]:
			w.Failf(item, "the field is set, but $retainKeys drops it; list it there")
		default:
			fields.Items = append(fields.Items, w.readField(s, item))
		}
	}
	return fields
}

// retainedKeys returns the names in an object's $retainKeys, or nil if it has none.
func (w *walker) retainedKeys(s *schema.Schema, doc *tree.Node) map[string]bool {
	names := doc.Get(retainDirective)
	if names == nil || !w.Expect(names, tree.AList) {
		return nil
	}
	retained := map[string]bool{}
	for _, name := range names.Items {
		if w.Expect(name, tree.AString) {
			w.checkName(s, name.Text(), name) // A misspelt name would silently drop a field.
			retained[name.Text()] = true
		}
	}
	return retained
}

// readField checks a field's name. It also decodes a map key that is not a plain string,
// and the value of a field that is tagged json:",string".
func (w *walker) readField(s *schema.Schema, field *tree.Node) *tree.Node {
	w.checkName(s, field.Name, field)
	switch f := s.Fields[field.Name]; {
	case s.Loose:
	case s.Go.Kind() == reflect.Map && (s.Go.Key().Kind() != reflect.String || schema.TypeOf(s.Go.Key()).Decodes):
		key, renamed := w.DecodeKey(s.Go.Type, field), *field
		renamed.Name, renamed.Key = tree.KeyName(key), key
		return &renamed
	case s.Kind == schema.Struct && f != nil && f.Declared.Quoted && field.IsString() && schema.IsScalar(f.Go.Kind()):
		value := reflect.New(f.Go.Type)
		if json.Unmarshal([]byte(field.Text()), value.Interface()) != nil {
			w.Failf(field, "the string does not hold a %s; correct it", f.Go)
		}
		return &tree.Node{Kind: tree.Leaf, Name: field.Name, Value: value.Elem()}
	}
	return field
}

// checkName records an error at a node if s is a struct without the named field.
func (w *walker) checkName(s *schema.Schema, name string, at *tree.Node) {
	if f := s.Fields[name]; s.Kind != schema.Struct || f != nil && !f.Declared.Hidden {
		return
	}
	known := s.Go.Names()
	if s.Loose && !slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, name) }) {
		return // The field may be newer than the Go type.
	}
	switch parent := slices.IndexFunc(known, func(k string) bool { return s.Child(k).Fields[name] != nil }); {
	case strings.ContainsAny(name, ":= "):
		w.Failf(at, "unknown field; write a colon and a space between a name and its value")
	case parent >= 0 && fieldpath.Nearest(name, known) == "":
		w.Failf(at, "unknown field; did you mean to put it under %q?", known[parent])
	default:
		w.Failf(at, "unknown field; %s", fieldpath.Suggest(name, known))
	}
}

// namedList checks a directive that names a list in parent, and returns the list's schema.
// value is the list's value, or nil.
func (w *walker) namedList(parent *schema.Schema, value *tree.Node, name string, directive *tree.Node) *schema.Schema {
	w.checkName(parent, name, directive)
	s := parent.Child(name)
	if s.Kind != schema.List && (s.Kind != schema.Any || value != nil && value.Kind != tree.List && value.Kind != tree.Null) {
		w.Failf(directive, "the directive names a field that is not a list; remove the directive")
	}
	w.Expect(directive, tree.AList)
	return s
}

// setElementOrder checks a $setElementOrder. It applies the directive only if the
// document does not write the list, since merging a list applies it otherwise.
func (w *walker) setElementOrder(parent *schema.Schema, merged *tree.Node, name string, directive *tree.Node) {
	written := directive.Parent.Get(name)
	s := w.namedList(parent, cmp.Or(written, merged.Get(name)), name, directive)
	if written == nil {
		w.value(s, merged.Get(name), &tree.Node{Kind: tree.List, Parent: directive.Parent, Name: name})
	}
}

func (w *walker) deleteFromPrimitiveList(parent *schema.Schema, list *tree.Node, name string, directive *tree.Node) {
	s := w.namedList(parent, list, name, directive)
	if s.Keys != nil && !s.IsSet() || s.Elem.Kind > schema.Leaf {
		w.Failf(directive, "$deleteFromPrimitiveList needs a list of scalars; give the entry's key and $patch: delete instead")
	}
	removed := map[string]bool{}
	for _, value := range directive.Items {
		w.value(s.Elem, nil, value) // This checks the value's type.
		removed[tree.Meaning(s.Elem, value)] = true
	}
	list.DeleteFunc(func(entry *tree.Node) bool { return removed[tree.Meaning(s.Elem, entry)] })
}

// replaceList sets a list that has no key to a document's entries.
func (w *walker) replaceList(s *schema.Schema, merged, doc *tree.Node) {
	if order := w.orderOf(doc); order != nil {
		w.Failf(order, "$setElementOrder names a list that is replaced whole; write the list in its order instead")
	}
	merged.Items = merged.Items[:0]
	for _, item := range doc.Items {
		if action(item) == "delete" {
			w.Failf(item, "this list has no key to delete by, and is replaced whole; write the entries that stay")
		}
		if !replacesList(item) {
			merged.Items = append(merged.Items, w.value(s.Elem, nil, item))
		}
	}
}

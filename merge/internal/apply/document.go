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

func checkAction(n *tree.Node) error {
	if directive := n.Get(patchDirective); directive != nil && action(n) != "delete" && action(n) != "replace" {
		return fieldpath.InField(directive.Errorf("unknown directive; write $patch: delete or $patch: replace"), patchDirective)
	}
	return nil
}

// decodeLeaf returns a document's value at a place where it replaces the base's.
func decodeLeaf(s *schema.Schema, base, doc *tree.Node) (*tree.Node, error) {
	untyped := s.Kind == schema.Any || s.Loose
	switch {
	case untyped && doc.Respelled && base.IsString():
		return nil, doc.Expect(tree.AString)
	case s.Kind == schema.Any, doc.Value.IsValid() && doc.Value.Type() == s.Go.Type:
		return doc, nil
	case doc.Kind == tree.Null:
		return nil, nullEntry(doc)
	}
	if err := checkAction(doc); err != nil {
		return nil, err
	}
	doc.Delete(patchDirective)
	value, err := tree.Decode(s.Go, doc)
	if untyped {
		return doc, err
	}
	return value, err
}

// nullEntry is the error for a null in a list, where it cannot mean deletion.
func nullEntry(entry *tree.Node) error {
	return entry.Errorf("the list's entry is empty or null; fill it in or remove it")
}

// checkShape refuses a value that is not the object or list which the place takes.
func (w *walker) checkShape(s *schema.Schema, doc *tree.Node) error {
	switch {
	case s.Kind == schema.Any:
		return nil
	case doc.Kind == tree.Null:
		return nullEntry(doc)
	case s.Kind == schema.List:
		return doc.Expect(tree.AList)
	}
	if err := doc.Expect(tree.AMap); err != nil {
		return err
	}
	return w.budget.Spend(doc, int(s.Go.Size()))
}

// readDirectives checks the names in an object of a document, and carries out on merged
// what its directives and nulls say. It returns an object of the fields that remain to be merged.
func (w *walker) readDirectives(s *schema.Schema, merged, doc *tree.Node) (*tree.Node, error) {
	retained, err := retainedKeys(s, doc)
	if err != nil {
		return nil, err
	}
	replace := s.Replace || doc.Get(patchDirective) != nil
	merged.DeleteFunc(func(field *tree.Node) bool {
		written := doc.Get(field.Name)
		return !field.Hidden && (replace || written != nil && deletes(written) || retained != nil && !retained[field.Name])
	})
	if action(doc) == "delete" {
		return &tree.Node{}, nil
	}
	fields := make([]*tree.Node, 0, len(doc.Items))
	for _, item := range doc.Items {
		directive, list, _ := strings.Cut(item.Name, "/")
		name := item.Name
		switch {
		case name == patchDirective, name == retainDirective:
		case list != "" && (directive == orderDirective || directive == removeDirective):
			if name = list; doc.Get(list) == nil || directive == removeDirective {
				err = w.listDirective(s, merged, list, item)
			} else {
				err = expectList(s.Child(list), doc.Get(list), item)
			}
		case strings.HasPrefix(name, "$") && s.Fields[name] == nil && (!s.Untyped && !s.Loose || fieldpath.Nearest(directive, directives) != ""):
			// Untyped data may have keys like $ref, unless they look like a misspelt directive.
			err = item.Errorf("unknown directive; use $patch, $retainKeys, $setElementOrder/FIELD or $deleteFromPrimitiveList/FIELD")
		case deletes(item):
			err = checkName(s, name, item)
		case retained != nil && !retained[name]:
			err = item.Errorf("the field is set, but $retainKeys drops it; list it there")
		default:
			item, err = readField(s, item)
			fields = append(fields, item)
		}
		if err != nil {
			return nil, doc.In(err, name, 0)
		}
	}
	if slices.Equal(fields, doc.Items) {
		return doc, nil
	}
	return &tree.Node{Kind: tree.Object, Items: fields}, nil
}

// retainedKeys returns the names in an object's $retainKeys, or nil if it has none.
func retainedKeys(s *schema.Schema, doc *tree.Node) (map[string]bool, error) {
	names := doc.Get(retainDirective)
	if err := checkAction(doc); err != nil || names == nil {
		return nil, err
	}
	retained := map[string]bool{}
	for i, name := range names.Items {
		// A misspelt name would silently drop a field.
		if err := cmp.Or(name.Expect(tree.AString), checkName(s, name.Text(), name)); err != nil {
			return nil, fieldpath.In(err, fieldpath.Field(retainDirective), fieldpath.Index(i))
		}
		retained[name.Text()] = true
	}
	return retained, fieldpath.InField(names.Expect(tree.AList), retainDirective)
}

// readField checks a field's name. It decodes a map's key that is no plain string, and
// the value of a field that is tagged json:",string".
func readField(s *schema.Schema, field *tree.Node) (*tree.Node, error) {
	switch f := s.Fields[field.Name]; {
	case s.Loose:
	case s.Go.Kind() == reflect.Map && (s.Go.Key().Kind() != reflect.String || schema.TypeOf(s.Go.Key()).Decodes):
		key, err := tree.DecodeKey(s.Go.Type, field)
		renamed := *field
		if err == nil {
			renamed.Name, renamed.Key = tree.KeyName(key), key
		}
		return &renamed, err
	case s.Kind == schema.Struct && f != nil && f.Declared.Quoted && field.IsString() && schema.IsScalar(f.Go.Kind()):
		value := reflect.New(f.Go.Type)
		if json.Unmarshal([]byte(field.Text()), value.Interface()) != nil {
			return nil, field.Errorf("the string does not hold a %s; correct it", f.Go)
		}
		return &tree.Node{Kind: tree.Leaf, Name: field.Name, Value: value.Elem()}, nil
	}
	return field, checkName(s, field.Name, field)
}

// checkName refuses a name that a struct lacks.
func checkName(s *schema.Schema, name string, at *tree.Node) error {
	if f := s.Fields[name]; s.Kind != schema.Struct || f != nil && !f.Declared.Hidden {
		return nil
	}
	known := s.Go.Names()
	switch {
	case s.Loose && !slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, name) }):
		return nil // It may be newer than the type.
	case strings.ContainsAny(name, ":= "):
		return at.Errorf("unknown field; write a colon and a space between a name and its value")
	case fieldpath.Nearest(name, known) == "":
		for _, parent := range known {
			if s.Child(parent).Fields[name] != nil {
				return at.Errorf("unknown field; did you mean to put it under %q?", parent)
			}
		}
	}
	return at.Errorf("unknown field; %s", fieldpath.Suggest(name, known))
}

// expectList refuses a list directive for a field whose schema or value is no list.
func expectList(s *schema.Schema, value, directive *tree.Node) error {
	if s.Kind != schema.List && (s.Kind != schema.Any || value != nil && value.Kind != tree.List && value.Kind != tree.Null) {
		return directive.Errorf("a list directive names this field, which is not a list; remove the directive")
	}
	return directive.Expect(tree.AList)
}

// listDirective carries out a $deleteFromPrimitiveList, or the $setElementOrder of a
// list that the document does not write.
func (w *walker) listDirective(parent *schema.Schema, merged *tree.Node, name string, directive *tree.Node) error {
	s, list := parent.Child(name), merged.Get(name)
	if err := cmp.Or(checkName(parent, name, directive), expectList(s, list, directive)); err != nil {
		return err
	}
	if strings.HasPrefix(directive.Name, orderDirective) {
		if s.Keys == nil {
			return noOrder(directive)
		}
		_, err := w.value(s, list, &tree.Node{Kind: tree.List}, directive)
		return err
	}
	if s.Keys != nil && !s.IsSet() || s.Elem.Kind > schema.Leaf {
		return directive.Errorf("$deleteFromPrimitiveList needs a list of scalars; give the entry's key and $patch: delete instead")
	}
	removed := map[string]bool{}
	for i, value := range directive.Items {
		if _, err := w.value(s.Elem, nil, value, nil); err != nil {
			return directive.In(err, "", i)
		}
		removed[tree.Meaning(s.Elem, value)] = true
	}
	list.DeleteFunc(func(entry *tree.Node) bool { return removed[tree.Meaning(s.Elem, entry)] })
	return nil
}

func noOrder(directive *tree.Node) error {
	return directive.Errorf("$setElementOrder names a list that is replaced whole; write the list in its order instead")
}

// replaceList sets a list that has no key to a document's entries.
func (w *walker) replaceList(s *schema.Schema, merged, doc, order *tree.Node) error {
	if order != nil {
		return noOrder(order)
	}
	merged.Items = merged.Items[:0]
	for i, item := range doc.Items {
		if replacesList(item) {
			continue
		}
		entry, err := w.value(s.Elem, nil, item, nil)
		if action(item) == "delete" {
			err = item.Errorf("this list has no key to delete by, and is replaced whole; write the entries that stay")
		}
		if err != nil {
			return doc.In(err, "", i)
		}
		merged.Items = append(merged.Items, entry)
	}
	return nil
}

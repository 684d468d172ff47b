package patch

import (
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
)

// Strategic merge patch's directives.
const (
	patchKey     = "$patch"
	patchDelete  = "delete"
	patchReplace = "replace"
	retainKey    = "$retainKeys"
	orderPrefix  = "$setElementOrder"
	removePrefix = "$deleteFromPrimitiveList"
)

var directiveNames = []string{patchKey, retainKey, orderPrefix, removePrefix}

// says reports whether doc is a map with the given $patch.
func says(doc *document.Node, action string) bool {
	directive := doc.Get(patchKey)
	return directive != nil && directive.Kind == document.String && directive.Text == action
}

// object is a map of a document, with its directives read.
type object struct {
	fields []document.Node   // without the directives
	lists  map[string]change // by field
	// unwritten holds the fields that only list directives name, in their order.
	unwritten []string
	// keep is what survives of the base, or nil for everything.
	keep map[string]bool
}

// readObject lets untyped data have keys like $ref, unless they look like a slip
// for a directive.
func readObject(doc *document.Node, untyped bool) (object, error) {
	if !slices.ContainsFunc(doc.Items, func(item document.Node) bool { return strings.HasPrefix(item.Key, "$") }) {
		return object{fields: doc.Items}, nil
	}
	o := object{lists: map[string]change{}}
	var retained *document.Node
	for i := range doc.Items {
		item := &doc.Items[i]
		name, field, _ := strings.Cut(item.Key, "/")
		var err error
		switch {
		case item.Key == patchKey:
			err = checkAction(doc, item)
		case item.Key == retainKey:
			retained = item
		case (name == orderPrefix || name == removePrefix) && field != "":
			err = o.addListDirective(name, field, item)
		case strings.HasPrefix(name, "$") && (!untyped || resemblesDirective(name)):
			err = item.Errorf("unknown directive; use $patch, $retainKeys, $setElementOrder/FIELD or $deleteFromPrimitiveList/FIELD")
		default:
			o.fields = append(o.fields, *item)
		}
		if err != nil {
			return o, fault.InField(err, document.Name(item.Key))
		}
	}
	if retained != nil {
		if err := o.retain(retained); err != nil {
			return o, err
		}
	}
	if doc.Get(patchKey) != nil {
		o.keep = map[string]bool{}
	}
	if says(doc, patchDelete) {
		return object{keep: o.keep}, nil
	}
	for i := range o.fields {
		if c, ok := o.lists[o.fields[i].Key]; ok {
			c.doc = &o.fields[i]
			o.lists[c.doc.Key] = c
		}
	}
	o.unwritten = slices.DeleteFunc(o.unwritten, func(field string) bool { return o.lists[field].doc != nil })
	return o, nil
}

func resemblesDirective(name string) bool {
	if len(name) > 2*len(removePrefix) {
		return false
	}
	_, ok := fault.Nearest(name, directiveNames)
	return ok
}

func checkAction(doc, directive *document.Node) error {
	if says(doc, patchDelete) || says(doc, patchReplace) {
		return nil
	}
	return directive.Errorf("unknown directive; write $patch: delete or $patch: replace")
}

func (o *object) addListDirective(name, field string, directive *document.Node) error {
	if directive.Kind != document.List {
		return wrongType(directive, "a list")
	}
	c, known := o.lists[field]
	if !known {
		o.unwritten = append(o.unwritten, field)
	}
	if name == orderPrefix {
		c.order = directive
	} else {
		c.remove = directive
	}
	o.lists[field] = c
	return nil
}

func (o *object) retain(names *document.Node) error {
	if names.Kind != document.List {
		return fault.InField(wrongType(names, "a list of field names"), retainKey)
	}
	o.keep = make(map[string]bool, len(names.Items))
	for i := range names.Items {
		name := &names.Items[i]
		if name.Kind != document.String {
			return fault.InField(fault.InIndex(wrongType(name, aString), i), retainKey)
		}
		o.keep[name.Text] = true
	}
	for i := range o.fields {
		if field := &o.fields[i]; !o.keep[field.Key] && !deletes(field) {
			return fault.InField(field.Errorf("the field is set, but $retainKeys drops it; list it there"), document.Name(field.Key))
		}
	}
	return nil
}

// each visits what the object says about each field, until visit fails.
func (o *object) each(visit func(name string, c change) error) error {
	for i := range o.fields {
		field := &o.fields[i]
		c := o.lists[field.Key]
		c.doc = field
		if err := visit(field.Key, c); err != nil {
			return fault.InField(err, document.Name(field.Key))
		}
	}
	for _, name := range o.unwritten {
		if err := visit(name, o.lists[name]); err != nil {
			return fault.InField(err, document.Name(name))
		}
	}
	return nil
}

// Package patch applies a sparse document to a Go value, as a plan says.
//
// It works in place, on a value that shares nothing with the caller's base.
package patch

import (
	"cmp"
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// Apply lays doc over dst, a struct or a map. Its budget follows from docBytes.
func Apply(n *plan.Node, dst reflect.Value, doc *document.Node, docBytes int) error {
	if doc.Kind == document.Null {
		return nil
	}
	return newPatcher(docBytes).apply(n, dst, change{doc: doc})
}

// change is all that a map in a document says about one of its fields. Any part
// may be nil.
type change struct {
	doc    *document.Node
	order  *document.Node // $setElementOrder
	remove *document.Node // $deleteFromPrimitiveList
}

const notAList = "a list directive names this field, which is not a list; remove the directive"

// deletes reports whether doc asks for its field to be removed.
func deletes(doc *document.Node) bool {
	return doc != nil && (doc.Kind == document.Null || says(doc, patchDelete))
}

func (p *patcher) apply(n *plan.Node, dst reflect.Value, c change) error {
	if err := p.chargeValue(cmp.Or(c.doc, c.order, c.remove)); err != nil {
		return err
	}
	switch n.Kind {
	case plan.Raw:
		data, err := plan.Unpack(dst)
		if err == nil {
			err = p.apply(n.Elem, data, c)
		}
		if err != nil {
			return err
		}
		return plan.Pack(dst, data)
	case plan.Pointer:
		if dst.IsNil() {
			p.spent += int(n.Elem.Type.Size())
			if c.doc == nil {
				return p.apply(n.Elem, reflect.New(n.Elem.Type).Elem(), c) // only to check the directives
			}
			dst.Set(reflect.New(n.Elem.Type))
		}
		return p.apply(n.Elem, dst.Elem(), c)
	case plan.Dynamic:
		return p.applyDynamic(n, dst, c)
	case plan.List, plan.KeyedList, plan.Set:
		if !n.Decodes || n.Kind != plan.List {
			return p.applyList(n, dst, c)
		}
	}
	switch directive := cmp.Or(c.order, c.remove); {
	case directive != nil:
		return directive.Errorf(notAList)
	case n.Kind == plan.Whole, n.Decodes:
		return p.decodeWhole(n, dst, c.doc)
	case n.Kind == plan.Scalar:
		return decodeScalar(dst, c.doc)
	}
	return p.applyObject(n, dst, c.doc)
}

var (
	untypedMap  = reflect.TypeFor[map[string]any]()
	untypedList = reflect.TypeFor[[]any]()
)

// applyDynamic patches what an interface holds if that is like the document,
// and otherwise replaces it with untyped data.
func (p *patcher) applyDynamic(n *plan.Node, dst reflect.Value, c change) error {
	base, want := dst.Elem(), document.List
	if c.doc != nil {
		want = c.doc.Kind
	}
	if err := p.checkAgainstTwin(n.Twin, c); err != nil {
		return err
	}
	untyped := n.Type.NumMethod() == 0
	switch {
	case !untyped && !base.IsValid():
		return cmp.Or(c.doc, c.order, c.remove).Errorf("a document cannot fill a nil %s; set it in the base", n.Type)
	case !untyped:
	case want != document.Map && want != document.List:
		return decodeUntyped(dst, c.doc)
	case base.IsValid() && kindOf(base.Type()) == want:
		base = plan.Widen(base)
	case want == document.Map:
		base = reflect.Zero(untypedMap)
	case c.doc == nil && base.IsValid():
		return cmp.Or(c.order, c.remove).Errorf(notAList)
	default:
		base = reflect.Zero(untypedList)
	}
	held, err := n.Holding(base.Type())
	if err != nil {
		return err
	}
	out := reflect.New(held.Type).Elem()
	out.Set(base)
	if err := p.apply(held, out, c); err != nil {
		return err
	}
	if c.doc != nil || !dst.IsNil() {
		dst.Set(out)
	}
	return nil
}

// checkAgainstTwin refuses a value that the typed field would refuse. Maps and
// lists are checked as they are entered.
func (p *patcher) checkAgainstTwin(twin *plan.Node, c change) error {
	if twin == nil || c.doc == nil || c.doc.Kind == document.Null || c.doc.Kind == kindOf(twin.Type) {
		return nil
	}
	return p.apply(twin, reflect.New(twin.Type).Elem(), c)
}

// kindOf returns Map or List for a type that a document can enter, else Null.
func kindOf(t reflect.Type) document.Kind {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case shape.IsWhole(t):
	case t.Kind() == reflect.Map, t.Kind() == reflect.Struct:
		return document.Map
	case t.Kind() == reflect.Slice:
		return document.List
	}
	return document.Null
}

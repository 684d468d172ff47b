package patch

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// applyObject patches a struct or a map.
func (p *patcher) applyObject(n *plan.Node, dst reflect.Value, doc *document.Node) error {
	if doc.Kind != document.Map {
		return wrongType(doc, "a map of fields")
	}
	if n.Type == shape.Unstructured {
		return p.applyObject(n.Fields[0].Node, dst.Field(0), doc)
	}
	if err := p.chargeObject(n, doc); err != nil {
		return err
	}
	o, err := readObject(doc, n.Kind == plan.Map && n.Elem.Kind == plan.Dynamic)
	if err != nil {
		return err
	}
	if n.Replace {
		keepOnly(n, dst, nil)
	}
	if n.Kind == plan.Map && dst.IsNil() {
		dst.Set(reflect.MakeMapWithSize(n.Type, len(o.fields)))
	}
	if o.keep != nil {
		if err := checkRetained(n, doc.Get(retainKey)); err != nil {
			return fault.InField(err, retainKey)
		}
		keepOnly(n, dst, o.keep)
	}
	written := layer{&document.Node{Kind: document.Map, Items: o.fields}}
	resolveOneOfs(n, dst, written)
	if n.Kind == plan.Map {
		err = p.applyEntries(n, dst, &o)
	} else {
		err = p.applyFields(n, dst, &o)
	}
	if err == nil && n.NeedsMending(dst) {
		n.Mend(dst, layer{doc})
	}
	return err
}

// layer is a map of a document as a plan.Layer.
type layer struct{ *document.Node }

func (l layer) Sets(name string) bool {
	written := l.Get(name)
	return written != nil && !deletes(written) && (written.Kind != document.List || len(written.Items) > 0)
}

func (l layer) Keys(name, key string) sets.Set[string] {
	keys := sets.New[string]()
	name, inner, nested := strings.Cut(name, ".")
	if written := l.Get(name); written != nil {
		for i := range written.Items {
			switch item := &written.Items[i]; {
			case deletes(item):
			case nested:
				maps.Copy(keys, layer{item}.Keys(inner, key))
			case written.Kind == document.Map:
				keys.Insert(item.Key)
			case item.Get(key) != nil:
				keys.Insert(item.Get(key).Text)
			}
		}
	}
	return keys
}

// checkRetained catches a misspelt name, which would silently drop a field.
func checkRetained(n *plan.Node, names *document.Node) error {
	if n.Kind != plan.Struct || names == nil {
		return nil
	}
	for i := range names.Items {
		if name := &names.Items[i]; n.Field(name.Text) == nil {
			return fault.InIndex(unknownField(n, name.Text, name), i)
		}
	}
	return nil
}

// keepOnly clears all that a document could set, but for keep.
func keepOnly(n *plan.Node, dst reflect.Value, keep map[string]bool) {
	switch n.Kind {
	case plan.Pointer:
		if !dst.IsNil() {
			keepOnly(n.Elem, dst.Elem(), keep)
		}
	case plan.Map:
		for _, key := range dst.MapKeys() {
			if !keep[fmt.Sprint(key)] {
				dst.SetMapIndex(key, reflect.Value{})
			}
		}
	case plan.Struct:
		for _, f := range n.Fields {
			if f.Access == shape.Inline {
				keepOnly(f.Node, f.In(dst), keep)
			} else if f.Access == shape.Named && !keep[f.Name] {
				f.In(dst).SetZero()
			}
		}
	}
}

func resolveOneOfs(n *plan.Node, dst reflect.Value, doc layer) {
	for i := range n.OneOfs {
		o, choice := &n.OneOfs[i], ""
		if o.Discriminator != nil {
			if written := doc.Get(o.Discriminator.Name); written != nil && written.Kind == document.String {
				choice = written.Text
			}
		}
		o.Resolve(dst, func(f *plan.Field) bool { return doc.Sets(f.Name) }, choice)
	}
}

func (p *patcher) applyFields(n *plan.Node, dst reflect.Value, o *object) error {
	// What embedded pointers promote is handed to each in one piece, for its one-ofs.
	var promoted map[*plan.Field][]document.Node
	err := o.each(func(name string, c change) error {
		f := n.Field(name)
		switch {
		case f == nil:
			return unknownField(n, name, cmp.Or(c.doc, c.order, c.remove))
		case f.Access == shape.Inline:
			if promoted == nil {
				promoted = map[*plan.Field][]document.Node{}
			}
			for _, part := range []*document.Node{c.doc, c.order, c.remove} {
				if part != nil {
					promoted[f] = append(promoted[f], *part)
				}
			}
			return nil
		case deletes(c.doc):
			f.In(dst).SetZero()
			return nil
		case f.Quoted && c.doc != nil && c.doc.Kind == document.String && f.Node.Target().Kind == plan.Scalar:
			return decodeQuoted(f.Node, f.In(dst), c.doc)
		}
		return p.apply(f.Node, f.In(dst), c)
	})
	if err != nil || promoted == nil {
		return err
	}
	for _, f := range n.Fields {
		if items := promoted[f]; items != nil {
			if err := p.apply(f.Node, f.In(dst), change{doc: &document.Node{Kind: document.Map, Items: items}}); err != nil {
				return err
			}
		}
	}
	return nil
}

func unknownField(n *plan.Node, name string, at *document.Node) error {
	known := n.FieldNames()
	if document.Name(name) != name {
		return at.Errorf("unknown field; write a colon and a space between a name and its value")
	}
	if _, near := fault.Nearest(name, known); !near {
		// The commonest slip is a level too many or too few.
		for _, f := range n.Fields {
			if inner := f.Node.Target(); f.Access == shape.Named && inner.Kind == plan.Struct && slices.Contains(inner.FieldNames(), name) {
				return at.Errorf("unknown field; did you mean to put it under %q?", f.Name)
			}
		}
	}
	return at.Errorf("unknown field; %s", fault.Suggest(name, known))
}

func (p *patcher) applyEntries(n *plan.Node, dst reflect.Value, o *object) error {
	key, entry := reflect.New(n.Type.Key()).Elem(), reflect.New(n.Elem.Type).Elem()
	return o.each(func(name string, c change) error {
		if !decodeMapKey(key, name) {
			return cmp.Or(c.doc, c.order, c.remove).Errorf("the key is not a valid %s; correct it", key.Type())
		}
		// Other unknown names may be newer than the twin.
		inOtherCase := func(f *plan.Field) bool { return strings.EqualFold(f.Name, name) }
		if n.Twin != nil && n.Twin.Field(name) == nil && slices.ContainsFunc(n.Twin.Fields, inOtherCase) {
			return unknownField(n.Twin, name, cmp.Or(c.doc, c.order, c.remove))
		}
		if deletes(c.doc) {
			dst.SetMapIndex(key, reflect.Value{})
			return nil
		}
		entry.SetZero()
		base := dst.MapIndex(key)
		if base.IsValid() {
			entry.Set(base)
		}
		err := p.apply(n.Entry(key), entry, c)
		if c.doc != nil || base.IsValid() {
			dst.SetMapIndex(key, entry)
		}
		return err
	})
}

// decodeMapKey accepts the key types that encoding/json does.
func decodeMapKey(key reflect.Value, name string) (ok bool) {
	key.SetZero()
	target := key.Addr().Interface()
	if u, isText := target.(encoding.TextUnmarshaler); isText {
		_ = fault.Contain(key.Type(), "UnmarshalText", func() { ok = u.UnmarshalText([]byte(name)) == nil }) // a panic leaves ok false
		return ok
	}
	if key.Kind() == reflect.String {
		key.SetString(name)
		return true
	}
	return (key.CanInt() || key.CanUint()) && name != "null" && json.Unmarshal([]byte(name), target) == nil
}

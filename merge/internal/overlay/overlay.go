// Package overlay lays one Go value over another, as a plan says.
//
// Every function here is given dst, a shallow copy of the base that may be
// written to but whose maps, slices and pointers are still the base's, and leaves
// it sharing nothing with either input. So each part of the result is allocated
// once, and nothing that the overlay replaces is copied first.
package overlay

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// Apply lays src over dst, unless src is unset. Both must be addressable.
func Apply(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	if (n.Kind != plan.Struct || n.Atomic) && n.Unset(src) { // rule 1
		return n.FromBase.Detach(dst, trail)
	}
	return merge(n, dst, src, trail)
}

// merge lays src over dst, taking it as set.
func merge(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	switch {
	case n.Typed != nil:
		return n.Typed(dst.Addr().Interface(), src.Addr().Interface(), trail)
	case n.Kind == plan.Scalar:
		dst.Set(src)
		return nil
	case n.Kind == plan.Struct:
		return mergeStruct(n, dst, src, trail)
	case n.Kind == plan.Dynamic:
		return mergeDynamic(n, dst, src, trail)
	case n.Kind == plan.Raw:
		return mergeRaw(n, dst, src, trail)
	case n.Target().Kind == plan.Whole, n.Kind == plan.List, n.Atomic: // rules 2 and 4
		return n.FromOverlay.Copy(dst, src, trail)
	case !n.Unbounded:
		return mergeReference(n, dst, src, trail)
	}
	mark, err := trail.Enter(src)
	if err != nil {
		return err
	}
	err = mergeReference(n, dst, src, trail)
	trail.Leave(mark)
	return err
}

func mergeReference(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	switch {
	case n.Kind == plan.Pointer:
		return mergePointer(n, dst, src, trail)
	case src.IsNil():
		return n.FromBase.Detach(dst, trail)
	case n.Kind == plan.Map:
		return mergeMap(n, dst, src, trail)
	}
	return mergeList(n, dst, src, trail)
}

func mergePointer(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	if src.IsNil() {
		dst.SetZero()
		return nil
	}
	p := reflect.New(n.Elem.Type)
	if !dst.IsNil() {
		if err := n.Elem.FromBase.Assign(p.Elem(), dst.Elem()); err != nil {
			return err
		}
	}
	dst.Set(p)
	return merge(n.Elem, p.Elem(), src.Elem(), trail)
}

func mergeStruct(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	if n.Atomic {
		// By field, so that the base's private fields stay (rules 3 and 4).
		for _, f := range n.Fields {
			if err := f.Node.FromOverlay.Copy(f.In(dst), f.In(src), trail); err != nil {
				return fault.InField(err, f.Step())
			}
		}
		return nil
	}
	resolveOneOfs(n, dst, src)
	return mergeRest(n, n.Fields, dst, src, trail)
}

// mergeRest merges those fields of a struct that are not merged yet.
func mergeRest(n *plan.Node, fields []*plan.Field, dst, src reflect.Value, trail *clone.Trail) error {
	err := mergeFields(fields, dst, src, trail)
	if err == nil && n.NeedsMending(dst) {
		n.Mend(dst, plan.LayerOf(src))
	}
	return err
}

func mergeFields(fields []*plan.Field, dst, src reflect.Value, trail *clone.Trail) error {
	for _, f := range fields {
		// Apply, spelled out for the many fields that are empty on both sides.
		var err error
		switch layer := f.In(src); layer.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			if !layer.IsNil() {
				err = Apply(f.Node, f.In(dst), layer, trail)
			} else if base := f.In(dst); !base.IsNil() {
				err = f.Node.FromBase.Detach(base, trail)
			}
		case reflect.String:
			if text := layer.String(); text != "" {
				f.In(dst).SetString(text)
			}
		default:
			err = Apply(f.Node, f.In(dst), layer, trail)
		}
		if err != nil {
			return fault.InField(err, f.Step())
		}
	}
	return nil
}

func resolveOneOfs(n *plan.Node, dst, src reflect.Value) {
	for i := range n.OneOfs {
		o, choice := &n.OneOfs[i], ""
		if o.Discriminator != nil {
			choice = o.Discriminator.Text(src)
		}
		o.Resolve(dst, func(f *plan.Field) bool {
			v := f.Of(src)
			if n.Kind == plan.Map {
				return setsEntry(v)
			}
			return !f.Node.Unset(v)
		}, choice)
	}
}

// mergeMap merges by key (rule 4).
func mergeMap(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	out := reflect.MakeMapWithSize(n.Type, max(dst.Len(), src.Len()))
	key, entry := reflect.New(n.Type.Key()).Elem(), reflect.New(n.Elem.Type).Elem()
	layer := reflect.New(n.Elem.Type).Elem()
	for it := dst.MapRange(); it.Next(); {
		key.SetIterKey(it)
		entry.SetIterValue(it)
		if n.Elem.Kind != plan.Scalar && !setsEntry(src.MapIndex(key)) {
			if err := n.Elem.FromBase.Copy(layer, entry, trail); err != nil {
				return fault.InField(err, fmt.Sprint(key))
			}
			entry.Set(layer)
		}
		out.SetMapIndex(key, entry)
	}
	dst.Set(out)
	resolveOneOfs(n, out, src)
	for it := src.MapRange(); it.Next(); {
		key.SetIterKey(it)
		if layer.SetIterValue(it); n.Elem.Kind == plan.Scalar {
			out.SetMapIndex(key, layer)
		} else if setsEntry(layer) {
			var err error
			if base := out.MapIndex(key); base.IsValid() && n.Implied(key, layer) {
				err = n.Elem.FromBase.Copy(entry, base, trail)
			} else {
				err = mergeEntry(n.Entry(key), entry, base, layer, trail)
			}
			if err != nil {
				return fault.InField(err, fmt.Sprint(key))
			}
			out.SetMapIndex(key, entry)
		}
	}
	if n.NeedsMending(out) {
		n.Mend(out, plan.LayerOf(src))
	}
	return nil
}

// setsEntry is rule 1 for the entry of a map.
func setsEntry(v reflect.Value) bool { return v.IsValid() && !plan.IsNull(v) }

// mergeEntry sets dst to src laid over base, which may be invalid.
func mergeEntry(n *plan.Node, dst, base, src reflect.Value, trail *clone.Trail) error {
	dst.SetZero()
	if base.IsValid() {
		if err := n.FromBase.Assign(dst, base); err != nil {
			return err
		}
	}
	return merge(n, dst, src, trail)
}

// mergeDynamic merges what two interfaces hold if that is alike, and otherwise
// takes the overlay's.
func mergeDynamic(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	if src.IsNil() {
		dst.SetZero()
		return nil
	}
	base, layer := dst.Elem(), src.Elem()
	if base.IsValid() && base.Type() != layer.Type() {
		if wideBase, wideLayer := plan.Widen(base), plan.Widen(layer); wideBase.Type() == wideLayer.Type() && n.Type.NumMethod() == 0 {
			base, layer = wideBase, wideLayer
		} else {
			base = reflect.Value{}
		}
	}
	held, err := n.Holding(layer.Type())
	if err != nil {
		return err
	}
	if held.Kind == plan.Scalar || held.Kind == plan.List || held.Target().Kind == plan.Whole {
		return n.FromOverlay.Copy(dst, src, trail)
	}
	out, addressable := reflect.New(held.Type).Elem(), reflect.New(held.Type).Elem()
	addressable.Set(layer)
	err = mergeEntry(held, out, base, addressable, trail)
	dst.Set(out)
	return err
}

func mergeRaw(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	base, baseErr := plan.Unpack(dst)
	layer, layerErr := plan.Unpack(src)
	if err := cmp.Or(baseErr, layerErr); err != nil {
		return err
	}
	if err := Apply(n.Elem, base, layer, trail); err != nil {
		return err
	}
	return plan.Pack(dst, base)
}

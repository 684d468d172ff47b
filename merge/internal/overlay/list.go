package overlay

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/layout"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// mergeList merges a KeyedList or a Set (rule 4).
func mergeList(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	var keyBuffer [layout.Short]layout.Key
	var slotBuffer [layout.Short]layout.Slot
	keys := slices.Grow(keyBuffer[:0], dst.Len()+src.Len())
	for side, list := range [...]reflect.Value{dst, src} {
		for i := range list.Len() {
			k, err := keyOf(n, list.Index(i), side == 1)
			if err != nil {
				return fault.InIndex(err, i)
			}
			keys = append(keys, k)
		}
	}
	slots, repeats := layout.Pair(keys, dst.Len(), slotBuffer[:0])
	lists := layout.Lists{Plan: n, Base: dst, Layer: src}
	slots, err := lists.Refine(slots, keys, repeats)
	if err != nil {
		return err
	}
	out := reflect.MakeSlice(n.Type, len(slots), len(slots))
	for i, s := range slots {
		if err := mergeSlot(lists, s, out.Index(i), trail); err != nil {
			return err
		}
	}
	dst.Set(lists.Settle(out, slots))
	if n.EnvValue != nil {
		orderEnv(n, dst, src, slots)
	}
	return nil
}

func mergeSlot(lists layout.Lists, s layout.Slot, entry reflect.Value, trail *clone.Trail) error {
	n, at := lists.Plan.Elem, s.Base
	var err error
	if s.Inherits() {
		err = n.FromBase.Assign(entry, lists.Base.Index(int(at)))
	}
	if err == nil && s.Source == layout.None {
		err = n.FromBase.Detach(entry, trail)
	} else if err == nil {
		at = s.Source
		err = merge(n, entry, lists.Layer.Index(int(at)), trail)
	}
	if err != nil {
		return fault.InIndex(err, int(at))
	}
	return nil
}

func keyOf(n *plan.Node, entry reflect.Value, inOverlay bool) (k layout.Key, err error) {
	switch first := &n.Keys[0]; {
	case first.Direct == reflect.String && len(n.Keys) == 1:
		k.Text = first.In(entry).String()
	case first.Direct == reflect.Int && len(n.Keys) <= 2:
		if k.Number = first.In(entry).Int(); len(n.Keys) == 2 {
			k.Text, err = n.Keys[1].Text(entry)
		}
	case inOverlay && n.Kind == plan.KeyedList && !first.Optional && !first.In(entry).IsValid():
		err = fault.New("the overlay's entry lacks its key; set %q", first.Name)
	default:
		k.Text, _, err = n.Identity(entry)
	}
	return k, err
}

func orderEnv(n *plan.Node, dst, src reflect.Value, slots []layout.Slot) {
	layout.OrderEnv(n, dst, slots, func(source int) string { return n.EnvValue.String(src.Index(source)) })
}

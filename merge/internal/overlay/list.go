package overlay

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/envorder"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// mergeList merges a KeyedList or a Set.
func mergeList(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	var keyBuffer [shortList]key
	var sourceBuffer [shortList]int32
	keys := slices.Grow(keyBuffer[:0], dst.Len()+src.Len())
	for side, list := range [...]reflect.Value{dst, src} {
		for i := range list.Len() {
			entry := list.Index(i)
			if side == 1 && n.Kind == plan.KeyedList && !n.Keys[0].In(entry).IsValid() {
				return fault.InIndex(fault.New("the overlay's entry lacks its key; set %q", n.Keys[0].Name), i)
			}
			text, _, err := n.Identity(entry)
			if err != nil {
				return fault.InIndex(err, i)
			}
			keys = append(keys, key{text: text})
		}
	}
	sources := pair(keys, dst.Len(), sourceBuffer[:0])

	out := reflect.MakeSlice(n.Type, len(sources), len(sources))
	if err := n.Elem.FromBase.AssignEntries(out, dst); err != nil {
		return err
	}
	dst.Set(out)
	for i, source := range sources {
		if source == none {
			if err := n.Elem.FromBase.Detach(out.Index(i), trail); err != nil {
				return fault.InIndex(err, i)
			}
		} else if err := merge(n.Elem, out.Index(i), src.Index(int(source)), trail); err != nil {
			return fault.InIndex(err, int(source))
		}
	}
	if n.EnvValue != nil {
		n.OrderEnv(dst, func(i int) (int, bool) {
			return int(sources[i]), sources[i] != none && envorder.HasReference(n.EnvValue.String(src.Index(int(sources[i]))))
		})
	}
	return nil
}

package overlay

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/clone"
	"github.com/safereconcile/safereconcile/merge/internal/envorder"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// mergeList merges a KeyedList or a Set (rule 4).
func mergeList(n *plan.Node, dst, src reflect.Value, trail *clone.Trail) error {
	var keyBuffer [shortList]key
	var sourceBuffer [shortList]int32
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
		orderEnv(n, dst, src, sources)
	}
	return nil
}

func keyOf(n *plan.Node, entry reflect.Value, inOverlay bool) (k key, err error) {
	switch first := &n.Keys[0]; {
	case first.Direct == reflect.String && len(n.Keys) == 1:
		k.text = first.In(entry).String()
	case first.Direct == reflect.Int && len(n.Keys) <= 2:
		if k.number = first.In(entry).Int(); len(n.Keys) == 2 {
			k.text, err = n.Keys[1].Text(entry)
		}
	case inOverlay && n.Kind == plan.KeyedList && !first.In(entry).IsValid():
		err = fault.New("the overlay's entry lacks its key; set %q", first.Name)
	default:
		k.text, _, err = n.Identity(entry)
	}
	return k, err
}

func orderEnv(n *plan.Node, dst, src reflect.Value, sources []int32) {
	n.OrderEnv(dst, func(i int) (int, bool) {
		return int(sources[i]), sources[i] != none && envorder.HasReference(n.EnvValue.String(src.Index(int(sources[i]))))
	})
}

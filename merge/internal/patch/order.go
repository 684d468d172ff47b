package patch

import (
	"reflect"
	"slices"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// elementOrder is a $setElementOrder directive. The zero value is none.
type elementOrder struct {
	refs []reference
	// loose holds the first parts of keys that it names once, and by that part alone.
	loose map[string]bool
}

func (p *patcher) readOrder(n *plan.Node, directive *document.Node) (order elementOrder, err error) {
	if directive == nil {
		return order, nil
	}
	order = elementOrder{refs: make([]reference, len(directive.Items)), loose: map[string]bool{}}
	for i := range directive.Items {
		ref, err := p.readTarget(n, &directive.Items[i])
		if err != nil {
			return order, fault.InField(fault.InIndex(err, i), orderPrefix)
		}
		if order.refs[i] = ref; ref.parts != nil {
			_, repeated := order.loose[ref.parts[0]]
			order.loose[ref.parts[0]] = !repeated && ref.omitted != nil
		}
	}
	return order, nil
}

func (o elementOrder) namesLoosely(ref reference) bool {
	return ref.omitted != nil && o.loose[ref.parts[0]]
}

// arrange sorts list, whose first baseLen entries are the base's, as strategic
// merge patch does: an entry that is not named stays ahead of those that it was
// ahead of in the base.
func (o elementOrder) arrange(n *plan.Node, list reflect.Value, baseLen int) error {
	idx, err := newIndex(n, list)
	if err != nil || list.Len() == 0 {
		return err
	}
	var named, others []int
	isNamed := make([]bool, list.Len())
	for _, ref := range o.refs {
		id, _ := idx.complete(ref)
		start := len(named)
		for at := idx.find(id); at != none && !isNamed[at]; at = idx.previous[at] {
			named, isNamed[at] = append(named, at), true
		}
		slices.Reverse(named[start:])
	}
	for at := range isNamed {
		if !isNamed[at] {
			others = append(others, at)
		}
	}
	order := make([]int, 0, list.Len())
	for _, at := range named {
		for len(others) > 0 && others[0] < at && at < baseLen {
			order, others = append(order, others[0]), others[1:]
		}
		order = append(order, at)
	}
	list.Set(plan.Permuted(list, append(order, others...)))
	return nil
}

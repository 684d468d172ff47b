package patch

import (
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/document"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// A few bytes of a document can stand for much: {} for a struct of a kilobyte,
// or one entry for thousands of the base's with its key. So each step is charged
// about the bytes that it allocates, and one that allocates none a little too.
const (
	baseBudget    = 12 << 20
	budgetPerByte = 64
	maxBudget     = 64 << 20

	stepCost     = 96
	mapCost      = 100
	wholeCost    = 512 // for a call of a type's own decoder
	digitCost    = 16
	wholePerByte = 4
)

// patcher applies one document.
type patcher struct{ budget, spent int }

func newPatcher(docBytes int) *patcher {
	return &patcher{budget: min(baseBudget+budgetPerByte*docBytes, maxBudget)}
}

func (p *patcher) charge(at *document.Node, bytes int) error {
	if p.spent += bytes; p.spent > p.budget {
		return at.Errorf("applying the document takes more than the limit of %d MiB for its size; write fewer entries", p.budget>>20)
	}
	return nil
}

func (p *patcher) chargeValue(doc *document.Node) error {
	cost := stepCost + len(doc.Key) + len(doc.Text)
	if doc.Kind == document.Number {
		cost += digitCost * len(doc.Text)
	}
	return p.charge(doc, cost)
}

func (p *patcher) chargeObject(n *plan.Node, doc *document.Node) error {
	cost := stepCost * len(doc.Items) / 2
	for i := range doc.Items {
		if item := &doc.Items[i]; strings.HasPrefix(item.Key, "$") {
			cost += wholeCost + stepCost*len(item.Items)
		}
	}
	if n.Kind == plan.Map {
		const smallestMap = 8 // entries
		cost += mapCost + (2*len(doc.Items)+smallestMap)*int(n.Type.Key().Size()+n.Elem.Type.Size())
	}
	return p.charge(doc, cost)
}

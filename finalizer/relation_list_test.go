package finalizer

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/internal/sim"
)

func labelled(parent string) func(node) {
	return func(n node) { n.Labels = map[string]string{"of": parent} }
}

func selectingLink() Link[node] {
	link := fieldLink(Block)
	link.Selector = func(parent metav1.Object) (labels.Set, fields.Set) { return labels.Set{"of": parent.GetName()}, nil }
	return link
}

func TestSelectorNarrowsTheList(t *testing.T) {
	link := selectingLink()
	link.Selector = func(parent metav1.Object) (labels.Set, fields.Set) {
		return labels.Set{"of": parent.GetName()}, fields.Set{"data.parent": parent.GetName()}
	}
	r := newTreeFixture(t, link)
	r.server.SetPageSize(1)
	r.createProvisioned("p")
	r.createProvisioned("c", under("p"), labelled("p"))
	r.createProvisioned("unrelated", labelled("p"))
	r.terminating("q")
	r.create("of-q", under("q"), labelled("q"))
	same(t, "blockers", r.reconcile(r.fin, r.delete("p")).Blockers, []string{"ns/c"})
	same(t, "pages", r.count(sim.List), 1)
	same(t, "options", r.requests[0].ListOptions, metav1.ListOptions{LabelSelector: "of=p", FieldSelector: "data.parent=p", Limit: 500})
}

// A narrowed list shows a terminating object, but not its children.
func TestSelectedListAnswersForOneParentOnly(t *testing.T) {
	r := newTreeFixture(t, selectingLink())
	r.terminating("middle", under("top"), labelled("top"))
	r.create("bottom", under("middle"), labelled("middle"))
	r.reconcile(r.fin, r.terminating("top"))
	same(t, "blockers", r.reconcileNamed("middle").Blockers, []string{"ns/bottom"})
}

func TestChildThatTheSelectorWouldMissIsNotAdmitted(t *testing.T) {
	r := newTreeFixture(t, selectingLink())
	r.createProvisioned("p")
	res := r.reconcile(r.fin, r.create("c", under("p")))
	same(t, "reason", res.Reason, LabelsMissing)
	same(t, "message", res.Message, "parent ns/p finds its children by the labels of=p: add them to this object")
	same(t, "result", r.reconcile(r.fin, r.edit("c", labelled("p"))), Result{Proceed: true})

	informer := r.watch()
	r.edit("c", labelled("edited"))
	informer.Sync()
	same(t, "blockers after the label is edited", r.reconcile(r.fin, r.delete("p")).Blockers, []string{"ns/c"})
}

func TestParentWhoseNameIsNoLabelValueListsEverything(t *testing.T) {
	r := newTreeFixture(t, selectingLink())
	long := strings.Repeat("p", 64)
	r.createProvisioned(long)
	r.createProvisioned("c", under(long))
	same(t, "blockers", r.reconcile(r.fin, r.delete(long)).Blockers, []string{"ns/c"})
}

func TestOwnedChildrenAreListedAsMetadataWhereTheClientCan(t *testing.T) {
	for link, wantFullLists := range map[*Link[node]]int{ptr.To(ownerLink(DeleteOwned)): 0, ptr.To(fieldLink(DeleteOwned)): 1} {
		r := newTreeFixture(t, *link)
		r.relation.children.ListMetadata = func(context.Context, string, metav1.ListOptions) (runtime.Object, error) {
			list := &metav1.PartialObjectMetadataList{}
			for _, n := range r.nodes.All() {
				list.Items = append(list.Items, *meta.AsPartialObjectMetadata(n))
			}
			return list, nil
		}
		r.create("c", under("p"), r.ownedBy(r.createProvisioned("p")))
		r.reconcile(r.fin, r.delete("p"))
		r.isGone("c")
		same(t, "lists of whole objects", r.count(sim.List), wantFullLists)
	}
}

func TestListsOfFewButLargeObjectsAreShared(t *testing.T) {
	for size, wantLists := range map[int]int{20: 100, 20_000: 2} {
		r := newFixture(t)
		secrets := r.addKind("Secret")
		for i := range 100 {
			secrets.create(fmt.Sprint("s", i), func(n node) { n.Data = map[string]string{"key": strings.Repeat("x", size)} })
			r.terminating(fmt.Sprint("p", i))
		}
		relation := Relate(r.store, secrets.store, fieldLink(Block))
		f, clock, lists := r.finalizer(relation.WaitForChildren()), r.stopClock(), 0
		r.intercept = func(call sim.Call, do func() error) error {
			if call.Verb == sim.List {
				lists++
				clock.Step(10 * time.Millisecond)
			}
			return do()
		}
		for range 2 {
			for _, parent := range r.nodes.All() {
				r.reconcile(f, parent)
			}
			clock.Step(time.Second)
		}
		same(t, "parents left and lists", []int{len(r.nodes.All()), lists}, []int{0, wantLists})
	}
}

package finalizer

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func TestParentThatHoldsItsOwnChildDrains(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newHoldFixture(t)
		relation := Relate(r.store, r.keys.store, Link[node]{Policy: DeleteOwned, Owner: ownerLink(Block).Owner})
		r.opts = []Option[node]{relation.WaitForChildren(), Step("last", func(context.Context, node) error {
			same(t, "the key outlasts the steps", r.keys.get("a") != nil, true)
			return nil
		})}
		r.restart()
		r.keys.create("a", r.ownedBy(r.create("parent", using("a"))))
		r.provision("parent")
		sync := func() bool { return false }
		if watched {
			sync = r.keys.nodes.Informer(relation.Handler(func(types.NamespacedName) {})).Sync
		}
		r.deleteAndReconcile("parent")
		sync()
		r.reconcileNamed("parent")
		r.isGone("parent")
		r.wantHeld()
		same(t, "keys", len(r.keys.nodes.All()), 0)
	}
}

// grandchildFixture has a parent, its child "middle" of a second kind, and a key that
// middle owns and the parent holds.
type grandchildFixture struct {
	*holdFixture
	middles   kind
	middleFin *Finalizer[node]
	syncAll   func()
}

func newGrandchildFixture(t *testing.T, watched, sharesRelation bool) grandchildFixture {
	r := grandchildFixture{holdFixture: newHoldFixture(t), syncAll: func() {}}
	r.middles = r.addKind("Middle")
	upper := Relate(r.store, r.middles.store, ownerLink(DeleteOwned))
	lower := Relate(r.middles.store, r.keys.store, Link[node]{Policy: DeleteOwned, Owner: schema.GroupKind{Group: "example.com", Kind: "Middle"}})
	r.opts = []Option[node]{upper.WaitForChildren(), Step("last", func(context.Context, node) error {
		same(t, "the key outlasts the parent's steps", r.keys.get("a") != nil, true)
		return nil
	})}
	r.restart()
	admitting := upper
	if !sharesRelation {
		admitting = Relate(r.store, r.middles.store, ownerLink(DeleteOwned))
	}
	r.middleFin = r.finalizerFor(r.middles, admitting.Admit(), lower.WaitForChildren())

	middle := r.middles.create("middle", r.ownedBy(r.create("parent", using("a"))))
	r.keys.create("a", r.middles.ownedBy(middle))
	r.provision("parent")
	r.reconcile(r.middleFin, middle)
	if watched {
		ignore := func(types.NamespacedName) {}
		middles, keys := r.middles.nodes.Informer(upper.Handler(ignore)), r.keys.nodes.Informer(lower.Handler(ignore))
		r.syncAll = func() {
			middles.Sync()
			keys.Sync()
		}
	}
	return r
}

// reconcileMiddle reconciles the middle object twice: to delete the key, and to see that it is terminating.
func (r grandchildFixture) reconcileMiddle() (res Result) {
	for range 2 {
		r.sync()
		r.syncAll()
		res = r.reconcile(r.middleFin, r.middles.get("middle"))
	}
	return res
}

func TestParentThatHoldsItsGrandchildDrains(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newGrandchildFixture(t, watched, true)
		r.deleteAndReconcile("parent")
		r.reconcileMiddle()
		same(t, "middle", r.middles.get("middle"), nil)
		r.syncAll()
		r.reconcileNamed("parent")
		r.isGone("parent")
		r.wantHeld()
		same(t, "keys", len(r.keys.nodes.All()), 0)
	}
}

func TestChildHeldByAnAncestorThatIsNotDeletingIsWaitedFor(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newGrandchildFixture(t, watched, true)
		r.middles.delete("middle")
		r.refused(r.reconcileMiddle(), ChildrenRemain, "ns/a is kept by the hold "+holdName)

		r.delete("parent", orphan)
		r.refused(r.reconcileMiddle(), ChildrenRemain, "ns/a is kept by the hold "+holdName)
	}
}

func TestOutdatedOwnerReferenceInTheCacheEndsNoWait(t *testing.T) {
	r := newGrandchildFixture(t, true, true)
	r.syncAll()
	r.middles.delete("middle")
	r.refused(r.reconcileMiddle(), ChildrenRemain, "is kept by the hold")

	r.middles.edit("middle", func(n node) { n.OwnerReferences = nil })
	r.delete("parent")
	r.sync() // The hold's informers catch up, and the relations' do not.
	r.refused(r.reconcile(r.middleFin, r.middles.get("middle")), ChildrenRemain, "is kept by the hold")
}

func TestParentThatHoldsItsChildDrainsWhenAnotherFinalizerSharesTheRelation(t *testing.T) {
	r := newHoldFixture(t)
	relation := Relate(r.store, r.keys.store, Link[node]{Policy: DeleteOwned, Owner: ownerLink(Block).Owner})
	r.opts = []Option[node]{relation.WaitForChildren()}
	r.restart()
	if _, err := New("example.com/second", r.store, relation.WaitForChildren()); err != nil {
		t.Fatal(err)
	}
	r.keys.create("a", r.ownedBy(r.create("parent", using("a"))))
	r.provision("parent")
	r.deleteAndReconcile("parent")
	r.reconcileNamed("parent")
	r.isGone("parent")
}

func TestChildHeldByAnUnrelatedUserIsWaitedFor(t *testing.T) {
	r := newGrandchildFixture(t, true, true)
	r.edit("parent", using())
	r.provision("parent")
	r.createProvisioned("unrelated", "a")
	r.deleteAndReconcile("parent")
	r.deleteAndReconcile("unrelated")
	r.refused(r.reconcileMiddle(), ChildrenRemain, "ns/a is kept by the hold "+holdName)
}

func TestCycleThroughAHoldInAnotherProcessIsNamed(t *testing.T) {
	r := newGrandchildFixture(t, true, false)
	r.deleteAndReconcile("parent")
	r.refused(r.reconcileMiddle(), ChildrenRemain, "break that cycle by removing the hold's finalizer")

	r.keys.edit("a", holding())
	r.syncAll()
	r.reconcile(r.middleFin, r.middles.get("middle"))
	same(t, "middle", r.middles.get("middle"), nil)
}

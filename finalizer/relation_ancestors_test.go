package finalizer

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

func TestParentThatHoldsItsOwnChildDrains(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newHoldRig(t)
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
		r.finish("parent")
		sync()
		r.visit("parent")
		r.isGone("parent")
		r.wantHeld()
		same(t, "keys", len(r.keys.nodes.All()), 0)
	}
}

// grandchildRig has a parent, its child "middle" of a second kind, and a key that
// middle owns and the parent holds.
type grandchildRig struct {
	*holdRig
	middles   kind
	middleFin *Finalizer[node]
	syncAll   func()
}

func newGrandchildRig(t *testing.T, watched, sharesRelation bool) grandchildRig {
	r := grandchildRig{holdRig: newHoldRig(t), syncAll: func() {}}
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

// visitMiddle reconciles the middle object twice: to delete the key, and to see that it is terminating.
func (r grandchildRig) visitMiddle() (res Result) {
	for range 2 {
		r.sync()
		r.syncAll()
		res = r.reconcile(r.middleFin, r.middles.get("middle"))
	}
	return res
}

func TestParentThatHoldsItsGrandchildDrains(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newGrandchildRig(t, watched, true)
		r.finish("parent")
		r.visitMiddle()
		same(t, "middle", r.middles.get("middle"), nil)
		r.syncAll()
		r.visit("parent")
		r.isGone("parent")
		r.wantHeld()
		same(t, "keys", len(r.keys.nodes.All()), 0)
	}
}

func TestChildHeldByAnAncestorThatIsNotDeletingIsWaitedFor(t *testing.T) {
	for _, watched := range []bool{false, true} {
		r := newGrandchildRig(t, watched, true)
		r.middles.delete("middle")
		r.refused(r.visitMiddle(), ChildrenRemain, "ns/a is kept by the hold "+holdName)

		r.delete("parent", orphan)
		r.refused(r.visitMiddle(), ChildrenRemain, "ns/a is kept by the hold "+holdName)
	}
}

func TestChildHeldByAStrangerIsWaitedFor(t *testing.T) {
	r := newGrandchildRig(t, true, true)
	r.edit("parent", using())
	r.provision("parent")
	r.grow("stranger", "a")
	r.finish("parent")
	r.finish("stranger")
	r.refused(r.visitMiddle(), ChildrenRemain, "ns/a is kept by the hold "+holdName)
}

func TestCycleThroughAHoldInAnotherProcessIsNamed(t *testing.T) {
	r := newGrandchildRig(t, true, false)
	r.finish("parent")
	r.refused(r.visitMiddle(), ChildrenRemain, "break that cycle by removing the hold's finalizer")

	r.keys.edit("a", holding())
	r.syncAll()
	r.reconcile(r.middleFin, r.middles.get("middle"))
	same(t, "middle", r.middles.get("middle"), nil)
}

package finalizertest_test

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/finalizertest/internal/explore"
	"github.com/safereconcile/safereconcile/finalizer/internal/wiring"
	"github.com/safereconcile/safereconcile/internal/objects"
	"github.com/safereconcile/safereconcile/internal/sim"
)

func TestMain(m *testing.M) {
	// A fixed seed by default; -rapid.seed still overrides it.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// The world checks order by the admissions on objects, draining, and foreign
// finalizers. The ledger checks the rest from what steps and provisioning see.
func TestRandomForests(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := drawForest(t)
		t.Repeat(map[string]func(*rapid.T){
			"": f.check, "move": f.move, "move again": f.move, "move once more": f.move,
			"disturb": f.disturb, "rest": f.rest,
		})
		f.catchUp()
		f.world.Finish()
		f.check(t)
	})
}

// Branches form trees by a field. Leaves are unstructured, and belong to a
// branch by an ownerReference.
type (
	forestBranch struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		Parent            string `json:"parent,omitempty"`
		Status            int    `json:"status,omitempty"`
	}
	forestLeaf = unstructured.Unstructured
)

func (b *forestBranch) DeepCopyObject() runtime.Object {
	copied := *b
	b.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

const forestFinalizer = "example.com/forest"

var forestBranchKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Branch"}

type forest struct {
	world    *explore.World
	branches *explore.Kind[*forestBranch]
	leaves   *explore.Kind[*forestLeaf]
	ledger   *forestLedger

	branchCount, leafCount   int
	branchPolicy, leafPolicy finalizer.Policy
	watched, parentsWatched  bool

	// Handlers run apart from their informer, and may be far behind its cache.
	handlersLag bool
	backlog     []func()
}

func forestKey(prefix string, i int) types.NamespacedName {
	return types.NamespacedName{Namespace: "ns", Name: fmt.Sprint(prefix, i)}
}

func drawForest(t *rapid.T) *forest {
	w := explore.NewWorld()
	policies := rapid.SampledFrom([]finalizer.Policy{finalizer.DeleteOwned, finalizer.Block, finalizer.DeleteAll})
	f := &forest{
		world:       w,
		branches:    explore.NewKind[*forestBranch](w, forestBranchKind),
		leaves:      explore.NewKind[*forestLeaf](w, forestBranchKind.GroupVersion().WithKind("Leaf")),
		ledger:      newForestLedger(w.Server),
		branchCount: rapid.IntRange(1, 6).Draw(t, "branches"), branchPolicy: policies.Draw(t, "policy for branches"),
		leafCount: rapid.IntRange(0, 3).Draw(t, "leaves"), leafPolicy: policies.Draw(t, "policy for leaves"),
		watched: rapid.Bool().Draw(t, "watched"), parentsWatched: rapid.Bool().Draw(t, "parents watched"),
	}
	w.NoPolling = f.watched && rapid.Bool().Draw(t, "no polling")
	f.handlersLag = f.watched && rapid.Bool().Draw(t, "handlers lag")
	w.Server.SetPageSize(rapid.IntRange(0, 3).Draw(t, "page size"))
	w.Narrates = true

	ownedBy := func(branch int) []metav1.OwnerReference {
		owner := &metav1.ObjectMeta{Name: forestKey("branch", branch).Name}
		return []metav1.OwnerReference{*metav1.NewControllerRef(owner, forestBranchKind)}
	}
	for i := range f.branchCount {
		b := &forestBranch{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: forestKey("branch", i).Name}}
		if parent := i - rapid.IntRange(1, i+1).Draw(t, "distance to parent"); parent >= 0 {
			b.Parent = forestKey("branch", parent).Name
			if rapid.Bool().Draw(t, "owned") {
				b.OwnerReferences = ownedBy(parent)
			}
		}
		if rapid.Bool().Draw(t, "preset") {
			b.Finalizers = []string{forestFinalizer}
		}
		f.branches.Give(b)
	}
	for i := range f.leafCount {
		leaf := &forestLeaf{}
		leaf.SetNamespace("ns")
		leaf.SetName(forestKey("leaf", i).Name)
		leaf.SetOwnerReferences(ownedBy(rapid.IntRange(0, f.branchCount-1).Draw(t, "owner")))
		f.leaves.Give(leaf)
	}

	w.OnStart(f.start)
	explore.Invariant(w, "nothing leaks", nil, func() []types.UID { return f.ledger.leaks() })
	w.Begin()
	for i := range f.branchCount + f.leafCount - rapid.IntRange(0, 2).Draw(t, "created later") {
		w.Play(explore.Move{Op: explore.Create, Object: i})
	}
	if rapid.Bool().Draw(t, "settled") {
		w.Play(explore.Move{Op: explore.Settle})
	}
	return f
}

func (f *forest) start() error {
	l := f.ledger
	l.forgiveLost()
	f.backlog = nil
	branches, leaves := policed(l, f.branches, f.branchPolicy), policed(l, f.leaves, f.leafPolicy)
	tree := finalizer.Relate(branches, branches, finalizer.Link[*forestBranch]{
		Annotation: "example.com/parent", ParentFinalizer: forestFinalizer, Policy: f.branchPolicy,
		ParentName: func(b *forestBranch) string { return b.Parent },
	})
	foliage := finalizer.Relate(branches, leaves, finalizer.Link[*forestLeaf]{
		Annotation: "example.com/branch", ParentFinalizer: forestFinalizer, Policy: f.leafPolicy,
		Owner: forestBranchKind.GroupKind(),
	})
	branchFin, err := finalizer.New(forestFinalizer, branches, foliage.WaitForChildren(), tree.WaitForChildren(),
		ledgerTearDown[*forestBranch](l), ledgerRelease(l, tree), ledgerObserver[*forestBranch](l))
	if err != nil {
		return err
	}
	leafFin, err := finalizer.New(forestFinalizer, leaves,
		ledgerTearDown[*forestLeaf](l), ledgerRelease(l, foliage), ledgerObserver[*forestLeaf](l))
	var onBranches, onLeaves []wiring.Handler
	if f.watched {
		onBranches, onLeaves = append(onBranches, f.lagging(tree.Handler)), append(onLeaves, f.lagging(foliage.Handler))
	}
	if f.parentsWatched {
		onBranches = append(onBranches, f.lagging(tree.ParentHandler), f.lagging(foliage.ParentHandler))
	}
	f.branches.Control(branchFin, ledgerProvision(l, tree), onBranches...)
	f.leaves.Control(leafFin, ledgerProvision(l, foliage), onLeaves...)
	return err
}

func (f *forest) lagging(handler wiring.Handler) wiring.Handler {
	later := func(deliver func()) {
		if f.backlog = append(f.backlog, deliver); !f.handlersLag {
			f.catchUp()
		}
	}
	return func(enqueue func(types.NamespacedName)) cache.ResourceEventHandlerFuncs {
		h := handler(enqueue)
		return cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { later(func() { h.OnAdd(obj, false) }) },
			UpdateFunc: func(old, obj any) { later(func() { h.OnUpdate(old, obj) }) },
			DeleteFunc: func(obj any) { later(func() { h.OnDelete(obj) }) },
		}
	}
}

func (f *forest) catchUp() {
	for _, deliver := range f.backlog {
		deliver()
	}
	f.handlersLag, f.backlog = false, nil
}

func (f *forest) check(t *rapid.T) {
	for _, breach := range f.ledger.breaches {
		f.world.Break("the ledger is in order", "%s", breach)
	}
	if err := f.world.Err(); err != nil {
		t.Fatal(err)
	}
	f.ledger.mark = len(f.world.Server.History())
}

func (f *forest) move(t *rapid.T) {
	// rapid favours small numbers, which would leave the last objects and moves all but
	// untried. So a large number only seeds the choice. Zero still gives zero, for shrinking.
	draw := func(n int) int {
		bits := rapid.Uint64().Draw(t, "choice")
		if bits >= uint64(n) {
			bits = rand.NewPCG(bits, 0).Uint64() % uint64(n)
		}
		return int(bits)
	}
	for _, m := range f.world.RandomMoves(draw) {
		if m.Op == explore.Relist {
			if f.world.NoPolling {
				continue // Polling is there for the events that this loses.
			}
			f.ledger.relists = true
		}
		f.world.Play(m)
	}
}

// disturb does what the explorer's own moves leave out.
func (f *forest) disturb(t *rapid.T) {
	i := rapid.IntRange(0, f.branchCount-1).Draw(t, "branch")
	key := forestKey("branch", i)
	switch rapid.IntRange(0, 5).Draw(t, "disturbance") {
	case 0:
		f.edit(key, "its status is written", func(b *forestBranch) { b.Status++ })
	case 1:
		if i > 0 {
			parent := forestKey("branch", rapid.IntRange(0, i-1).Draw(t, "new parent")).Name
			f.edit(key, "its parent is set to "+parent, func(b *forestBranch) { b.Parent = parent })
		}
	case 2:
		f.world.DropPending()
		f.world.Play(explore.Move{Op: explore.Create, Object: i})
		if b, err := f.branches.Get(key); err == nil && len(b.Finalizers) == 0 {
			f.world.Play(explore.Move{Op: explore.Reconcile, Object: i})
			f.world.Excused[b.UID] = true
			f.ledger.lost[b.UID] = true
			f.world.Tell("a delete that was in flight removes Branch %s", key)
			if err := f.branches.Remove(key); err != nil {
				t.Fatal(err)
			}
		}
	case 3:
		f.handlersLag = true
	case 4: // A new object takes the name before the cache has shown more than the first object's creation.
		for _, op := range []explore.Op{explore.Create, explore.Restart, explore.Delete, explore.Create, explore.ReconcileStale} {
			f.world.Play(explore.Move{Op: op, Object: i})
		}
	case 5: // The controller comes to an orphaning parent before the garbage collector does.
		const orphan = 2
		f.world.Play(explore.Move{Op: explore.Reconcile, Object: i}, explore.Move{Op: explore.Delete, Object: i, Choice: orphan})
		f.check(t)
		f.world.Play(explore.Move{Op: explore.Reconcile, Object: i})
	}
}

func (f *forest) edit(key types.NamespacedName, what string, edit func(*forestBranch)) {
	if _, err := f.branches.Edit(key, edit); err == nil {
		f.world.Tell("Branch %s: %s", key, what)
	}
}

// rest lets everything settle. Then only a parent may be stuck, and it must
// name a child that exists.
func (f *forest) rest(*rapid.T) {
	f.world.DropPending()
	f.catchUp()
	f.world.Play(explore.Move{Op: explore.Settle})
	live := f.ledger.live()
	for _, uid := range slices.Sorted(maps.Keys(live)) {
		obj := live[uid]
		if obj.GetDeletionTimestamp() == nil || !slices.Contains(obj.GetFinalizers(), forestFinalizer) {
			continue
		}
		blockers := f.ledger.blockers[uid]
		named := func(child finalizer.Object) bool {
			return isForestChild(child, obj) && slices.Contains(blockers, objects.Key(child).String())
		}
		if !slices.ContainsFunc(slices.Collect(maps.Values(live)), named) {
			f.ledger.breach("%s is stuck on no child that exists: %q", obj.GetName(), blockers)
		}
	}
}

// policed returns a store that shows each of its deletes to the ledger.
func policed[T finalizer.Object](l *forestLedger, kind *explore.Kind[T], policy finalizer.Policy) *finalizer.Store[T] {
	return finalizer.TypedStore(func(namespace string) policedClient[T] {
		return policedClient[T]{kind.Client(namespace), func(name string, opts metav1.DeleteOptions) {
			l.checkDelete(types.NamespacedName{Namespace: namespace, Name: name}, opts, policy)
		}}
	})
}

type policedClient[T finalizer.Object] struct {
	sim.Client[T]
	check func(name string, opts metav1.DeleteOptions)
}

func (c policedClient[T]) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	c.check(name, opts)
	return c.Client.Delete(ctx, name, opts)
}

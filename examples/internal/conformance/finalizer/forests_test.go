package finalizer

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	crclient "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/finalizer"
	"github.com/safereconcile/safereconcile/finalizer/ctrlruntime"
)

var forestSeeds = flag.Uint64("forests", 10, "how many random forests to delete with and without the library")

const (
	inBackground = metav1.DeletePropagationBackground
	inForeground = metav1.DeletePropagationForeground
	orphaning    = metav1.DeletePropagationOrphan
)

// A forest is some objects, each after its owners, and the deletions to make in turn.
type forest struct {
	nodes     []treeNode
	deletions []deletion
}

type treeNode struct {
	owners  []int
	preset  metav1.DeletionPropagation // The policy whose finalizer it is created with.
	ignored bool                       // The controller does not select it.
}

type deletion struct {
	node   int
	policy metav1.DeletionPropagation
}

func drawForest(random *rand.Rand) (f forest) {
	policies := []metav1.DeletionPropagation{inForeground, orphaning, inBackground, inBackground, inBackground}
	for i := range 10 {
		n := treeNode{preset: policies[random.IntN(5)], ignored: i > 3 && random.IntN(5) == 0}
		if i > 1 {
			n.owners = random.Perm(i)[:1+random.IntN(3)/2]
		}
		n.ignored = n.ignored || slices.ContainsFunc(n.owners, func(owner int) bool { return f.nodes[owner].ignored })
		f.nodes = append(f.nodes, n)
	}
	for _, node := range random.Perm(4)[:3] {
		f.deletions = append(f.deletions, deletion{node, policies[random.IntN(4)]})
	}
	return f
}

// isCertain reports whether the garbage collector has only one outcome. It has not
// if one deletion reaches an object through owners that go in different ways.
func (f forest) isCertain() bool {
	owners, gone := make([][]int, len(f.nodes)), map[int]bool{}
	for i, n := range f.nodes {
		owners[i] = slices.Clone(n.owners)
	}
	for _, d := range f.deletions {
		if gone[d.node] {
			continue
		}
		goes := map[int]metav1.DeletionPropagation{d.node: d.policy}
		for i := d.node + 1; i < len(f.nodes); i++ {
			ways := map[metav1.DeletionPropagation]bool{}
			owners[i] = slices.DeleteFunc(owners[i], func(owner int) bool {
				ways[goes[owner]] = true
				return goes[owner] != ""
			})
			switch {
			case gone[i], ways[""]:
			case len(ways) > 1:
				return false
			case ways[inForeground]:
				goes[i] = inForeground
			case ways[inBackground]:
				goes[i] = f.nodes[i].preset
			}
		}
		for i := range goes {
			gone[i] = true
		}
	}
	return true
}

// compareForests wants the same objects to survive, under the same owners, with the
// library as with the garbage collector alone.
func compareForests(t *testing.T, config *rest.Config, open func(*testing.T, schema.GroupVersionKind) *server) {
	ctrl.SetLogger(logr.Discard())
	o := startOperator(t, config)
	for seed := range *forestSeeds {
		random := rand.New(rand.NewPCG(seed, 0))
		f := drawForest(random)
		for !f.isCertain() {
			f = drawForest(random)
		}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			want := f.createAndDelete(open(t, widgetKind), nil)
			s := open(t, widgetKind)
			equal(s, fmt.Sprintf("survivors of %+v", f), f.createAndDelete(s, o), want)
		})
	}
}

// createAndDelete creates the forest, and returns what is left after each deletion. o may be nil.
func (f forest) createAndDelete(s *server, o *operator) (left []states) {
	var created []object
	for i, n := range f.nodes {
		obj := s.object(fmt.Sprint("n", i), map[metav1.DeletionPropagation][]string{
			orphaning: {metav1.FinalizerOrphanDependents}, inForeground: {metav1.FinalizerDeleteDependents}}[n.preset]...)
		for _, owner := range n.owners {
			obj.SetOwnerReferences(append(obj.GetOwnerReferences(), s.ownerReference(created[owner], true)))
		}
		if o != nil && !n.ignored {
			obj.SetLabels(labels.Set{"operator": o.name})
		}
		created = append(created, s.must(s.client.Create(s.Context(), obj)))
	}
	s.caughtUp()
	s.comesToRest(o)
	for _, d := range f.deletions {
		s.ok(crclient.IgnoreNotFound(s.client.Delete(s.Context(), s.key(fmt.Sprint("n", d.node)), metav1.DeleteOptions{PropagationPolicy: &d.policy})))
		s.comesToRest(o)
		left = append(left, s.states())
	}
	return left
}

// comesToRest waits until nothing is terminating or has an owner that is gone, and
// the operator has provisioned each of its objects as it is now.
func (s *server) comesToRest(o *operator) {
	s.Helper()
	expect.Eventually(s, func() error {
		items, _, err := s.client.List(s.Context(), s.namespace, metav1.ListOptions{})
		s.ok(err)
		var unrest []string
		for _, obj := range items {
			dangles := slices.ContainsFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
				return !slices.ContainsFunc(items, func(owner object) bool { return owner.GetUID() == ref.UID })
			})
			if dangles || obj.GetDeletionTimestamp() != nil || obj.GetLabels() != nil && !o.provisioned(obj) {
				unrest = append(unrest, obj.GetName())
			}
		}
		return expect.That(unrest == nil, "%s not at rest among %v", strings.Join(unrest, ", "), s.states())
	})
}

// An operator ties Widgets with its label to their owners.
type operator struct {
	name     string
	mu       sync.Mutex
	versions map[types.UID]string
}

func (o *operator) provisioned(obj object) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.versions[obj.GetUID()] == obj.GetResourceVersion()
}

func widget() object {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(widgetKind)
	return obj
}

func startOperator(t *testing.T, config *rest.Config) *operator {
	o := &operator{name: "forests", versions: map[types.UID]string{}}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultLabelSelector: labels.Set{"operator": o.name}.AsSelector()},
	})
	expect.NoError(t, err)
	store := ctrlruntime.Store(mgr, widget())
	tree := finalizer.Relate(store, store, finalizer.Link[object]{
		Annotation: "example.com/owner", ParentFinalizer: mine, Policy: finalizer.DeleteOwned, Owner: widgetKind.GroupKind(),
	})
	fin, err := finalizer.New(mine, store, tree.WaitForChildren(), tree.Admit(),
		finalizer.Step("check-order", func(ctx context.Context, parent object) error {
			all := &unstructured.UnstructuredList{}
			all.SetGroupVersionKind(widgetKind)
			err := mgr.GetAPIReader().List(ctx, all, crclient.InNamespace(parent.GetNamespace()))
			for _, child := range all.Items {
				if slices.ContainsFunc(child.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == parent.GetUID() }) {
					t.Errorf("%s/%s is cleaned up before its child %s", parent.GetNamespace(), parent.GetName(), child.GetName())
				}
			}
			return err
		}))
	expect.NoError(t, err)
	b := ctrl.NewControllerManagedBy(mgr).For(widget()).WithOptions(controller.Options{MaxConcurrentReconciles: 4, SkipNameValidation: new(true)})
	expect.NoError(t, ctrlruntime.Complete(b, fin, func(_ context.Context, obj object) (ctrl.Result, error) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.versions[obj.GetUID()] = obj.GetResourceVersion()
		return ctrl.Result{}, nil
	}))
	var running errgroup.Group
	running.Go(func() error { return mgr.Start(t.Context()) })
	t.Cleanup(func() { expect.NoError(t, running.Wait()) })
	return o
}

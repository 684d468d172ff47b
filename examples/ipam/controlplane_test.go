package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/safereconcile/safereconcile/examples/internal/controlplane"
	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/internal/rbacmarkers"
	"github.com/safereconcile/safereconcile/examples/ipam/controller"
	"github.com/safereconcile/safereconcile/examples/ipam/crds"
)

func TestMarkersMatchTheRole(t *testing.T) { rbacmarkers.Match(t, "controller/setup.go", "rbac.yaml") }

func TestOnAFullControlPlane(t *testing.T) {
	cluster := controlplane.Start(t, crds.FS)
	c := newClient(t, cluster.Config())
	expect.NoError(t, corev1.AddToScheme(c.Scheme()))
	kubeconfig := cluster.KubeconfigFor(t, "rbac.yaml")
	op := startOperator(t, nil, "-kubeconfig", kubeconfig)
	restart := func() {
		op.kill()
		op = startOperator(t, nil, "-kubeconfig", kubeconfig)
	}

	run := func(namespace string, scenario func(fixture)) {
		t.Run(namespace, func(t *testing.T) {
			expect.NoError(t, c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
			s := newFixture(t, c, namespace)
			scenario(s)
			s.checkDrained()
		})
	}
	run("delete-all", func(s fixture) {
		s.createTree(shape{fanOut: fullTree})
		s.deleteAll()
	})
	t.Run("opens no port unless asked", func(t *testing.T) {
		if ports := listeningPorts(t, op.Process.Pid); ports != 0 {
			t.Errorf("it listens on %d ports", ports)
		}
		asked := startOperator(t, nil, "-kubeconfig", kubeconfig, "-metrics-addr", "127.0.0.1:0")
		expect.Eventually(t, func() error {
			if ports := listeningPorts(t, asked.Process.Pid); ports != 1 {
				return fmt.Errorf("with -metrics-addr it listens on %d ports", ports)
			}
			return nil
		})
	})
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		run(strings.ToLower(string(policy)), func(s fixture) {
			s.createTree(shape{fanOut: smallTree(), owned: true})
			s.delete(s.network(), client.PropagationPolicy(policy))
		})
	}
	run("orphan", orphan)
	run("namespace-deletion", func(s fixture) {
		s.createTree(shape{fanOut: smallTree()})
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
		s.delete(namespace)
		s.awaitGone(namespace)
	})
	run("killed-three-times", func(s fixture) {
		s.createTree(shape{fanOut: fullTree, owned: true})
		s.delete(s.network())
		for _, left := range []int{180, 120, 60} {
			expect.Eventually(s.T, func() error {
				if now := len(s.now()); now > left {
					return fmt.Errorf("%d objects are left", now)
				}
				return nil
			})
			restart()
			if len(s.now()) == 0 {
				s.Error("the tree had drained before the operator was killed")
			}
		}
	})
	run("racing-children", racingChildren)
	run("quick-create-and-delete", quickCreateAndDelete)
	run("other-writers", otherWriters)
	run("crd-deletion", crdDeletion) // Last, since nothing works after it.
}

func mergePatch[V any](t *testing.T, outer, inner string, value V) client.Patch {
	patch, err := json.Marshal(map[string]map[string]V{outer: {inner: value}})
	expect.NoError(t, err)
	return client.RawPatch(types.MergePatchType, patch)
}

func (s fixture) awaitGone(obj client.Object) {
	s.Helper()
	expect.Eventually(s.T, func() error {
		if err := s.client.Get(s.Context(), client.ObjectKeyFromObject(obj), obj); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s is still there (%v)", obj.GetName(), err)
		}
		return nil
	})
}

func orphan(s fixture) {
	s.createTree(shape{fanOut: smallTree(), owned: true})
	s.delete(s.subnet("s", "", 0), client.PropagationPolicy(metav1.DeletePropagationOrphan))
	s.awaitCondition("s", controller.ConditionBlocked, "ChildrenRemain",
		"4 children: Subnet orphan/s-0, orphan/s-1, orphan/s-2, orphan/s-3; delete the children")
	expect.Eventually(s.T, func() error {
		if finalizers := s.now()["s"].GetFinalizers(); !slices.Equal(finalizers, []string{controller.Finalizer}) {
			return fmt.Errorf("the root has %v", finalizers)
		}
		return nil
	})
	// Deleting one child makes the operator examine the others with "orphan" gone.
	s.delete(s.subnet("s-3", "", 0))
	s.awaitCondition("s", controller.ConditionBlocked, "ChildrenRemain", "3 children: Subnet orphan/s-0, orphan/s-1, orphan/s-2; delete the children")
	for _, e := range s.all() {
		if name := e.GetName(); e.GetDeletionTimestamp() != nil && name != "s" && !strings.HasPrefix(name, "s-3") {
			s.Fatalf("%s was deleted, though it was to be orphaned", name)
		}
	}
	s.deleteAll()
}

// racingChildren creates a child of each leaf, and deletes that leaf at the same
// time or as soon as the child has come to a stage of its admission.
func racingChildren(s fixture) {
	s.createTree(shape{fanOut: fullTree, owned: true})
	stages := []func(entry) bool{
		func(entry) bool { return true },
		func(child entry) bool { return child.Object != nil },
		func(child entry) bool { return child.Object != nil && len(child.GetFinalizers()) > 0 },
		func(child entry) bool { return child.Object != nil && len(child.GetAnnotations()) > 0 },
	}
	var races errgroup.Group
	races.SetLimit(8)
	raced := 0
	for name, parent := range s.now() {
		if strings.Count(name, "-") != len(fullTree) {
			continue
		}
		child := s.subnet(name+"-late", name, 2)
		expect.NoError(s.T, controllerutil.SetControllerReference(parent.Object, child, s.client.Scheme()))
		reached := s.when(child.Name, stages[raced%len(stages)])
		raced++
		races.Go(func() error { return s.client.Create(s.Context(), child) })
		races.Go(func() error {
			select {
			case <-reached:
				return s.client.Delete(s.Context(), s.subnet(name, "", 0))
			case <-time.After(time.Minute):
				return fmt.Errorf("%s-late came to a halt", name)
			}
		})
	}
	expect.NoError(s.T, races.Wait())
	s.delete(s.network())
	s.awaitOnly()
	won := map[string]bool{}
	for _, e := range s.all() {
		if e.reserved != "" && strings.HasSuffix(e.GetName(), "-late") {
			won[e.GetName()] = true
		}
	}
	s.Logf("%d of %d racing children got a range", len(won), raced)
	if len(won) == 0 || len(won) == raced {
		s.Error("one side won every race, so half of the protocol was not tried")
	}
}

// quickCreateAndDelete aims each delete at the operator's first write.
func quickCreateAndDelete(s fixture) {
	s.createTree(shape{fanOut: smallTree()})
	created := len(s.now())
	random := rand.New(rand.NewPCG(2, 2))
	for i := range 150 {
		quick := s.subnet("quick-"+strconv.Itoa(i), "s", 4)
		expect.NoError(s.T, s.client.Create(s.Context(), quick))
		// Not a wait: the jitter spreads the deletes around that write on any machine.
		<-time.After(time.Duration(random.IntN(1+i*100)) * time.Microsecond)
		s.delete(quick)
	}
	expect.Eventually(s.T, func() error {
		now := s.now()
		if len(now) != created || len(now["s"].Allocations) != smallTree()[0] {
			return fmt.Errorf("%d objects are left of %d, and the root records %v", len(now), created, now["s"].Allocations)
		}
		return nil
	})
	lost := 0
	for _, e := range s.all() {
		if e.deleted && e.GetDeletionTimestamp() == nil && len(e.GetFinalizers()) > 0 {
			lost++
		}
	}
	s.Logf("%d of 150 were deleted in spite of their finalizer", lost)
	s.deleteAll()
}

// otherWriters drains a tree beside a status writer and another finalizer owner.
func otherWriters(s fixture) {
	s.createTree(shape{fanOut: smallTree(), owned: true, held: true})
	ctx, stop := context.WithCancel(s.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	// Both act on what the recorder last saw, so some of their requests fail.
	forEach := func(act func(obj client.Object)) {
		writers.Go(func() {
			wait.UntilWithContext(ctx, func(context.Context) {
				for _, e := range s.now() {
					act(e.DeepCopyObject().(client.Object))
				}
			}, 10*time.Millisecond)
		})
	}
	tick := 0
	forEach(func(obj client.Object) {
		tick++
		_ = s.client.Status().Patch(ctx, obj, mergePatch(s.T, "status", "conditions", []metav1.Condition{{
			Type: "Probed", Status: metav1.ConditionTrue, Reason: "Tick" + strconv.Itoa(tick), LastTransitionTime: metav1.Now()}}))
	})
	forEach(func(obj client.Object) {
		// Half go as early as they can, and half only after the operator's.
		early := obj.GetUID()[0]%2 == 0
		if obj.GetDeletionTimestamp() == nil || !early && controllerutil.ContainsFinalizer(obj, controller.Finalizer) {
			return
		}
		patch := client.MergeFromWithOptions(obj.DeepCopyObject().(client.Object), client.MergeFromWithOptimisticLock{})
		if controllerutil.RemoveFinalizer(obj, foreignFinalizer) {
			s.release(obj.GetUID())
			_ = s.client.Patch(ctx, obj, patch)
		}
	})
	s.delete(s.network())
	s.awaitOnly()
}

func crdDeletion(s fixture) {
	s.createTree(shape{fanOut: smallTree()})
	// Subnets first, so that the Network has to go with its children's kind unknown.
	for _, name := range []string{"subnets.ipam.example.com", "networks.ipam.example.com"} {
		crd := &unstructured.Unstructured{}
		crd.SetAPIVersion("apiextensions.k8s.io/v1")
		crd.SetKind("CustomResourceDefinition")
		crd.SetName(name)
		s.delete(crd)
		s.awaitGone(crd)
	}
}

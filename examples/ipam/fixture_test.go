package main

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/safereconcile/safereconcile/examples/internal/expect"
	"github.com/safereconcile/safereconcile/examples/ipam/controller"
)

// A fixture is one namespace and its recorder.
type fixture struct {
	*testing.T
	*recorder
	client    client.WithWatch
	namespace string
}

func newClient(t *testing.T, cfg *rest.Config) client.WithWatch {
	scheme := runtime.NewScheme()
	expect.NoError(t, controller.AddToScheme(scheme))
	c, err := client.NewWithWatch(cfg, client.Options{Scheme: scheme})
	expect.NoError(t, err)
	return c
}

func newFixture(t *testing.T, c client.WithWatch, namespace string) fixture {
	return fixture{t, startRecorder(t, c, namespace), c, namespace}
}

func (s fixture) subnet(name, parent string, capacity int64) *controller.Subnet {
	return &controller.Subnet{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name},
		Spec:       controller.SubnetSpec{NetworkName: "lab", ParentSubnetName: parent, Capacity: capacity},
	}
}

func (s fixture) network() *controller.Network {
	return &controller.Network{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "lab"}}
}

// A shape says which objects createTree creates, and how.
type shape struct {
	fanOut []int // Children per parent, by level below the root.
	owned  bool  // Each has an ownerReference to its parent.
	held   bool  // Each has the foreign finalizer.
}

// fullTree has 197 Subnets, of which 21 are parents.
var fullTree = []int{4, 4, 11}

var long = flag.Bool("long", false, "run every scenario with the full tree")

// smallTree has 29 Subnets, on as many levels as fullTree. It is for the scenarios
// that depend on the order of deletion, and not on the number of objects.
func smallTree() []int {
	if *long {
		return fullTree
	}
	return []int{4, 2, 2}
}

// createTree creates a Network and a tree of Subnets, and waits until each has its range.
func (s fixture) createTree(shape shape) {
	s.Helper()
	create := func(obj, parent client.Object) error {
		if shape.held {
			obj.SetFinalizers([]string{foreignFinalizer})
		}
		if shape.owned && parent != nil {
			if err := controllerutil.SetControllerReference(parent, obj, s.client.Scheme()); err != nil {
				return err
			}
		}
		return s.client.Create(s.Context(), obj)
	}
	network, root := s.network(), s.subnet("s", "", 0)
	root.Spec.CIDR = "100.64.0.0/16"
	expect.NoError(s.T, create(network, nil))
	expect.NoError(s.T, create(root, network))

	level, total, capacity := []*controller.Subnet{root}, 1, int64(1<<16)
	for _, children := range shape.fanOut {
		capacity /= 16
		var next []*controller.Subnet
		var group errgroup.Group
		group.SetLimit(4)
		for i := range children {
			for _, parent := range level {
				child := s.subnet(fmt.Sprintf("%s-%d", parent.Name, i), parent.Name, capacity)
				next = append(next, child)
				group.Go(func() error { return create(child, parent) })
			}
		}
		expect.NoError(s.T, group.Wait())
		level, total = next, total+len(next)
	}
	s.awaitReserved(total)
}

func (s fixture) awaitReserved(want int) {
	s.Helper()
	expect.Eventually(s.T, func() error {
		got := 0
		for _, e := range s.now() {
			if e.reserved != "" {
				got++
			}
		}
		if got != want {
			return fmt.Errorf("%d Subnets have a range, want %d", got, want)
		}
		return nil
	})
}

// awaitOnly waits until exactly the named objects are left.
func (s fixture) awaitOnly(names ...string) {
	s.Helper()
	slices.Sort(names)
	expect.Eventually(s.T, func() error {
		if left := slices.Sorted(maps.Keys(s.now())); !slices.Equal(left, names) {
			return fmt.Errorf("left: %v, want %v", left, names)
		}
		return nil
	})
}

func (s fixture) awaitCondition(name, conditionType, reason, inMessage string) {
	s.Helper()
	expect.Eventually(s.T, func() error {
		got := meta.FindStatusCondition(s.now()[name].Conditions, conditionType)
		if got == nil || got.Reason != reason || !strings.Contains(got.Message, inMessage) {
			return fmt.Errorf("%s has %+v, want %s with %q", name, got, reason, inMessage)
		}
		return nil
	})
}

func (s fixture) delete(obj client.Object, opts ...client.DeleteOption) {
	s.Helper()
	expect.NoError(s.T, s.client.Delete(s.Context(), obj, opts...))
}

func (s fixture) deleteAll() {
	s.Helper()
	expect.NoError(s.T, s.client.DeleteAllOf(s.Context(), &controller.Network{}, client.InNamespace(s.namespace)))
	expect.NoError(s.T, s.client.DeleteAllOf(s.Context(), &controller.Subnet{}, client.InNamespace(s.namespace)))
}

// checkDrained waits for the namespace to drain, and fails on any violation that the recorder saw.
func (s fixture) checkDrained() {
	s.Helper()
	s.awaitOnly()
	if violations := s.violations(); len(violations) > 0 {
		s.Errorf("%d violations:\n%s", len(violations), strings.Join(violations, "\n"))
	}
}

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/safereconcile/safereconcile/examples/internal/kubeconfig"
	ipam "github.com/safereconcile/safereconcile/examples/ipam/controller"
)

const (
	crashNamespace = "crash"
	faultySubnet   = "rack-a2"
)

// A teardown deletes a whole tree and has it cleaned up.
type teardown func(context.Context, *tree) error

func leaveToOperator(ctx context.Context, t *tree) error { return t.deleteAll(ctx) }

func nestedSubnets(tearDown teardown) incident {
	return incident{
		title:   "Nine nested subnets are deleted at once",
		setting: onAPIServer,
		child:   drainCrashing,
		without: func(ctx context.Context, s *transcript) error {
			s.runAll(ctx, showCrash, showDisorder)
			return nil
		},
		with: func(ctx context.Context, s *transcript) error {
			s.runAll(ctx, tearDown.drainInOrder, tearDown.drainAroundPanic)
			return nil
		},
	}
}

func showCrash(ctx context.Context, s *transcript) (err error) {
	t, err := createTree(ctx, s, crashNamespace, interceptor.Funcs{})
	if err != nil {
		return err
	}
	defer finish(&err, t.close)
	if err := t.stopOperator(); err != nil {
		return err
	}
	result, err := s.runChild(ctx, t.server.Kubeconfig())
	if err != nil {
		return err
	}
	s.say(without, "%v", result)
	return nil
}

func drainCrashing(ctx context.Context, kubeconfigFile string) error {
	cfg, err := kubeconfig.Load(kubeconfigFile)
	if err != nil {
		return err
	}
	c, err := newIPAMClient(cfg)
	if err != nil {
		return err
	}
	return drainByHand(ctx, c, crashNamespace, readSpecCIDR)
}

// readSpecCIDR is the fault: a parent that asked by capacity has no spec.cidr.
func readSpecCIDR(parent *ipam.Subnet) net.IPNet {
	_, space, _ := net.ParseCIDR(parent.Spec.CIDR)
	return *space
}

func readReserved(parent *ipam.Subnet) net.IPNet {
	if _, space, err := net.ParseCIDR(parent.Status.Reserved); err == nil {
		return *space
	}
	return net.IPNet{}
}

// tearDownByHand has the nil read fixed, and still no order.
func tearDownByHand(ctx context.Context, t *tree) error {
	if err := t.stopOperator(); err != nil {
		return err
	}
	return drainByHand(ctx, t.client, t.namespace, readReserved)
}

func showDisorder(ctx context.Context, s *transcript) (err error) {
	t, err := createTree(ctx, s, "disorder", interceptor.Funcs{})
	if err != nil {
		return err
	}
	defer finish(&err, t.close)
	if err := tearDownByHand(ctx, t); err != nil {
		return err
	}
	end, err := t.awaitOnly(ctx)
	if err != nil {
		return err
	}
	if len(end.orphans) == 0 {
		s.say(without, "with that bug fixed, every child went before its parent, which was not expected")
		return nil
	}
	s.say(without, "with that bug fixed, %s find their parent already gone", list(end.orphans))
	return nil
}

// drainByHand deletes everything and runs the usual hand-written finalizer on
// each object, in the order of deletion.
func drainByHand(ctx context.Context, c client.Client, namespace string, rangeOf func(*ipam.Subnet) net.IPNet) error {
	objects, err := deleteTree(ctx, c, namespace)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if child, ok := object.(*ipam.Subnet); ok && child.Spec.ParentSubnetName != "" {
			if err := releaseByHand(ctx, c, child, rangeOf); err != nil {
				return err
			}
		}
		patch := client.MergeFrom(object.DeepCopyObject().(client.Object))
		controllerutil.RemoveFinalizer(object, ipam.Finalizer)
		if err := c.Patch(ctx, object, patch); err != nil {
			return err
		}
	}
	return nil
}

func releaseByHand(ctx context.Context, c client.Client, child *ipam.Subnet, rangeOf func(*ipam.Subnet) net.IPNet) error {
	var parent ipam.Subnet
	if err := c.Get(ctx, client.ObjectKey{Namespace: child.Namespace, Name: child.Spec.ParentSubnetName}, &parent); err != nil {
		return client.IgnoreNotFound(err)
	}
	if space := rangeOf(&parent); space.Contains(readReserved(child).IP) {
		delete(parent.Status.Allocations, child.UID)
	}
	return c.Status().Update(ctx, &parent)
}

func (tearDown teardown) drainInOrder(ctx context.Context, s *transcript) (err error) {
	t, err := createTree(ctx, s, "order", interceptor.Funcs{})
	if err != nil {
		return err
	}
	defer finish(&err, t.close)
	if err := tearDown(ctx, t); err != nil {
		return err
	}
	end, err := t.awaitDrained(ctx)
	if err != nil {
		return err
	}
	s.say("with finalizer", "%d of %d ranges go back to a parent that still exists; the order of removal:", len(end.returned), treeSubnets)
	s.say("with finalizer", "%s", list(end.gone))
	return nil
}

func (tearDown teardown) drainAroundPanic(ctx context.Context, s *transcript) (err error) {
	var fault releaseFault
	t, err := createTree(ctx, s, "panic", interceptor.Funcs{SubResourcePatch: fault.patch})
	if err != nil {
		return err
	}
	defer finish(&err, t.close)
	created := t.history.replay()
	fault.victim.Store(new(created.present[faultySubnet].uid))
	if err := tearDown(ctx, t); err != nil {
		return err
	}

	held := created.lineage(faultySubnet)
	if _, err := t.awaitOnly(ctx, held...); err != nil {
		return err
	}
	// One more retry shows that the rest stay for good, and are not just slow.
	panics := fault.panics.Load()
	var stuck treeState
	if err := eventually(ctx, func() error {
		stuck = t.history.replay()
		blocked := stuck.present[faultySubnet].blocked
		return errors.Join(
			require(fault.panics.Load() > panics, "the cleanup of %s was not retried", faultySubnet),
			require(strings.Contains(blocked, "panic"), "%s does not show the panic in its condition: %q", faultySubnet, blocked))
	}); err != nil {
		return err
	}
	for _, name := range held {
		if !slices.Contains(stuck.present[name].finalizers, ipam.Finalizer) {
			return errors.New(name + " lost its finalizer")
		}
	}
	s.say("with finalizer", "a panic in %s's cleanup holds back only %s;", faultySubnet, list(held))

	fault.victim.Store(nil)
	end, err := t.awaitDrained(ctx)
	if err != nil {
		return err
	}
	s.say("with finalizer", "the other %d drain, and these %d follow once the panic stops", len(stuck.gone), len(end.gone)-len(stuck.gone))
	return nil
}

// A releaseFault panics in the status patch that returns one child's range.
type releaseFault struct {
	victim atomic.Pointer[types.UID]
	panics atomic.Int64
}

func (f *releaseFault) patch(ctx context.Context, c client.Client, subresource string, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	data, err := patch.Data(obj)
	if err != nil {
		return err
	}
	if victim := f.victim.Load(); victim != nil {
		removal, err := json.Marshal(map[types.UID]*ipam.Allocation{*victim: nil})
		if err != nil {
			return err
		}
		if bytes.Contains(data, removal) {
			f.panics.Add(1)
			panic("a fault planted in one cleanup")
		}
	}
	return c.SubResource(subresource).Patch(ctx, obj, patch, opts...)
}

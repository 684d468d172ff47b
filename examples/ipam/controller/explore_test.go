package controller

import (
	"context"
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/safereconcile/safereconcile/finalizer/finalizertest"
)

// This runs the operator's own cleanup and provisioning through every failed
// call, and a sample of crashes, races and stale caches. It needs no server.
func TestCleanupSurvivesEveryFailure(t *testing.T) {
	if err := finalizertest.Explore(labWorld); err != nil {
		t.Fatal(err)
	}
}

func labWorld(w *finalizertest.World) {
	networks := finalizertest.NewKind(w, GroupVersion.WithKind("Network"), &Network{ObjectMeta: inLab("lab")})
	subnets := finalizertest.NewKind(w, GroupVersion.WithKind("Subnet"), labSubnets()...)
	w.OnStart(func() error {
		status := modelStatus{networks, subnets}
		clean, err := newCleanup(networks.Store(), subnets.Store(), status)
		networks.Control(clean.network, nil)
		subnets.Control(clean.subnet, func(ctx context.Context, subnet *Subnet) error {
			if subnet.Status.Reserved != "" {
				return nil
			}
			if err := (provisioner{clean, status}).reserve(ctx, subnet); err != nil || subnet.Status.Reserved == "" {
				return errors.Join(err, errors.New("no range yet"))
			}
			_, err := subnets.UpdateStatus(ctx, subnet)
			return err
		}, clean.roots.Handler, clean.tree.Handler)
		return err
	})
	finalizertest.Invariant(w, "every range goes back before its parent goes", nil, func() []string {
		return append(stillAllocated(networks.Deleted()), stillAllocated(subnets.Deleted())...)
	})
}

func inLab(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

// labSubnets are those of samples/tree.yaml.
func labSubnets() []*Subnet {
	under := func(parent, name string, capacity int64) *Subnet {
		return &Subnet{ObjectMeta: inLab(name), Spec: SubnetSpec{NetworkName: "lab", ParentSubnetName: parent, Capacity: capacity}}
	}
	return []*Subnet{
		{ObjectMeta: inLab("root"), Spec: SubnetSpec{NetworkName: "lab", CIDR: "100.64.0.0/16"}},
		under("root", "zone-a", 512), under("root", "zone-b", 512), under("root", "zone-c", 512),
		under("zone-a", "rack-a1", 4), under("zone-a", "rack-a2", 4), under("zone-a", "rack-a3", 4),
		under("zone-b", "rack-b1", 4), under("zone-c", "rack-c1", 4),
	}
}

func stillAllocated[P pool](parents []P) (leaks []string) {
	for _, parent := range parents {
		for _, held := range parent.poolStatus().Allocations {
			leaks = append(leaks, fmt.Sprintf("%s of %s in %s", held.CIDR, held.Name, parent.GetName()))
		}
	}
	return leaks
}

// modelStatus stands in for client.Status().
type modelStatus struct {
	networks *finalizertest.Kind[*Network]
	subnets  *finalizertest.Kind[*Subnet]
}

func (m modelStatus) Patch(ctx context.Context, obj client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
	data, err := patch.Data(obj)
	if err != nil {
		return err
	}
	if _, isNetwork := obj.(*Network); isNetwork {
		_, err = m.networks.Patch(ctx, client.ObjectKeyFromObject(obj), patch.Type(), data, "status")
	} else {
		_, err = m.subnets.Patch(ctx, client.ObjectKeyFromObject(obj), patch.Type(), data, "status")
	}
	return err
}

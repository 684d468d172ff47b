package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// statusPatcher is the part of client.Status() that the operator writes with.
type statusPatcher interface {
	Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error
}

// A refusal says why a Subnet has no range. It is shown in the Ready condition, and
// the Subnet is not retried until its parent changes.
type refusal struct{ reason, message string }

func (r *refusal) Error() string { return r.message }

func refuse(reason, format string, args ...any) error {
	return &refusal{reason, fmt.Sprintf(format, args...)}
}

// takeRange records a range for child in parent, or returns the range that child already has.
func takeRange(ctx context.Context, status statusPatcher, parent pool, child *Subnet) (string, error) {
	if held, ok := parent.poolStatus().Allocations[child.UID]; ok {
		return held.CIDR, nil
	}
	chosen, err := chooseRange(parent, child.Spec)
	if err != nil {
		return "", err
	}
	// The optimistic lock keeps two siblings from taking the same range.
	patch := client.MergeFromWithOptions(copyPool(parent), client.MergeFromWithOptimisticLock{})
	if parent.poolStatus().Allocations == nil {
		parent.poolStatus().Allocations = map[types.UID]Allocation{}
	}
	parent.poolStatus().Allocations[child.UID] = Allocation{Name: child.Name, CIDR: chosen.String()}
	return chosen.String(), status.Patch(ctx, parent, patch)
}

// returnRange is the release step. It uses the parent's record, because a crash may
// have left the child's status unwritten.
func returnRange[P pool](status statusPatcher) func(context.Context, P, *Subnet) error {
	return func(ctx context.Context, parent P, child *Subnet) error {
		if _, held := parent.poolStatus().Allocations[child.UID]; !held {
			return nil
		}
		delete(parent.poolStatus().Allocations, child.UID)
		// Deleting one key needs no lock, so siblings do not conflict. A computed diff
		// would remove the whole map once it looks empty, with any entry that was just added.
		patch, err := json.Marshal(map[string]map[string]map[types.UID]*Allocation{"status": {"allocations": {child.UID: nil}}})
		if err != nil {
			return err
		}
		return status.Patch(ctx, parent, client.RawPatch(types.MergePatchType, patch))
	}
}

func chooseRange(parent pool, spec SubnetSpec) (netip.Prefix, error) {
	var none netip.Prefix
	space, err := addressSpace(parent, spec)
	if err != nil {
		return none, err
	}
	var taken []netip.Prefix
	for _, allocation := range parent.poolStatus().Allocations {
		prefix, err := netip.ParsePrefix(allocation.CIDR)
		if err != nil {
			return none, fmt.Errorf("the record of %s in %s is damaged: %w", allocation.Name, parent.GetName(), err)
		}
		taken = append(taken, prefix)
	}

	if spec.CIDR == "" {
		free, ok := lowestFree(space, prefixLength(space.Addr(), spec.Capacity), taken)
		if !ok {
			return none, refuse("Exhausted", "%s (%s) has no free range of %d addresses", parent.GetName(), space, spec.Capacity)
		}
		return free, nil
	}
	wanted, err := netip.ParsePrefix(spec.CIDR)
	switch {
	case err != nil || wanted.Addr().Is4In6():
		return none, refuse("InvalidSpec", "spec.cidr %q is not a range such as 100.64.0.0/16 or fd00::/48", spec.CIDR)
	case wanted != wanted.Masked():
		return none, refuse("InvalidSpec", "spec.cidr %s has host bits set; the range is %s", wanted, wanted.Masked())
	case space.IsValid() && !contains(space, wanted):
		return none, refuse("OutsideParent", "%s is not inside %s (%s)", wanted, parent.GetName(), space)
	case slices.ContainsFunc(taken, wanted.Overlaps):
		return none, refuse("Overlap", "%s overlaps a range in status.allocations of %s", wanted, parent.GetName())
	}
	return wanted, nil
}

// addressSpace returns the range to choose in. A Network has no bounds, so for
// a Network it returns the zero Prefix.
func addressSpace(parent pool, spec SubnetSpec) (netip.Prefix, error) {
	var unbounded netip.Prefix
	subnet, nested := parent.(*Subnet)
	switch {
	case !nested && spec.CIDR == "":
		return unbounded, refuse("InvalidSpec", "a Subnet with no spec.parentSubnetName needs spec.cidr")
	case !nested:
		return unbounded, nil
	case subnet.Spec.NetworkName != spec.NetworkName:
		return unbounded, refuse("InvalidSpec", "parent %s is in Network %s, not %s", subnet.Name, subnet.Spec.NetworkName, spec.NetworkName)
	case subnet.Status.Reserved == "":
		return unbounded, refuse("WaitingForParent", "parent %s has no range yet", subnet.Name)
	}
	// The status is used because a parent that asked by capacity has no spec.cidr.
	return netip.ParsePrefix(subnet.Status.Reserved)
}

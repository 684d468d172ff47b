package controller

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

// scanForFree is the slow, obvious form of lowestFree.
func scanForFree(space netip.Prefix, length int, taken []netip.Prefix) (netip.Prefix, bool) {
	for addr := space.Addr(); length >= space.Bits() && space.Contains(addr); addr = addr.Next() {
		candidate := netip.PrefixFrom(addr, length)
		if candidate == candidate.Masked() && !slices.ContainsFunc(taken, candidate.Overlaps) {
			return candidate, true
		}
	}
	return netip.Prefix{}, false
}

func TestLowestFreeAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		space := netip.MustParsePrefix(rapid.SampledFrom([]string{"10.0.0.0/26", "255.255.255.192/26", "fd00::/122"}).Draw(t, "space"))
		var taken []netip.Prefix
		for range rapid.IntRange(1, 40).Draw(t, "requests") {
			if len(taken) > 0 && rapid.IntRange(0, 3).Draw(t, "return") == 0 {
				at := rapid.IntRange(0, len(taken)-1).Draw(t, "which")
				taken = slices.Delete(taken, at, at+1)
			}
			length := prefixLength(space.Addr(), rapid.Int64Range(1, 70).Draw(t, "capacity"))
			got, ok := lowestFree(space, length, taken)
			want, wantOK := scanForFree(space, length, taken)
			if ok != wantOK || ok && got != want {
				t.Fatalf("/%d in %s beside %v: got %s, %t; want %s, %t", length, space, taken, got, ok, want, wantOK)
			}
			if ok {
				taken = append(taken, got)
			}
		}
	})
}

func TestChooseRange(t *testing.T) {
	held := PoolStatus{Allocations: map[types.UID]Allocation{"1": {Name: "first", CIDR: "10.0.0.0/25"}}}
	network := &Network{Status: held}
	subnet := &Subnet{Spec: SubnetSpec{Capacity: 256}, Status: SubnetStatus{Reserved: "10.0.0.0/24", PoolStatus: held}}
	for name, tt := range map[string]struct {
		parent pool
		spec   SubnetSpec
		want   string // A range, or the reason for refusing.
	}{
		"capacity rounds up":         {subnet, SubnetSpec{Capacity: 5}, "10.0.0.128/29"},
		"one address":                {subnet, SubnetSpec{Capacity: 1}, "10.0.0.128/32"},
		"more than is free":          {subnet, SubnetSpec{Capacity: 129}, "Exhausted"},
		"more than IPv4 has":         {subnet, SubnetSpec{Capacity: 1 << 62}, "Exhausted"},
		"exact range":                {subnet, SubnetSpec{CIDR: "10.0.0.192/26"}, "10.0.0.192/26"},
		"overlap":                    {subnet, SubnetSpec{CIDR: "10.0.0.64/26"}, "Overlap"},
		"wider than the parent":      {subnet, SubnetSpec{CIDR: "10.0.0.0/8"}, "OutsideParent"},
		"another family":             {subnet, SubnetSpec{CIDR: "fd00::/120"}, "OutsideParent"},
		"host bits":                  {subnet, SubnetSpec{CIDR: "10.0.0.129/26"}, "InvalidSpec"},
		"no range at all":            {subnet, SubnetSpec{CIDR: "ten"}, "InvalidSpec"},
		"another network":            {subnet, SubnetSpec{NetworkName: "other", Capacity: 4}, "InvalidSpec"},
		"parent without a range":     {&Subnet{}, SubnetSpec{Capacity: 4}, "WaitingForParent"},
		"root":                       {network, SubnetSpec{CIDR: "fd00::/48"}, "fd00::/48"},
		"root over another root":     {network, SubnetSpec{CIDR: "10.0.0.0/8"}, "Overlap"},
		"root as mapped IPv4":        {network, SubnetSpec{CIDR: "::ffff:10.0.0.0/120"}, "InvalidSpec"},
		"root requested by its size": {network, SubnetSpec{Capacity: 4}, "InvalidSpec"},
	} {
		t.Run(name, func(t *testing.T) {
			chosen, err := chooseRange(tt.parent, tt.spec)
			got := chosen.String()
			if refused, ok := errors.AsType[*refusal](err); ok {
				got = refused.reason
			}
			if got != tt.want {
				t.Errorf("got %s (%v), want %s", got, err, tt.want)
			}
		})
	}
}
